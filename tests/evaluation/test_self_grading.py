"""A policy that has only fitted noise looks good on its training data, by every route to a value."""

import numpy as np
import pytest
from gymnasium.spaces import Discrete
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


def noise(kind, seed):
    """The columns of logs in which no action has any effect."""
    rng, steps = np.random.default_rng(seed), 6 if kind == "episodes" else 1
    rows = 600 * steps
    states = rng.normal(size=(rows, 5)) if kind in ("measured", "episodes") else rng.integers(40, size=rows)
    rewards = rng.integers(2, size=rows) * 1.0 if kind == "clicks" else rng.normal(20, 5, rows)
    clock = np.arange(rows) % steps
    return {
        "states": states,
        "actions": rng.integers(3, size=rows),
        "rewards": rewards,
        "clock": clock,
        "ids": np.arange(rows) // steps,
    }


def dataset(log):
    ends = np.diff(log["ids"], append=-1) != 0
    space = {"observation_space": Discrete(40)} if log["states"].ndim == 1 else {}
    return offrl.Dataset.from_arrays(
        log["states"], log["actions"], log["rewards"], np.roll(log["states"], -1, 0), ends, **space
    )


def taken(log, rows):
    return {name: column[rows] for name, column in log.items()}


def shuffled(log, kept):
    ranks = RNG.permutation(600)[log["ids"]]
    return taken(log, (order := np.argsort(ranks, kind="stable"))[ranks[order] < kept])


def rounded(log, decimals):
    return {name: column.round(decimals) for name, column in log.items()}


COPIES = {
    "rounded": lambda log: shuffled(rounded(log, 4), 599),
    "whole numbers": lambda log: shuffled(rounded(log, 0), 599),
    "cents": lambda log: log | {"rewards": 100 * log["rewards"]},
    "another currency, thinned": lambda log: shuffled(log | {"rewards": 1.17 * log["rewards"] - 3}, 300),
    "rounded and a tenth": lambda log: shuffled(rounded(log, 2), 60),
    "cut": lambda log: shuffled(taken(log, log["clock"] < 3), 599),
    "beginning dropped": lambda log: shuffled(taken(log, log["clock"] >= log["clock"].max() // 2), 599),
    "one removed": lambda log: shuffled(log, 599),
}


@pytest.mark.parametrize("kind", ["clicks", "states", "measured", "episodes"])
def test_no_altered_copy_passes_for_new_data_and_new_data_do(kind, tmp_path):
    log = noise(kind, 0)
    offrl.BC(dataset(log), hidden=(4,)).fit(1).save(tmp_path / "policy")
    record = offrl.load_policy(tmp_path / "policy").provenance
    for name, altered in COPIES.items():
        copy = dataset(changed := altered(log))
        assert record.seen(copy)[record.used[changed["ids"][copy.episode_starts]]].all(), name
    assert sum(record.seen(dataset(noise(kind, seed))).any() for seed in range(1, 21)) == 0


def test_a_copy_gets_no_verdict_and_says_why():
    log = noise("states", 0)
    policy, cents = offrl.FQI(dataset(log)).fit(), dataset(COPIES["cents"](log))
    found = offrl.evaluate(policy, cents)
    assert found.difference.lower > 0 and found.verdict == "cannot tell" and "trained on" in found.withheld[0]
    assert not offrl.evaluate(policy, dataset(noise("states", 1))).withheld


def purchases(rows, seed, measured):
    """Most rewards are 0, so most episodes recur unless a measurement tells them apart."""
    rng = np.random.default_rng(seed)
    states = rng.normal(size=(rows, 2)) if measured else rng.integers(6, size=rows)
    return rng.integers(2, size=rows), (rng.random(rows) < 0.15) * rng.gamma(4, 8, rows).round(2), states


def test_new_episodes_are_never_chosen_by_their_rewards():
    for seed in range(10):
        record = offrl.FQI(one_step(*purchases(1000, seed, False))).fit().provenance
        assert not record.seen(one_step(*purchases(5000, 100 + seed, False))).any()


@pytest.mark.parametrize("measured", [False, True])
@pytest.mark.parametrize("recoded", [np.log1p, np.sign, np.negative, lambda rewards: 100 * rewards])
def test_a_copy_with_recoded_rewards_leaves_no_episode_to_judge_on(recoded, measured):
    actions, rewards, states = purchases(1000, 0, measured)
    record = offrl.BC(one_step(actions, rewards, states), hidden=(4,)).fit(1).provenance
    for rows in (slice(None), slice(100, 900), RNG.permutation(1000)):
        assert record.seen(one_step(actions[rows], recoded(rewards)[rows], states[rows])).all()
