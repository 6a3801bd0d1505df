"""Observations as the inputs of nuisance models."""

import numpy as np

from offrl_torch.data import Codec, columns
from offrl_torch.nuisances.models import Inputs

FARTHEST = 8.0  # standard deviations, at which covariates are clipped
MOST_PIXELS, MOST_COLUMNS = 192, 1024  # beyond these, neighbouring ones are averaged
MOST_ONE_HOT = 128  # discrete observations


def of_states(codec: Codec, observations: np.ndarray, one_hot: bool = False) -> Inputs:
    """Without actions. Discrete observations have no covariates, unless `one_hot` and they are few."""
    count, none = len(observations), np.zeros((len(observations), 0), np.float32)
    if not codec.states:
        return Inputs(points(codec, observations).clip(-FARTHEST, FARTHEST), none, np.zeros(count, int), codec.discrete)
    wide = one_hot and 1 < codec.states <= MOST_ONE_HOT
    covariates = codec.state_points(observations).astype(np.float32) if wide else none
    return Inputs(covariates, none, observations - codec.every_state()[0], codec.discrete)


def of_actions(codec: Codec, actions: np.ndarray) -> np.ndarray:
    """Raw actions as one-hot rows, or scaled to [−1, 1]."""
    encoded = codec.encode_actions(actions)
    return (encoded == np.arange(codec.action_size)).astype(np.float32) if codec.discrete else encoded


def points(codec: Codec, observations: np.ndarray) -> np.ndarray:
    """Box observations, standardised."""
    width, most = len(codec.mean), MOST_PIXELS if codec.image else MOST_COLUMNS
    if width <= most:
        return codec.encode_observations(observations)
    edges = np.arange(most) * width // most
    parts = [
        np.add.reduceat(codec.encode_observations(observations[at]), edges, 1) for at in columns.chunks(observations)
    ]
    return (np.concatenate([np.zeros((0, most)), *parts]) / np.diff(edges, append=width) ** 0.5).astype(np.float32)


def standardised(values: np.ndarray) -> np.ndarray:
    spread = values.std(0)
    varies = spread > 1e-9 * np.abs(values).max(0, initial=0)
    return ((values - values.mean(0)) / np.where(varies, spread, np.inf)).clip(-FARTHEST, FARTHEST).round(5)
