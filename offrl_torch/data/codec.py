"""Between the user's observations and actions and the numbers that networks see."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, Space
from minari.serialization import deserialize_space, serialize_space
from numpy.typing import ArrayLike

from offrl_torch.data import columns
from offrl_torch.data.dataset import Dataset

CHUNK = 1 << 16  # rows scaled at once, which bounds the float64 scratch memory
FARTHEST = 1e6  # scaled observations are clipped here, so that no network overflows


@dataclass(frozen=True, eq=False)
class Codec:
    """Box observations are standardised, and Box actions map from their logged range to [−1, 1].

    Discrete observations and actions become indices from 0. Both come out as float32 rows.
    """

    observation_space: Box | Discrete
    action_space: Box | Discrete
    mean: np.ndarray
    std: np.ndarray
    labels: np.ndarray  # empty for continuous actions
    low: np.ndarray  # with `high`, the logged range of continuous actions
    high: np.ndarray

    @classmethod
    def fit(cls, data: Dataset) -> "Codec":
        if isinstance(data.observation_space, Discrete):
            mean, std = np.array([float(data.observation_space.start)]), np.ones(1)
        else:
            mean, std = _moments(data.observations.reshape(len(data), -1))
        if isinstance(data.action_space, Box):
            ends = (data.actions.min(0), data.actions.max(0))
            low, high = (
                np.clip(end, data.action_space.low, data.action_space.high).astype(float).ravel() for end in ends
            )
        else:
            low = high = np.zeros(0)
        labels = np.zeros(0, np.int64) if data.action_labels is None else data.action_labels
        return cls(data.observation_space, data.action_space, mean, std, labels, low, high)

    @property
    def discrete(self) -> bool:
        """Whether the actions are."""
        return len(self.labels) > 0

    @property
    def action_size(self) -> int:
        """The number of discrete actions, or of continuous dimensions."""
        return len(self.labels) or len(self.low)

    @property
    def states(self) -> int:
        """The number of discrete observations; 0 for a Box."""
        return int(self.observation_space.n) if isinstance(self.observation_space, Discrete) else 0

    def batch(self, observations: ArrayLike) -> tuple[np.ndarray, bool]:
        """A user's observations as checked rows, and whether there was only one."""
        array = np.asarray(observations)
        single = array.shape == self.observation_space.shape or array.ndim == 0
        array = columns.numbers("observations", array[None] if single else array)
        return columns.conform("observations", array, self.observation_space), single

    def encode_observations(self, observations: np.ndarray) -> np.ndarray:
        rows = observations.reshape(len(observations), len(self.mean))
        if self.states:
            return (rows - self.mean).astype(np.float32)
        encoded = np.empty(rows.shape, np.float32)
        for at in range(0, len(rows), CHUNK):
            encoded[at : at + CHUNK] = ((rows[at : at + CHUNK] - self.mean) / self.std).clip(-FARTHEST, FARTHEST)
        return encoded

    def encode_actions(self, actions: np.ndarray) -> np.ndarray:
        if self.discrete:
            columns.refuse("actions", actions, ~np.isin(actions, self.labels), "is not among the dataset's actions")
            return np.searchsorted(self.labels, actions).astype(np.float32)[:, None]
        half = np.where(self.high > self.low, (self.high - self.low) / 2, 1)
        return ((actions.reshape(len(actions), len(half)) - (self.low + self.high) / 2) / half).astype(np.float32)

    def decode_actions(self, encoded: np.ndarray) -> np.ndarray:
        """Continuous actions, inside the logged range."""
        actions = (self.low + self.high) / 2 + encoded * (self.high - self.low) / 2
        shape = self.action_space.shape or ()
        return actions.clip(self.low, self.high).astype(self.action_space.dtype).reshape(len(encoded), *shape)

    def require_spaces(self, observation_space: Space[Any], action_space: Space[Any], owner: str) -> None:
        """Raises unless a policy with this codec can act in `owner`'s spaces."""
        for name, ours, theirs in (
            ("observation", self.observation_space, observation_space),
            ("action", self.action_space, action_space),
        ):
            if not _same(ours, theirs, bounds=name == "action"):
                raise ValueError(f"the policy's {name} space, {_brief(ours)}, differs from {owner}'s, {_brief(theirs)}")

    def describe(self) -> dict[str, Any]:
        """As JSON."""
        return {
            name: value.tolist() if isinstance(value, np.ndarray) else serialize_space(value)
            for name, value in vars(self).items()
        }

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> "Codec":
        fields: dict[str, Any] = {
            name: deserialize_space(value) if isinstance(value, str) else np.array(value)
            for name, value in description.items()
        }
        return cls(**fields)


def _moments(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    shift = rows[0].astype(float)  # makes a constant column exactly 0, however its mean would round
    total, squares = np.zeros((2, rows.shape[1]))
    for chunk in np.array_split(rows, math.ceil(len(rows) / CHUNK)):
        centred = chunk - shift
        total, squares = total + centred.sum(0), squares + np.einsum("ij,ij->j", centred, centred)
    std = np.sqrt(np.maximum(squares / len(rows) - (total / len(rows)) ** 2, 0))
    mean = shift + total / len(rows)
    return mean, np.where(std > 0, std, np.maximum(np.abs(mean), 1))


def _same(ours: Box | Discrete, theirs: Space[Any], bounds: bool) -> bool:
    if isinstance(ours, Discrete):
        return isinstance(theirs, Discrete) and (ours.n, ours.start) == (theirs.n, theirs.start)
    if not isinstance(theirs, Box) or ours.shape != theirs.shape:
        return False
    if bounds and ours.is_bounded() and theirs.is_bounded():  # an inferred Box has no bounds to compare
        return np.allclose(ours.low, theirs.low) and np.allclose(ours.high, theirs.high)
    return True


def _brief(space: Space[Any]) -> str:
    if isinstance(space, Box):
        return f"Box({space.low.min():g}, {space.high.max():g}, {space.shape})"
    return str(space)
