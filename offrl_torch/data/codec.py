"""Between the user's observations and actions and the numbers that networks see."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, Space
from minari.serialization import deserialize_space, serialize_space
from numpy.typing import ArrayLike

from offrl_torch.data import cells, columns
from offrl_torch.data.dataset import Dataset
from offrl_torch.data.schema import Schema

SPACES = ("observation_space", "action_space")
NUMBERS = ("mean", "std", "labels", "low", "high", "horizon")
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
    horizon: int = 0  # if there is one, networks also see the step, as the last column of an observation
    schema: Schema | None = None

    @classmethod
    def fit(cls, data: Dataset) -> Codec:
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
        if data.schema and (mask := list(data.schema.mask_columns)):  # networks read it as it is
            mean[mask], std[mask] = 0, 1
        return cls(data.observation_space, data.action_space, mean, std, labels, low, high, schema=data.schema)

    def pooled(self) -> Codec:
        """With one mean and spread for all pixels, as a convolution needs."""
        spread = np.sqrt(np.mean(self.std**2) + self.mean.var())
        return replace(self, mean=np.full_like(self.mean, self.mean.mean()), std=np.full_like(self.std, spread))

    @property
    def image(self) -> bool:
        return columns.is_image(self.observation_space)

    @cached_property
    def mask(self) -> tuple[int, ...]:
        """The columns of an observation that say which actions are allowed."""
        return self.schema.mask_columns if self.schema else ()

    @cached_property
    def named_labels(self) -> np.ndarray:
        """The discrete actions as the user knows them."""
        if not self.schema or not (labels := self.schema.actions):
            return self.labels
        return np.array(labels, object if isinstance(labels[0], tuple) and len({*map(type, labels[0])}) > 1 else None)

    def with_clock(self, horizon: int) -> Codec:
        mean, std = np.append(self.mean, (horizon - 1) / 2), np.append(self.std, horizon / math.sqrt(12))
        return replace(self, mean=mean, std=std, horizon=horizon)

    def without_clock(self) -> Codec:
        return replace(self, mean=self.mean[:-1], std=self.std[:-1], horizon=0) if self.horizon else self

    @cached_property
    def discrete(self) -> bool:
        """Whether the actions are."""
        return len(self.labels) > 0

    @cached_property
    def action_size(self) -> int:
        """The number of discrete actions, or of continuous dimensions."""
        return len(self.labels) or len(self.low)

    @cached_property
    def states(self) -> int:
        """The number of discrete observations; 0 for a Box."""
        return int(self.observation_space.n) if isinstance(self.observation_space, Discrete) else 0

    @property
    def input_size(self) -> int:
        """The width of an observation in a network, where a discrete one is one-hot."""
        return len(self.mean) + max(self.states - 1, 0)

    def every_state(self) -> np.ndarray:
        """The discrete observations, in order."""
        return int(self.mean[0]) + np.arange(self.states)

    def batch(self, observations: Any) -> tuple[np.ndarray, bool]:
        """A user's observations as checked rows, and whether there was only one."""
        if self.schema and not self.schema.is_flat(observations):
            array, single = self.schema.flatten(observations)
        else:
            array = np.asarray(observations)
            single = array.shape == self.observation_space.shape or array.ndim == 0
            array = columns.numbers("observations", array[None] if single else array)
        return columns.conform("observations", array, self.observation_space), single

    def pairs(self, observations: Any, actions: ArrayLike) -> tuple[np.ndarray, np.ndarray, bool]:
        """As `batch`, with the `action_vectors` of an action for each observation."""
        rows, single = self.batch(observations)
        given = np.asarray(actions)[None] if single else np.asarray(actions)
        if self.schema and self.schema.actions:
            given = cells.places("actions", given, self.schema.actions)
        given = columns.numbers("actions", given)
        if len(given) != len(rows):
            raise ValueError(f"there are {len(given)} actions for {len(rows)} observations")
        return rows, self.action_vectors(columns.conform("actions", given, self.action_space)), single

    def encode_observations(self, observations: np.ndarray) -> np.ndarray:
        rows = observations.reshape(len(observations), len(self.mean))
        if rows.size <= columns.NUMBERS_AT_ONCE:
            return self._standardised(rows).astype(np.float32)
        encoded = np.empty(rows.shape, np.float32)
        for at in columns.chunks(rows):
            encoded[at] = self._standardised(rows[at])
        return encoded

    def _standardised(self, rows: np.ndarray) -> np.ndarray:
        mean, std, least, most = self._observation_scale
        return np.minimum(np.maximum((rows.astype(float) - mean) / std, least), most)

    def encode_actions(self, actions: np.ndarray) -> np.ndarray:
        if self.discrete:
            columns.refuse("actions", actions, ~np.isin(actions, self.labels), "is not among the dataset's actions")
            return np.searchsorted(self.labels, actions).astype(np.float32)[:, None]
        middle, half, _, _ = self._action_scale
        return ((actions.reshape(len(actions), half.size) - middle) / half).astype(np.float32)

    def decode_observations(self, encoded: np.ndarray) -> np.ndarray:
        rows = (self.mean + self.std * encoded).reshape(len(encoded), *self.observation_space.shape or ())
        return rows.astype(self.observation_space.dtype if self.states else np.float32)

    def decode_actions(self, encoded: np.ndarray) -> np.ndarray:
        """Continuous actions, inside the logged range."""
        *_, low, high = self._action_scale
        actions = np.minimum(np.maximum(self.unscale_actions(encoded), low), high)
        return actions.astype(self.action_space.dtype).reshape(len(encoded), *self.action_space.shape or ())

    def unscale_actions(self, encoded: np.ndarray) -> np.ndarray:
        """Flat continuous actions in the user's units, wherever they lie."""
        middle, half, _, _ = self._action_scale
        return middle + encoded.astype(float) * half

    @property
    def half_ranges(self) -> np.ndarray:
        """Of continuous actions: what one unit of a scaled action is."""
        return self._action_scale[1][0]

    def action_vectors(self, actions: np.ndarray) -> np.ndarray:
        """Raw actions as float64 rows: one-hot, or flat in the user's units."""
        if self.discrete:
            return (self.encode_actions(actions) == np.arange(self.action_size)).astype(float)
        return actions.reshape(len(actions), self.action_size).astype(float)

    def points(self, observations: np.ndarray, actions: np.ndarray, apart: float) -> np.ndarray:
        """Pairs as float32 points, from `action_vectors`. Discrete states and actions lie `apart`.

        Other coordinates are in standard deviations: the logged ones of states, and a uniform action's.
        """
        actions = apart * actions if self.discrete else self.encode_actions(actions) * 3**0.5
        return np.hstack([self.state_points(observations, apart), actions], dtype=np.float32)

    def state_points(self, observations: np.ndarray, apart: float = 1.0) -> np.ndarray:
        states = self.encode_observations(observations)
        return apart * (states == np.arange(self.states)) if self.states else states

    # These are rows, because on one observation broadcasting would cost more than the arithmetic.

    @cached_property
    def _observation_scale(self) -> tuple[np.ndarray, ...]:
        """The mean, the spread, and the least and most scaled value."""
        farthest = np.inf if self.states else FARTHEST
        return self.mean[None], self.std[None], np.array(-farthest), np.array(farthest)

    @cached_property
    def _action_scale(self) -> tuple[np.ndarray, ...]:
        """The middle of the range, half its width, and its ends."""
        low, high = self.low[None], self.high[None]
        return (low + high) / 2, np.where(high > low, (high - low) / 2, 1), low, high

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
        spaces = {name: serialize_space(getattr(self, name)) for name in SPACES}
        numbers = {name: np.asarray(getattr(self, name)).tolist() for name in NUMBERS}
        return spaces | numbers | {"schema": self.schema and self.schema.describe()}

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> Codec:
        spaces: dict[str, Any] = {name: deserialize_space(description[name]) for name in SPACES}
        arrays: dict[str, Any] = {
            name: np.array(value) for name, value in description.items() if isinstance(value, list)
        }
        schema = description.get("schema")
        arrays["schema"] = schema and Schema.from_description(schema)
        return cls(**description | spaces | arrays)


def _moments(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    shift = rows[0].astype(float)  # makes a constant column exactly 0, however its mean would round
    total, squares = np.zeros((2, rows.shape[1]))
    for at in columns.chunks(rows):
        centred = rows[at] - shift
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
