"""Whether a policy's actions lie among the logged ones, where there is no table to count them in."""

import numpy as np
import torch
from torch import Tensor

from offrl_torch.data.codec import Codec
from offrl_torch.data.dataset import Dataset

QUERIES, REFERENCES = 2048, 32_768
USUALLY_OUTSIDE = 0.01


class Neighbours:
    """A pair is outside the data if the nearest logged pair is farther than all but 1% of logged pairs find theirs.

    Distances are in standard deviations of the logged observations and actions. From a logged state, they are to
    other episodes.
    """

    def __init__(self, data: Dataset, codec: Codec) -> None:
        rng = np.random.default_rng(0)
        self.codec, self.rows = codec, np.sort(rng.permutation(len(data))[:QUERIES])
        known = rng.permutation(len(data))[:REFERENCES]
        owners = data.row_episodes if data.num_episodes > 1 else np.arange(len(data))
        self._own = torch.from_numpy(owners[self.rows, None] == owners[known])
        vectors = codec.action_vectors(data.actions[known])
        self._scale = 1.0 if codec.discrete else 1 / codec.encode_actions(vectors).std(0).clip(1e-3)
        self._known = self._points(data.observations[known], vectors)
        logged = self._distances(data.observations[self.rows], codec.action_vectors(data.actions[self.rows]), True)
        self._limit = logged.quantile(1 - USUALLY_OUTSIDE, interpolation="higher").clamp(1e-2, 1e2)

    def outside(self, observations: np.ndarray, actions: np.ndarray, logged: bool) -> np.ndarray:
        """Whether each action, or a draw from its probabilities, is outside the data.

        `logged` says that the observations are those of `rows`.
        """
        if not self.codec.discrete:
            return (self._distances(observations, actions, logged) > self._limit).numpy().astype(float)
        drawn = (actions.cumsum(1)[:, :-1] < np.random.default_rng(0).random((len(actions), 1))).sum(1)
        return (self._distances(observations, np.eye(actions.shape[1])[drawn], logged) > self._limit).numpy() * 1.0

    def _distances(self, observations: np.ndarray, actions: np.ndarray, logged: bool) -> Tensor:
        points, size, nearest = self._points(observations, actions), self.codec.action_size, []
        for at, some in enumerate(points.split(256)):
            distances = torch.cdist(some, self._known)
            if self.codec.discrete:
                distances.masked_fill_(some[:, -size:] @ self._known[:, -size:].T == 0, torch.inf)
            if logged:
                distances.masked_fill_(self._own[256 * at : 256 * (at + 1)], torch.inf)
            nearest.append(distances.amin(1))
        return torch.cat(nearest)

    def _points(self, observations: np.ndarray, actions: np.ndarray) -> Tensor:
        codec, states = self.codec, self.codec.encode_observations(observations)
        states = 10.0 * (states == np.arange(codec.states)) if codec.states else states
        actions = self._scale * (actions if codec.discrete else codec.encode_actions(actions))
        return torch.from_numpy(np.hstack([states, actions], dtype=np.float32))
