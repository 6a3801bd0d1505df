import dataclasses

import gymnasium as gym
import numpy as np
import pytest
from tasks import one_step

import offrl_torch as offrl
from offrl_torch.envs.recipe import EnvRecipe
from offrl_torch.evaluation import normalisation


def push_left(observations):
    return np.tile([1.0, 0], (len(observations), 1))


def test_rollouts_match_a_plain_loop():
    env, lengths = gym.make("CartPole-v1"), []
    for seed in range(3, 9):
        env.reset(seed=seed)
        lengths.append(next(step for step in range(1, 99) if env.step(0)[2]))
    played = offrl.rollout(push_left, "CartPole-v1", episodes=6, seed=3)
    assert played.returns.tolist() == lengths
    assert played.standard_error == pytest.approx(np.std(lengths, ddof=1) / 6**0.5)
    np.testing.assert_allclose(played.discounted(0.5), 2 - 2 * 0.5 ** np.array(lengths))


def test_an_endless_episode_is_cut():
    assert offrl.rollout(lambda states: np.eye(4)[0 * states], "CliffWalking-v1", 1).mean == -10_000


def test_a_policy_for_other_spaces_is_refused():
    with pytest.raises(ValueError, match="differs from the environment's"):
        offrl.rollout(offrl.BC(one_step(np.array([0, 1]), np.ones(2))).fit(), "CartPole-v1")


def test_scores_prefer_the_datasets_references_to_d4rls():
    data = one_step(np.array([0]), np.ones(1))
    hopper = dataclasses.replace(data, env=EnvRecipe("Hopper-v5"))
    assert normalisation.reference(data) is None
    assert (normalisation.reference(hopper).source, normalisation.reference(hopper).score(3234.3)) == ("D4RL", 100)
    assert normalisation.reference(dataclasses.replace(hopper, reference_returns=(-10, 30))).score(0) == 25
