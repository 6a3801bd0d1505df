"""Whether a policy's actions lie among the logged ones, where there is no table to count them in."""

import numpy as np
import torch
from torch import Tensor

from offrl_torch.data.codec import Codec
from offrl_torch.data.dataset import Dataset

QUERIES, REFERENCES = 2048, 32_768
MOST_NUMBERS = 1 << 24
USUALLY_OUTSIDE = 0.01


class Neighbours:
    """A pair is outside the data if the nearest logged pair is farther than all but 1% of logged pairs find theirs.

    Distances are in standard deviations of the logged observations and actions. From a logged state, they are to
    other episodes.
    """

    def __init__(self, data: Dataset, codec: Codec) -> None:
        rng = np.random.default_rng(0)
        self.codec, self.rows = codec, np.sort(rng.permutation(len(data))[:QUERIES])
        known = rng.permutation(len(data))[: min(REFERENCES, MOST_NUMBERS // codec.input_size)]
        self._owners = data.row_episodes if data.num_episodes > 1 else np.arange(len(data))
        self._known_owners = torch.from_numpy(self._owners[known])
        vectors = codec.action_vectors(data.actions[known])
        self._scale = 1.0 if codec.discrete else 1 / codec.encode_actions(vectors).std(0).clip(1e-3)
        self._known = self._points(data.observations[known], vectors)
        logged = self._distances(data.observations[self.rows], codec.action_vectors(data.actions[self.rows]), self.rows)
        self._limit = logged.quantile(1 - USUALLY_OUTSIDE, interpolation="higher").clamp(1e-2, 1e2)

    def outside(self, observations: np.ndarray, actions: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """Whether each action, or a draw from its probabilities, is outside. Logged states come with their `rows`."""
        if self.codec.discrete:
            drawn = (actions.cumsum(1)[:, :-1] < np.random.default_rng(0).random((len(actions), 1))).sum(1)
            actions = 1.0 * (drawn[:, None] == np.arange(actions.shape[1]))
        return (self._distances(observations, actions, rows) > self._limit).numpy()

    def _distances(self, observations: np.ndarray, actions: np.ndarray, rows: np.ndarray | None) -> Tensor:
        owners = torch.from_numpy(np.full(len(actions), -1) if rows is None else self._owners[rows])
        size, nearest = self.codec.action_size, []
        for some, own in zip(self._points(observations, actions).split(256), owners.split(256), strict=True):
            barred = own[:, None] == self._known_owners
            if self.codec.discrete:
                barred |= some[:, -size:].argmax(1, keepdim=True) != self._known[:, -size:].argmax(1)
            nearest.append(torch.cdist(some, self._known).masked_fill_(barred, torch.inf).amin(1))
        return torch.cat(nearest)

    def _points(self, observations: np.ndarray, actions: np.ndarray) -> Tensor:
        codec, states = self.codec, self.codec.state_points(observations, 10.0)
        actions = self._scale * (actions if codec.discrete else codec.encode_actions(actions))
        return torch.from_numpy(np.hstack([states, actions], dtype=np.float32))
