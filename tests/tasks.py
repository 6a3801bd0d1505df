"""Small logs whose right answers are known."""

import dataclasses

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

from offrl_torch import Dataset
from offrl_torch.envs import LinearQuadratic, TabularMDP, random_mdp

SMALL = {"hidden": (32, 32), "batch_size": 128, "device": "cpu"}
SURVEY = ["PSPI", "ATAC", "PEVI", "FQI", "FPI", "BRM", "ModelBased", "BiLevel", "MIS", "PRORL"]
LEARNERS = ["BC", "TD3BC", "ReBRAC", "IQL", "CQL", *SURVEY]
GAMMA, STATES = 0.9, np.arange(6)
WHOLE = {"gamma": GAMMA, "holdout": 0, "device": "cpu"}  # for a learner that must see every episode
CLASSES = {"table": {}, "one-hot": {"features": lambda states: np.eye(6)[states]}}


def log_mdp(mdp, policy, episodes, seed=0, limit=12):
    return Dataset.from_arrays(**mdp.log(policy, episodes, limit, seed))


def random_policy(mdp, seed):
    states, actions, _ = mdp.transitions.shape
    return np.random.default_rng(seed).dirichlet(np.full(actions, 3.0), states)


def empirical(data, terminal):
    """The MDP of the data's counts, and the data distribution μ."""
    states, actions = data.observation_space.n, data.action_space.n
    counts, totals = np.zeros((2, states, actions, states))
    np.add.at(counts, (data.observations, data.actions, data.next_observations), 1)
    np.add.at(totals, (data.observations, data.actions, data.next_observations), data.rewards)
    start = np.bincount(data.observations[data.episode_starts], minlength=states) / data.num_episodes
    transitions = counts / np.maximum(counts.sum(-1, keepdims=True), 1)
    return TabularMDP(transitions, totals / np.maximum(counts, 1), terminal, start), counts.sum(-1) / len(data)


def logs(seed, episodes=300, limit=12):
    """Stochastic logs with terminals, cuts and rewards of both signs; their empirical MDP; and μ."""
    mdp = random_mdp(seed=seed)
    data = log_mdp(mdp, random_policy(mdp, 1), episodes, seed, limit)
    return data, *empirical(data, mdp.terminal)


def follows(table):
    return lambda states: table[states]


def always(probabilities):
    return lambda observations: np.tile(probabilities, (len(observations), 1))


def one_hot(states):
    return np.eye(6)[states]


def table_of(function, states=5, actions=3):
    return function(np.arange(states).repeat(actions), np.tile(np.arange(actions), states)).reshape(states, actions)


def as_box(data):
    """The same logs, with each state as a one-hot measurement."""
    return dataclasses.replace(
        data,
        observations=np.eye(6, dtype=np.float32)[data.observations],
        next_observations=np.eye(6, dtype=np.float32)[data.next_observations],
        observation_space=Box(0, 1, (6,)),
    )


def log_linear_quadratic(episodes, seed=0, length=50):
    return Dataset.from_arrays(**LinearQuadratic().log(np.array([[-0.1, -0.3]]), 0.8, episodes, length, seed))


def one_step(actions, rewards, observations=None, **spaces):
    observations = np.zeros(len(actions), int) if observations is None else observations
    return Dataset.from_arrays(observations, actions, rewards, observations, np.ones(len(actions)), **spaces)


def detour(discrete, observation_scale=1.0, reward_scale=1.0, episodes=1500):
    """Two steps. Going the way of the cue costs 0.3 now and pays 2 at the next step; the logs mostly go the other way.

    So cloning and myopia both choose wrongly. Discrete actions are −1, 0 and 1; continuous ones lie in [1, 5].
    """
    rng = np.random.default_rng(0)
    cue = rng.choice([-1.0, 1.0], episodes)
    if discrete:
        moves = cue * rng.choice([1, 0, -1], (2, episodes), p=[0.3, 0.1, 0.6])
    else:
        moves = (-0.2 * cue + 0.6 * rng.normal(size=(2, episodes))).clip(-1, 1)
    progress = moves[0] * cue
    first, second = np.stack([cue, 0 * cue, 0 * cue], 1), np.stack([cue, progress, 1 + 0 * cue], 1)

    def rows(*steps):
        return np.concatenate(np.stack(steps, 1))

    return Dataset.from_arrays(
        observations=observation_scale * (100 + rows(first, second)),
        actions=rows(*moves).astype(int) if discrete else 3 + 2 * rows(*moves),
        rewards=reward_scale * rows(-0.3 * progress, 2 * progress),
        next_observations=observation_scale * (100 + rows(second, second)),
        terminations=np.tile([False, True], episodes),
        action_space=Discrete(3, start=-1) if discrete else Box(1, 5, (1,)),
    )


def detour_progress(policy, observation_scale=1.0):
    """How far the policy's first move goes the cue's way, from −1 to 1, for each cue."""
    actions = policy.act(observation_scale * (100 + np.array([[-1.0, 0, 0], [1, 0, 0]])))
    return (actions if actions.ndim == 1 else (actions[:, 0] - 3) / 2) * [-1, 1]


def state(part):
    """The tensors of a network, or all that a trainer's run keeps."""
    return part.state_dict() if isinstance(part, torch.nn.Module) else part.run.state.tensors()


def same_weights(first, second):
    first, second = state(first), state(second)
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)
