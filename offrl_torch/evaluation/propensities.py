"""The chance or density of each logged action, under the target policy and under the logged one."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box
from scipy.special import ndtr

from offrl_torch.data.codec import Codec
from offrl_torch.data.dataset import Dataset
from offrl_torch.data.episodes import PolicyFunction
from offrl_torch.evaluation.importance import NEVER
from offrl_torch.nets.policy import Policy
from offrl_torch.trainers.logged_policy import BehaviourModel
from offrl_torch.trainers.target_policy import TargetPolicy

CERTAIN = 0.999


def folds(data: Dataset, seed: int) -> np.ndarray:
    """Which of two halves each episode is in. A group stays whole."""
    if data.clusters.max() < 1:
        raise ValueError("cross-fitting needs at least two episodes or groups: use fqe or lstdq")
    return np.random.default_rng(seed).permutation(data.clusters.max() + 1)[data.clusters] % 2 == 1


def log_likelihoods(policy: Policy | PolicyFunction, data: Dataset, codec: Codec, bandwidth: float) -> np.ndarray:
    """Shape (M, N), for the members of a mixture. A continuous action is first blurred by `bandwidth` half ranges."""
    target = TargetPolicy(policy, data.observations, codec, steps=data.row_steps)
    answers, actions = target.answers.numpy(), codec.encode_actions(data.actions)
    if codec.discrete:
        chances = np.take_along_axis(answers, actions.astype(int)[None], 2)[..., 0].astype(float)
        return np.log(chances, out=np.full(chances.shape, 2 * NEVER), where=chances > 0)
    mean, std = np.split(answers, 2, -1) if target.limits else (answers, np.zeros_like(answers))
    if not (std := np.hypot(std, bandwidth, dtype=float)).all():
        raise ValueError(
            "a deterministic continuous policy never repeats a logged action, so importance sampling has no weights: "
            "use auto, fqe, lstdq, mql, mwl or model, or pass bandwidth= to evaluate it with that much noise"
        )
    assert isinstance(data.action_space, Box)
    low, high = codec.encode_actions(np.stack([data.action_space.low, data.action_space.high]))
    inside = (ndtr((high - mean) / std) - ndtr((low - mean) / std)).clip(1e-300)
    unit = codec.unscale_actions(np.ones(1)) - codec.unscale_actions(np.zeros(1))
    return -(((actions - mean) / std) ** 2 / 2 + np.log(np.sqrt(2 * np.pi) * std * unit * inside)).sum(-1)


def unsupported(policy: Policy | PolicyFunction, data: Dataset, codec: Codec) -> np.ndarray:
    """For each member and row, the policy's chance of a discrete action that the logged policy surely never takes.

    That is known where the logged actions' propensities add up to 1. Without propensities, a table's counts decide.
    """
    members, given = getattr(policy, "members", 1), data.propensities
    if not codec.discrete or not (codec.states or (given is not None and given.max() > CERTAIN)):
        return np.zeros((members, len(data)))
    actions = np.searchsorted(codec.labels, data.actions)
    states = data.observations - codec.every_state()[0] if codec.states else np.arange(len(data))
    known = np.zeros((codec.states or len(data), codec.action_size), np.float32)
    known[states, actions] = 1 if given is None else given
    never = (known == 0) & (known.sum(1, keepdims=True) > CERTAIN)
    if not never.any():
        return np.zeros((members, len(data)))
    return (TargetPolicy(policy, data.observations, codec, steps=data.row_steps).answers.numpy() * never[states]).sum(
        -1
    )


def estimated(data: Dataset, codec: Codec, **settings: Any) -> np.ndarray:
    """The logarithm of each logged action's propensity, from other episodes than its own."""
    if codec.discrete and codec.states:
        return _counted(data, codec)
    logs, halves = np.zeros(len(data)), folds(data, settings["seed"])
    for half in (halves, ~halves):
        model = BehaviourModel(data.select(~half), **settings).fit(progress=False)
        logs[half[data.row_episodes]] = log_likelihoods(model, data.select(half), codec, 1e-3)[0]
    return logs.clip(np.log(1 / len(data)) if codec.discrete else -30)


def _counted(data: Dataset, codec: Codec) -> np.ndarray:
    """Leaves out the rest of a row's cluster. Counting the row itself makes the inverse of the share unbiased."""
    states = data.observations - codec.every_state()[0]
    pairs = states * codec.action_size + np.searchsorted(codec.labels, data.actions)
    clusters = data.clusters[data.row_episodes]

    def elsewhere(keys: np.ndarray) -> np.ndarray:
        _, places, own = np.unique(clusters * (keys.max() + 1) + keys, return_inverse=True, return_counts=True)
        return np.bincount(keys)[keys] - own[places] + 1

    return np.log(elsewhere(pairs) / elsewhere(states))
