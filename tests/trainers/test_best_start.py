"""Starting from the best logged episodes."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from tasks import SMALL, one_step, state

import offrl_torch as offrl
from offrl_torch.data.codec import Codec
from offrl_torch.data.merit import shortfalls


def below(data):
    return shortfalls(data, Codec.fit(data))


def test_shortfalls_are_in_standard_deviations_of_the_transitions():
    ends = [False, False, True, True]  # returns of 1 and 5, over three steps and one: the spread is √3
    data = offrl.Dataset.from_arrays(np.zeros(4), np.zeros(4), [1.0, 0, 0, 5], np.zeros(4), ends)
    assert below(data) == pytest.approx([(0.91 * 4) / 3**0.5] * 3 + [0])  # the 97th percentile is 0.91 of the way
    assert not below(one_step(np.arange(5.0), np.full(5, 7.0))).any()


def test_a_rare_hard_start_is_not_held_against_an_episode():
    rng = np.random.default_rng(0)
    hard, skill = np.arange(2000) < 40, rng.integers(2, size=2000)
    found = below(one_step(skill, skill - 50.0 * hard, hard[:, None] * 1.0))
    assert found == pytest.approx(2.0 * (1 - skill), abs=0.15)


@pytest.mark.parametrize("name", ["PSPI", "PEVI", "BiLevel"])
def test_the_first_policy_is_the_best_loggers_and_not_a_blend(name):
    rng = np.random.default_rng(0)
    states, skilled = rng.uniform(-1, 1, (3000, 1)), rng.random(3000) < 0.3
    actions = np.where(skilled[:, None], 0.7 * states, -0.7 * states) + 0.05 * rng.normal(size=states.shape)
    data = one_step(actions, skilled * 1.0, states, action_space=Box(-1, 1, (1,)))
    best = getattr(offrl, name)(data, actor_lr=1e-12, **SMALL).fit(750)
    assert best.act([[-0.8], [0.5]])[:, 0] == pytest.approx([-0.56, 0.35], abs=0.04)


def test_a_table_starts_from_the_weighted_counts():
    data = one_step(np.arange(100) % 2, np.arange(100) % 2 * 1.0)  # action 0 falls two deviations short
    policy = offrl.PSPI(data, start="best", output="last", eta=1e-9, rounds=1, holdout=0).fit()
    assert policy.probs(0) == pytest.approx(np.array([np.exp(-2), 1]) / (1 + np.exp(-2)), abs=1e-3)


def test_an_episode_is_not_judged_by_when_the_logging_stopped():
    rewards, rows = np.tile([-1.0] * 10 + [-2.0] * 2, 20), np.arange(240)
    cut = np.isin(rows % 12, [9, 11])
    data = offrl.Dataset.from_arrays(0.0 * rows, 0.0 * rows, rewards, 0.0 * rows, 0 * cut, cut)
    np.testing.assert_array_equal(below(data) > 0, rewards == -2)


def test_pevis_phases_stay_where_they_were_when_it_gets_more_steps(tmp_path):
    data = one_step(np.linspace(-1, 1, 50), np.linspace(0, 1, 50), np.zeros((50, 1)))
    (short := offrl.PEVI(data, **SMALL)).fit(12, out=tmp_path)
    (longer := offrl.PEVI(data, **SMALL)).fit(60, out=tmp_path, resume=True)
    assert torch.equal(state(longer)["clone.weight0"], state(short)["clone.weight0"])


def test_the_advantage_and_the_games_restarts_are_the_best_behaviours():
    good = np.arange(100) % 2  # the others fall two deviations short, and so weigh e⁻²
    data = one_step(1.0 - 2 * good, 1.0 * good, np.zeros((100, 1)))
    (trainer := offrl.BiLevel(data, holdout=0, **SMALL)).fit(1)
    f = trainer.game.solver
    f.policy.draw = lambda rows, observations: torch.zeros(len(rows), 1)
    f.critic.each = lambda observations, actions: actions[..., 0] / 2  # f(s, a) = a/2
    assert float(f.values_and_advantage(f.packed.batch(f.packed.rows))[1]) == pytest.approx((1 - np.exp(-2)) / 4)
    assert trainer.game.restart == pytest.approx((1 + np.exp(-2)) / 2)


def test_the_trust_region_lets_a_clear_gain_move_the_actor_one_deviation():
    """The reward is a in one of two states, so the loss is −d/√((σ² + d²)/2) + d²/2σ², and d = σ. All returns are 0."""
    actions = np.random.default_rng(0).normal(0, 0.2, (4000, 2))
    states, rewards = np.tile([0.0, 1.0], 4000), np.outer(actions[:, 0], [1, -1]).ravel()
    data = offrl.Dataset.from_arrays(states, actions.ravel(), rewards, 0 * states + 1, states)
    policy = offrl.FQI(data, gamma=0, start="best", regularisation=1, actor_lr=3e-3, lr=3e-3, **SMALL).fit(900)
    assert policy.act([0.0]) == pytest.approx(0.2, abs=0.03)
