"""Where the logs lie: the states that they reached, and there the actions that the logging policy takes."""

from typing import NamedTuple

import numpy as np
import torch

from offrl_torch.data import Codec, Dataset
from offrl_torch.nuisances import covariates, logging_policy
from offrl_torch.nuisances.crossfit import Folds
from offrl_torch.nuisances.logging_policy import LoggingPolicy
from offrl_torch.nuisances.models import Arrays

FEWEST = 5  # logged decisions: in a table's pair, and behind a centre, so that no single record is stored
SAMPLE, MOST_CENTRES, MOST_NUMBERS = 16_384, 256, 1 << 18
MARGIN = 0.1  # of each column's logged range, or with few rows more
APART = 100.0  # how far apart two discrete actions, or states, are in the centres of formats 2 and 3
ROUNDS = 3


class Support(NamedTuple):
    """A Box state is inside if it is within `ranges`, and within `radius` of a k-means centre of the logged ones.

    With discrete observations, `centres` lists those that were logged, or for a table the pairs.
    """

    centres: np.ndarray
    radius: np.ndarray
    ranges: np.ndarray | None = None  # formats 2 and 3 have none. Their centres are of states and actions together
    logging: LoggingPolicy | None = None

    @classmethod
    def of(cls, data: Dataset, codec: Codec) -> Support:
        if codec.states and codec.discrete:
            pairs, times = np.unique(_pairs(codec, data.observations, data.actions), return_counts=True)
            return cls(pairs[times >= FEWEST], np.zeros(()))
        rows = slice(None, None, 1 + len(data) // (4 * SAMPLE))
        inputs, actions = covariates.of_states(codec, data.observations[rows]), data.actions[rows]
        folds = Folds.of(data.clusters[data.row_episodes[rows]], 0).first()
        fitted = logging_policy.fit(inputs, covariates.of_actions(codec, actions), folds)
        return cls.of_states(data, codec)._replace(logging=fitted.models[0])

    @classmethod
    def of_states(cls, data: Dataset, codec: Codec) -> Support:
        if codec.states:
            return cls(np.unique(data.observations), np.zeros(()), np.zeros(0))
        every = covariates.points(codec, data.observations)
        points = torch.from_numpy(every[np.random.default_rng(0).permutation(len(data))[:SAMPLE]])
        centres = points[: np.clip(len(points) // (4 * FEWEST), 1, min(MOST_CENTRES, MOST_NUMBERS // points.shape[1]))]
        for _ in range(ROUNDS):
            nearest = torch.cdist(points, centres).argmin(1)
            counts = nearest.bincount(minlength=len(centres))
            centres = torch.zeros_like(centres).index_add_(0, nearest, points) / counts[:, None]
            centres = centres[counts >= min(FEWEST, len(points))]
        spare = max(MARGIN, 3 / len(data) ** 0.5)
        margin = spare * np.ptp(every, axis=0) + 1e-3
        radius = (1 + spare) * _distances(points.numpy(), centres.numpy()).max() + 0.1
        return cls(centres.numpy(), np.array(radius), np.stack([every.min(0) - margin, every.max(0) + margin]))

    def reached(self, codec: Codec, observations: np.ndarray) -> np.ndarray:
        """Whether each state is among those of the logs."""
        if codec.states:
            return np.isin(observations, self.centres)
        assert self.ranges is not None
        points = covariates.points(codec, observations)
        within = ((points >= self.ranges[0]) & (points <= self.ranges[1])).all(1)
        return within & (_distances(points, self.centres) <= self.radius)

    def holds(self, codec: Codec, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Whether each pair, of a raw observation and a raw action, is inside."""
        if codec.states and codec.discrete:
            return np.isin(_pairs(codec, observations, actions), self.centres)
        if self.logging is None:
            return (
                _distances(codec.points(observations, codec.action_vectors(actions), APART), self.centres)
                <= self.radius
            )
        outside = self.logging.outside(covariates.of_states(codec, observations), covariates.of_actions(codec, actions))
        return self.reached(codec, observations) & ~outside.any(1)

    def arrays(self) -> Arrays:
        own = {name: part for name, part in self._asdict().items() if isinstance(part, np.ndarray)}
        logging = logging_policy.arrays(self.logging) if self.logging else {}
        return own | {f"logging/{name}": part for name, part in logging.items()}

    @classmethod
    def restore(cls, stored: Arrays) -> Support:
        logging = {name.removeprefix("logging/"): part for name, part in stored.items() if name.startswith("logging/")}
        model = logging_policy.restore(logging) if logging else None
        return cls(stored["centres"], stored["radius"], stored.get("ranges"), model)


def _pairs(codec: Codec, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
    return observations * codec.action_size + np.searchsorted(codec.labels, actions)


def _distances(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """To the nearest centre."""
    if not len(centres):
        return np.full(len(points), np.inf)
    parts = torch.from_numpy(points).split(SAMPLE)
    return torch.cat([torch.cdist(part, torch.from_numpy(centres)).amin(1) for part in parts]).numpy()
