"""Where the logs of a policy lie, kept with it so that it can tell when a decision is outside them."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from offrl_torch.data.codec import Codec
from offrl_torch.data.dataset import Dataset

FEWEST = 5  # logged decisions: in a table's pair, and behind a centre, so that no single record is stored
SAMPLE, MOST_CENTRES, MOST_NUMBERS = 16_384, 512, 1 << 18
USUAL = 0.99
APART = 100.0  # how far apart two discrete actions, or states, are
ROUNDS = 3


class Support(NamedTuple):
    """For a table, the pairs with enough data. Otherwise k-means centres of the pairs, and how near to one 99% are."""

    centres: Tensor
    radius: Tensor

    @classmethod
    def of(cls, data: Dataset, codec: Codec) -> "Support":
        if codec.states and codec.discrete:
            pairs, times = np.unique(_pairs(codec, data.observations, data.actions), return_counts=True)
            return cls(torch.from_numpy(pairs[times >= FEWEST]), torch.zeros(()))
        size = min(SAMPLE, 64 * MOST_NUMBERS // codec.input_size)
        rows = np.random.default_rng(0).permutation(len(data))[:size]
        points = _points(codec, data.observations[rows], data.actions[rows])
        centres = points[
            : np.clip(len(rows) // (4 * FEWEST), 1, min(MOST_CENTRES, 1 + MOST_NUMBERS // points.shape[1]))
        ]
        for _ in range(ROUNDS):
            nearest = torch.cdist(points, centres).argmin(1)
            counts = nearest.bincount(minlength=len(centres))
            centres = (torch.zeros_like(centres).index_add_(0, nearest, points) / counts[:, None])[counts >= FEWEST]
            if not len(centres):
                return cls(centres, torch.zeros(()))
        distances = torch.cdist(points, centres).amin(1)
        return cls(centres, 1.01 * distances.clamp(max=APART / 2).quantile(USUAL) + 0.1)

    def holds(self, codec: Codec, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        if codec.states and codec.discrete:
            return np.isin(_pairs(codec, observations, actions), self.centres.numpy())
        return (torch.cdist(_points(codec, observations, actions), self.centres) <= self.radius).any(1).numpy()


def _pairs(codec: Codec, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
    return observations * codec.action_size + np.searchsorted(codec.labels, actions)


def _points(codec: Codec, observations: np.ndarray, actions: np.ndarray) -> Tensor:
    return torch.from_numpy(codec.points(observations, codec.action_vectors(actions), APART))
