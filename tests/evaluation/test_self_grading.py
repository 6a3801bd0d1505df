"""A policy that has only fitted noise looks good on its training data, by every route to a value."""

import numpy as np
import pytest
from tasks import one_step

import offrl_torch as offrl

RNG = np.random.default_rng(0)
CLICKS = one_step(RNG.integers(5, size=3000), RNG.integers(2, size=3000) * 1.0, RNG.integers(50, size=3000))
POLICY = offrl.FQI(CLICKS).fit()


def test_its_own_method_is_judged_like_the_policy():
    own, method = offrl.evaluate(POLICY, CLICKS), offrl.evaluate(POLICY.probs, CLICKS)
    assert (method.episodes, method.value, method.verdict) == (600, pytest.approx(own.value), "cannot tell")


def test_a_selection_of_its_dataset_keeps_track_of_recurring_episodes():
    half = RNG.random(3000) < 0.5
    assert offrl.evaluate(POLICY, CLICKS.select(half)).episodes == (half & ~POLICY.provenance.used).sum()


def test_a_fitted_estimator_leaves_out_what_the_policy_saw():
    assert offrl.FQE(CLICKS, POLICY).fit().value == pytest.approx(0.5, abs=0.06)
    assert offrl.FQE(CLICKS, POLICY, independent=True).fit().value > 0.6
    assert offrl.FQE(CLICKS, offrl.FQI(CLICKS, holdout=0).fit()).fit().diagnostics["self_graded"] == 1


@pytest.mark.parametrize(
    "call",
    [
        lambda: offrl.rollout(POLICY, None),
        lambda: offrl.describe("gridworld"),
        lambda: offrl.export(POLICY.probs, "policy.onnx"),
        lambda: CLICKS.select([10**7]),
    ],
)
def test_the_wrong_kind_of_argument_is_a_value_error(call):
    with pytest.raises(ValueError, match=r"must be|only a trained|cannot select"):
        call()
