"""Ranking by pessimistic returns in new models."""

import numpy as np
import pytest
from tasks import log_linear_quadratic

import offrl_torch as offrl
from offrl_torch.envs import LinearQuadratic
from offrl_torch.selection import ranking
from offrl_torch.selection.model_rollouts import ModelRollouts

QUICK = {"hidden": (32, 32), "compile": False}
GAINS = {"good": [[-0.5, -0.9]], "logged": [[-0.1, -0.3]], "poor": [[0.15, 0.0]]}
POLICIES = {name: lambda states, gain=gain: states @ np.transpose(gain) for name, gain in GAINS.items()}


def test_the_returns_are_near_the_exact_values_and_leaving_the_logs_costs():
    policies = POLICIES | {"wild": lambda states: 0 * states[:, :1] + 30}
    found = ModelRollouts(log_linear_quadratic(500, length=10), policies, gamma=0.8, steps=600, **QUICK).fit()
    exact = {name: LinearQuadratic().value(np.array(gain), 0.8) for name, gain in GAINS.items()}
    assert sorted(found, key=found.get) == ["wild", "poor", "logged", "good"]
    assert [found[name] for name in ("good", "logged")] == pytest.approx([exact["good"], exact["logged"]], rel=0.2)


@pytest.mark.parametrize(
    ("episodes", "options", "by_models"),
    [(200, {}, True), (199, {}, False), (200, {"net": "linear"}, False), (20, {"method": "model_rollouts"}, True)],
)
def test_rank_takes_its_order_from_them_where_learners_use_models(monkeypatch, episodes, options, by_models):
    monkeypatch.setattr(ModelRollouts, "fit", lambda self, progress: {"good": 1.0, "poor": 2.0})
    monkeypatch.setattr(ranking.estimate.auto, "_needs_a_network", lambda problem: False)
    policies = {name: POLICIES[name] for name in ("good", "poor")}
    found = offrl.rank(policies, log_linear_quadratic(episodes), gamma=0.8, **options)
    assert (found.method, found.best) == (("model_rollouts", "poor") if by_models else ("auto", "good"))
    assert found.estimates["good"].value > found.estimates["poor"].value
