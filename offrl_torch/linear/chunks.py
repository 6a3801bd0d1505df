"""A run of consecutive transitions under a class of features, and products with its feature matrix Φ."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from offrl_torch.linear.basis import Basis
from offrl_torch.nets.features import Block, Features


class Part(NamedTuple):
    rows: Any
    columns: slice
    values: np.ndarray


class Chunk:
    """Its states run from its first observation to its last next observation."""

    def __init__(self, basis: Basis, features: Features, rows: slice, choosing: bool) -> None:
        here = basis.here[rows]
        self.rows, self.state_rows, self.here = rows, slice(here[0], here[-1] + 2), here - here[0]
        self.block, self.actions = Block(features, basis.states[self.state_rows]), basis.data.actions[rows]
        self.choosing = choosing

    @cached_property
    def parts(self) -> list[Part]:
        """Φ is 0 outside these. With A discrete actions, each using its own columns, that saves a factor of A."""
        features = self.block.features
        vectors = features.codec.action_vectors(self.actions)
        if features.joint or not features.codec.discrete:
            return [Part(slice(None), slice(None), self.block.at(vectors, self.here))]
        return [
            Part(rows, slice(action, None, vectors.shape[1]), self.block.states[self.here[rows]])
            for action, rows in enumerate(map(np.flatnonzero, vectors.T))
        ]

    @cached_property
    def size(self) -> int:
        return sum(part.values.shape[1] for part in self.parts)

    def logged(self) -> np.ndarray:
        """Φ itself."""
        whole = np.zeros((len(self.here), self.size))
        for rows, columns, values in self.parts:
            whole[rows, columns] = values
        return whole

    def times(self, theta: np.ndarray) -> np.ndarray:
        """Φ·θ."""
        product = np.empty((len(self.here), *theta.shape[1:]))
        for rows, columns, values in self.parts:
            product[rows] = values @ theta[columns]
        return product

    def cross(self, matrix: np.ndarray) -> np.ndarray:
        """Φᵀ·matrix."""
        product = np.empty((self.size, *matrix.shape[1:]))
        for rows, columns, values in self.parts:
            product[columns] = values.T @ matrix[rows]
        return product

    def moment(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Φᵀ·diag(weights)·Φ."""
        product = np.zeros((self.size, self.size))
        for rows, columns, values in self.parts:
            product[columns, columns] = (values.T if weights is None else values.T * weights[rows]) @ values
        return product

    def largest(self) -> np.ndarray:
        """The largest magnitude in each column of Φ."""
        found = np.empty(self.size)
        for _, columns, values in self.parts:
            found[columns] = np.abs(values).max(0, initial=0)
        return found

    def following(self, policy: np.ndarray, states: np.ndarray | slice) -> np.ndarray:
        """φ(s, π) at some of its states."""
        return (self.block.under if self.choosing else self.block.at)(policy[self.state_rows][states], states)
