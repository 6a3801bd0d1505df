"""The tests' own truth, against hand calculations and simulation."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from tasks import random_policy

import offrl_torch as offrl
from offrl_torch.envs import LinearQuadratic, TabularEnv, TabularMDP, gridworld, random_mdp


def test_a_hand_worked_mdp():
    """Reward −1 a step, and half a chance to end."""
    mdp = TabularMDP(np.full((2, 1, 2), 0.5), np.full((2, 1, 2), -1.0), np.array([False, True]), np.array([1.0, 0]))
    assert mdp.value(np.ones((2, 1)), 0.8) == pytest.approx(-1 / 0.6)
    np.testing.assert_allclose(mdp.occupancy(np.ones((2, 1)), 0.8), [[0.2 / 0.6], [0]])


@pytest.mark.parametrize("seed", range(3))
def test_occupancies_and_optimal_policies_agree_with_values(seed):
    mdp = random_mdp(4, 2, seed)
    policy, rewards = random_policy(mdp, seed), (mdp.transitions * mdp.rewards).sum(-1)
    assert (mdp.occupancy(policy, 0.9) * rewards).sum() / 0.1 == pytest.approx(mdp.value(policy, 0.9))
    best = max(mdp.value(np.eye(2)[list(choice)], 0.9) for choice in itertools.product(range(2), repeat=4))
    assert mdp.value(mdp.optimal_policy(0.9), 0.9) == pytest.approx(best)


def test_the_gridworld_samples_its_mdp():
    policy = 0.9 * gridworld().optimal_policy(0.9) + 0.025
    returns = offrl.rollout(lambda states: policy[states], TabularEnv(), 600).discounted(0.9)
    assert returns.mean() == pytest.approx(gridworld().value(policy, 0.9), abs=3 * returns.std() / 600**0.5)


def test_the_linear_quadratic_closed_forms():
    task, gain, rng = LinearQuadratic(), np.array([[-0.5, -0.9]]), np.random.default_rng(0)
    env = gym.make("offrl/LinearQuadratic-v0", max_episode_steps=20)
    returns = offrl.rollout(lambda states: states @ gain.T + rng.normal(), env, 1500).discounted(0.7)
    assert returns.mean() == pytest.approx(task.value(gain, 0.7, std=1), abs=3 * returns.std() / 1500**0.5)
    states = rng.normal(size=(5, 2))
    assert task.q(states, states @ gain.T, gain, 0.7).mean() == pytest.approx(task.value(gain, 0.7, starts=states))
