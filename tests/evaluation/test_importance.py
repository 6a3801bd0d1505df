import dataclasses

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from tasks import GAMMA, always, as_box, follows, log_mdp, one_step, random_policy

import offrl_torch as offrl
from offrl_torch.envs import TabularMDP, random_mdp
from offrl_torch.evaluation.importance import Episodes

MDP = random_mdp(seed=0)
BEHAVIOUR = random_policy(MDP, 1)
TARGET = 0.7 * BEHAVIOUR + 0.3 * MDP.optimal_policy(GAMMA)
TRUTH = MDP.value(TARGET, GAMMA)


@pytest.mark.parametrize(
    ("method", "value"),
    [
        ("is", (1.6 * 0.4 * (1 + 0.5 * 2) + 0.8 * 4) / 2),
        ("wis", (0.64 * 2 + 0.8 * 4) / (0.64 + 0.8)),
        ("pdis", (1.6 * 1 + 0.64 * 0.5 * 2 + 0.8 * 4) / 2),
        ("wpdis", (1.6 * 1 + 0.8 * 4) / (1.6 + 0.8) + 0.64 * 0.5 * 2 / (0.64 + 0.8)),
    ],
)
def test_episodes_worked_by_hand(method, value):
    """Ratios 1.6 and 0.4 with rewards 1 and 2; then one step with ratio 0.8 and reward 4."""
    zeros = np.zeros(3, int)
    data = offrl.Dataset.from_arrays(zeros, [0, 1, 1], [1, 2, 4], zeros, [0, 1, 1], propensities=[0.5, 0.5, 0.25])
    assert offrl.evaluate(always([0.8, 0.2]), data, method, gamma=0.5).value == pytest.approx(value)


def test_one_logged_action():
    data = one_step(np.zeros(1, int), np.ones(1), propensities=[0.5], action_space=Discrete(2))
    assert offrl.evaluate(always([0.2, 0.8]), data, "is").value == pytest.approx(0.4)


@pytest.mark.parametrize("method", ["is", "pdis", "wis", "wpdis", "dr", "wdr"])
@pytest.mark.parametrize("limit", [3, 100])
def test_no_bias_and_honest_intervals_over_many_datasets(method, limit):
    found = [
        offrl.evaluate(follows(TARGET), log_mdp(MDP, BEHAVIOUR, 200, seed, limit), method, gamma=GAMMA)
        for seed in range(40)
    ]
    values = np.array([each.value for each in found])
    assert abs(values.mean() - TRUTH) < 3 * values.std() / np.sqrt(40)
    assert sum(each.lower <= TRUTH <= each.upper for each in found) >= 35
    assert sum(each.logged.lower <= MDP.value(BEHAVIOUR, GAMMA) <= each.logged.upper for each in found) >= 35
    assert np.median([each.upper - each.lower for each in found]) < 2.5 * 3.92 * values.std()


def test_doubly_robust_has_no_variance_in_a_deterministic_mdp():
    moves = np.eye(4)[[[1, 2], [2, 3], [3, 3], [3, 3]]]
    mdp = TabularMDP(moves, np.arange(-3.0, 5).reshape(4, 2, 1).repeat(4, 2), np.arange(4) == 3, np.eye(4)[0])
    target = np.tile([0.8, 0.2], (4, 1))
    for seed in range(3):
        data = log_mdp(mdp, np.full((4, 2), 0.5), 200, seed)
        assert offrl.evaluate(follows(target), data, "dr").value == pytest.approx(mdp.value(target, 0.99), abs=1e-5)
        assert abs(offrl.evaluate(follows(target), data, "pdis").value - mdp.value(target, 0.99)) > 1e-3


@pytest.mark.parametrize("method", ["is", "wis", "pdis", "wpdis"])
def test_long_episodes_do_not_overflow_and_get_no_verdict(method):
    zeros, ends = np.zeros(30_000, int), np.arange(30_000) % 1500 == 1499
    actions = (np.random.default_rng(0).random(30_000) < 0.1) * 1
    data = offrl.Dataset.from_arrays(zeros, actions, actions, zeros, ends, propensities=np.full(30_000, 0.01))
    found = offrl.evaluate(always([0.5, 0.5]), data, method, gamma=1)
    assert np.isfinite([found.value, found.lower, found.upper]).all()
    assert found.verdict == "cannot tell"


