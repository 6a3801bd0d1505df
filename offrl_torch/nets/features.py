"""The linear class: φ(s, a) in float64, from raw observations.

Actions are probabilities over the discrete ones, or flat continuous ones in the user's units.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from torch import nn

from offrl_torch import storage
from offrl_torch.data import Codec, columns
from offrl_torch.nets.layers import Layer

FeatureFunction = Callable[..., Any]  # of observations, or of observations and actions
ROWS_AT_ONCE = 2048
GRID, CLOUD = 21, 64  # the choices of a linear policy with one continuous action, and with several
MOST_FEATURES = 1024  # that the library makes, over all actions


class Features:
    """Features of pairs, or features of states times those of actions: one-hot, or 1, a and a² when continuous."""

    def __init__(self, codec: Codec, source: Sequence[Layer] | FeatureFunction) -> None:
        self.codec = codec
        self.function: FeatureFunction | None = source if callable(source) else None
        self.layers = [] if callable(source) else list(source)
        self.joint = _takes_actions(self.function) if self.function else self.layers[0].takes_actions

    @staticmethod
    def room(codec: Codec, joint: bool = False) -> int:
        """How many state features fit in the library's budget."""
        actions = 1 if joint else codec.action_size if codec.discrete else 1 + 2 * codec.action_size
        return max(MOST_FEATURES // actions, 8)

    @cached_property
    def choices(self) -> np.ndarray:
        """The K actions among which a linear policy chooses."""
        size = self.codec.action_size
        if self.codec.discrete:
            return np.eye(size)
        from scipy.stats import qmc  # half a second to import

        unit = np.linspace(0, 1, GRID)[:, None] if size == 1 else qmc.Sobol(size, scramble=False).random(CLOUD)
        return self.codec.low + unit * (self.codec.high - self.codec.low)

    def of_actions(self, actions: np.ndarray) -> np.ndarray:
        if self.codec.discrete:
            return actions
        scaled = self.codec.encode_actions(actions).astype(float)
        return np.column_stack([np.ones(len(scaled)), scaled, scaled**2])

    def ask(self, observations: np.ndarray, *actions: np.ndarray) -> np.ndarray:
        if not self.function:
            return np.hstack([layer(observations, *actions) for layer in self.layers], dtype=float)
        shaped = (given.reshape(len(given), *self.codec.action_space.shape or ()) for given in actions)
        rows = columns.numbers("features", self.function(observations.copy(), *shaped))
        if len(rows) != len(observations):
            raise ValueError(f"features gave {len(rows)} rows for {len(observations)} observations")
        return rows.reshape(len(rows), -1).astype(float)

    def values(self, theta: np.ndarray, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """φ(s, a)ᵀθ, where θ may have columns."""
        chunks = [slice(at, at + ROWS_AT_ONCE) for at in range(0, len(actions), ROWS_AT_ONCE)]
        return np.concatenate([Block(self, observations[at]).at(actions[at]) @ theta for at in chunks])

    def stored(self) -> storage.Stored:
        parts = [layer.stored() for layer in self.layers]
        tensors = {f"features{at}/{name}": value for at, part in enumerate(parts) for name, value in part[0].items()}
        described = {"codec": self.codec.describe(), "layers": [part.description for part in parts]}
        return storage.Stored(tensors, {"features": described})

    @classmethod
    def restore(cls, stored: storage.Stored, function: FeatureFunction | None, encoder: nn.Module | None) -> Features:
        described = stored.description["features"]
        parts = [storage.Stored(stored.under(f"features{at}/"), part) for at, part in enumerate(described["layers"])]
        if not (source := [Layer.restore(part, encoder) for part in parts] or function):
            raise ValueError("this was fitted on your own features, and code is never stored: pass features= again")
        return cls(Codec.from_description(described["codec"]), source)


class Block:
    """The features of a batch of B states. What does not depend on the action is computed once."""

    def __init__(self, features: Features, observations: np.ndarray) -> None:
        self.features, self.observations = features, observations

    def at(self, actions: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
        """φ(s, a), shape (B, d), at the given `rows` of the batch."""
        if self.features.codec.discrete:
            return self.under(actions, rows)
        if self.features.joint:
            return self.features.ask(self.observations[rows], actions)
        return _outer(self.states[rows], self.features.of_actions(actions))

    def under(self, probs: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
        """φ(s, π), for the (B, K) probabilities of the choices."""
        if self.features.joint:
            return np.einsum("bk,bkd->bd", probs, self._pairs[rows])
        return _outer(self.states[rows], probs @ self._actions)

    def table(self, theta: np.ndarray) -> np.ndarray:
        """φᵀθ of each choice: (B, K) for (d,) coefficients, or (E, B, K) for (E, d)."""
        if self.features.joint:
            return np.moveaxis(self._pairs @ theta.T, (0, 1), (-2, -1))
        return self.states @ (theta.reshape(*theta.shape[:-1], -1, self._actions.shape[1]) @ self._actions.T)

    def widths(self, root: np.ndarray) -> np.ndarray:
        """|φᵀ·root| of each choice, shape (B, K)."""
        each = (np.tile(choice, (len(self.observations), 1)) for choice in np.eye(len(self.features.choices)))
        return np.column_stack([np.linalg.norm(self.under(probs) @ root, axis=1) for probs in each])

    @cached_property
    def states(self) -> np.ndarray:
        return self.features.ask(self.observations)

    @cached_property
    def _actions(self) -> np.ndarray:
        return self.features.of_actions(self.features.choices)

    @cached_property
    def _pairs(self) -> np.ndarray:
        codec, size = self.features.codec, len(self.observations)
        choices = codec.labels if codec.discrete else self.features.choices
        return np.stack([self.features.ask(self.observations, np.repeat([a], size, 0)) for a in choices], 1)


def _outer(states: np.ndarray, actions: np.ndarray) -> np.ndarray:
    return np.einsum("bm,bp->bmp", states, actions).reshape(len(states), -1)


def _takes_actions(function: FeatureFunction) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return sum(each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters) > 1