@pytest.mark.parametrize("form", ["whole", "per_decision"])
def test_influence_terms_are_the_change_from_leaving_an_episode_out(form):
    data = log_mdp(MDP, BEHAVIOUR, 2000, limit=6)

    def sums(data):
        logs = np.log(TARGET[data.observations, data.actions] / data.propensities)
        return getattr(Episodes(data, logs, GAMMA, None), form)(data.rewards, weighted=True)

    changes = [sums(data).value - sums(data.select(np.arange(2000) != episode)).value for episode in range(12)]
    np.testing.assert_allclose(sums(data).terms[:12], changes, rtol=0.02, atol=1e-7)


@pytest.mark.parametrize("boxed", [False, True])
def test_without_propensities_they_are_estimated_and_it_says_so(boxed):
    data = log_mdp(MDP, BEHAVIOUR, 3000, limit=6)
    known = offrl.evaluate(follows(TARGET), data, "wpdis", gamma=GAMMA)
    bare = dataclasses.replace(as_box(data) if boxed else data, propensities=None)
    found = offrl.evaluate((lambda rows: rows @ TARGET) if boxed else follows(TARGET), bare, "wpdis", gamma=GAMMA)
    assert found.lower < TRUTH < found.upper < TRUTH + 0.3
    assert ["were estimated" in " ".join(each.assumptions) for each in (known, found)] == [False, True]


def test_a_deterministic_continuous_policy_needs_a_bandwidth():
    actions = np.random.default_rng(0).uniform(-2, 2, (20_000, 1))
    data = one_step(actions, -((actions[:, 0] - 1) ** 2), propensities=np.full(20_000, 0.25), action_space=Box(-2, 2))
    with pytest.raises(ValueError, match="use auto, fqe"):
        offrl.evaluate(always([0.0]), data, "is")
    found = offrl.evaluate(always([0.0]), data, "is", bandwidth=0.2)
    assert found.value == pytest.approx(-(1 + 0.4**2), rel=0.03)


def test_the_bernstein_interval_is_the_formula_and_needs_no_support():
    actions = np.arange(10_000) % 2
    data = one_step(actions, actions * 1.0, propensities=np.full(10_000, 0.5), action_space=Discrete(3))
    found = offrl.evaluate(always([0.2, 0.5, 0.3]), data, "is", interval="bernstein", reward_range=(0, 1))
    log, cap = np.log(2 / 0.025), 25
    margins = np.sqrt(2 * np.array([0.5, 0.2]) ** 2 * log / 9999) + 7 * cap * log / (3 * 9999)
    assert (found.lower, found.upper) == pytest.approx((0.5 - margins[0], 0.8 + margins[1]), abs=1e-5)
    assert found.basis.startswith("proved")


@pytest.mark.parametrize(
    ("method", "boxed"), [("is", False), ("wis", False), ("wdr", False), ("wis", True), ("auto", True)]
)
def test_a_rare_context_without_support_is_not_overlooked(method, boxed):
    rng = np.random.default_rng(0)
    rare = rng.random(2000) < 0.04
    actions = np.where(rare, 0, rng.integers(2, size=2000))
    rewards = np.where(np.arange(2000) == np.flatnonzero(actions == 0)[0], -10, 0.2 * actions)
    data = one_step(actions, rewards, rare * (1.0 if boxed else 1), propensities=np.where(rare, 1, 0.5))
    found = offrl.evaluate(always([0.0, 1]), data, method, net="linear")
    assert found.lower < 0.96 * 0.2 - 0.04 * 10
    assert found.verdict == "cannot tell"


def test_heavy_weights_neither_narrow_an_interval_nor_overrule_a_table():
    """The reward comes after many steps, and few logged episodes follow the policy for that long."""
    moves = np.tile([0.8, 0.2], (2, 2, 1))
    mdp = TabularMDP(moves, np.tile([0.0, 1], (2, 2, 1)), np.array([False, True]), np.array([1.0, 0]))
    columns = mdp.log(np.full((2, 2), 0.5), 3000, 200)
    data = offrl.Dataset.from_arrays(
        **columns | {"rewards": columns["rewards"] * np.random.default_rng(0).integers(2, size=len(columns["rewards"]))}
    )
    for method in ("pdis", "wpdis", "auto"):
        found = offrl.evaluate(always([1.0, 0]), data, method, gamma=1)
        assert found.lower < 0.5 < found.upper
    assert found.value == pytest.approx(0.5, abs=0.03)
