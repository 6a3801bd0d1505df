"""Fitted regressions and classifiers as plain arrays, so that they can be stored and run no code."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

ROWS_AT_ONCE = 1024
Arrays = dict[str, np.ndarray]


class Inputs(NamedTuple):
    """What a model predicts from. A model of the logging policy gets no actions."""

    covariates: np.ndarray  # (N, P), standardised
    actions: np.ndarray  # (N, A): one-hot, or scaled to [−1, 1]
    states: np.ndarray  # (N,): the index of a discrete observation, and 0 for a Box
    discrete: bool  # whether the actions are

    @property
    def size(self) -> int:
        return len(self.covariates)

    @property
    def columns(self) -> np.ndarray:
        """The covariates and then the centred actions."""
        centre = 1 / max(self.actions.shape[1], 1) if self.discrete else 0
        return np.hstack([self.covariates, self.actions - centre], dtype=np.float32)

    @property
    def cells(self) -> np.ndarray:
        """The index of each row's state and discrete action."""
        count = self.actions.shape[1] * self.discrete
        return self.states * count + self.actions.argmax(1) if count else self.states

    def at(self, rows: np.ndarray | slice) -> Inputs:
        return Inputs(self.covariates[rows], self.actions[rows], self.states[rows], self.discrete)

    def taking(self, actions: np.ndarray) -> Inputs:
        return self._replace(actions=actions)

    def beside(self, *covariates: np.ndarray) -> Inputs:
        return self._replace(covariates=np.column_stack([self.covariates, *covariates]).astype(np.float32))

    def chunks(self) -> Iterator[Inputs]:
        return (self.at(slice(at, at + ROWS_AT_ONCE)) for at in range(0, max(self.size, 1), ROWS_AT_ONCE))


class Linear(NamedTuple):
    """Each feature is a product of three factors max(column, knot). The column after the last is 1."""

    columns: np.ndarray  # (F,)
    knots: np.ndarray  # (F,)
    factors: np.ndarray  # (3, D)
    weights: np.ndarray  # (D, outputs)

    def features(self, inputs: Inputs) -> np.ndarray:
        """Shape (D, N)."""
        table = np.vstack([inputs.columns.T, np.ones(inputs.size, np.float32)])
        table = np.maximum(table[self.columns], self.knots[:, None])
        product = table[self.factors[0]]
        for factors in self.factors[1:]:
            product *= table[factors]
        return np.asarray(product)

    def __call__(self, inputs: Inputs) -> np.ndarray:
        return (self.weights.T @ self.features(inputs)).T


class Table(NamedTuple):
    """A cell that is not listed gives 0."""

    cells: np.ndarray  # sorted
    values: np.ndarray  # (cells, outputs)

    def __call__(self, inputs: Inputs) -> np.ndarray:
        places = np.searchsorted(self.cells, cells := inputs.cells).clip(max=len(self.cells) - 1)
        return self.values[places] * (self.cells[places] == cells)[:, None]


class Trees(NamedTuple):
    """The nodes of all trees in one list. A leaf is its own child."""

    roots: np.ndarray  # (T,)
    outputs: np.ndarray  # (T, outputs): which output each tree adds to
    columns: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray  # (nodes, 2)
    values: np.ndarray
    depth: np.ndarray

    def __call__(self, inputs: Inputs) -> np.ndarray:
        table, nodes = inputs.columns, np.tile(self.roots, (inputs.size, 1))
        offsets = table.shape[1] * np.arange(len(table))[:, None]
        for _ in range(int(self.depth)):
            right = table.take(offsets + self.columns.take(nodes)) > self.thresholds.take(nodes)
            nodes = self.children.take(2 * nodes + right)
        return self.values.take(nodes) @ self.outputs


class Network(NamedTuple):
    """Two hidden ReLU layers. The last row of each matrix is its bias."""

    first: Any
    second: Any
    third: Any

    def __call__(self, inputs: Inputs) -> np.ndarray:
        return self.forward(inputs.columns)

    def forward(self, x: Any) -> Any:
        """On arrays or on tensors."""
        for layer in self[:2]:
            x = (x @ layer[:-1] + layer[-1]).clip(0)
        return x @ self.third[:-1] + self.third[-1]


Term = Linear | Table | Trees | Network
TERMS: dict[str, Any] = {kind.__name__: kind for kind in (Linear, Table, Trees, Network)}


class Model(NamedTuple):
    """intercept + scale·Σ terms: a regression's means, or a classifier's logits."""

    intercept: np.ndarray  # (outputs,)
    scale: np.ndarray
    terms: tuple[Term, ...] = ()

    def __call__(self, inputs: Inputs) -> np.ndarray:
        total = np.zeros((inputs.size, len(self.intercept)))
        for term in self.terms:
            total += np.concatenate([term(chunk) for chunk in inputs.chunks()])
        return self.intercept + self.scale * total

    def probs(self, inputs: Inputs) -> np.ndarray:
        return np.asarray(softmax(self(inputs), 1))

    @classmethod
    def of(cls, intercept: np.ndarray, *terms: Term) -> Model:
        return cls(intercept, np.ones(len(intercept)), terms)

    def arrays(self, prefix: str) -> Arrays:
        found = {f"{prefix}intercept": self.intercept, f"{prefix}scale": self.scale}
        for at, term in enumerate(self.terms):
            found |= {f"{prefix}{at}/{type(term).__name__}/{name}": part for name, part in term._asdict().items()}
        return found

    @classmethod
    def restore(cls, arrays: Arrays, prefix: str) -> Model:
        own = {name.removeprefix(prefix): part for name, part in arrays.items() if name.startswith(prefix)}
        kinds = sorted({tuple(name.split("/")[:2]) for name in own if "/" in name})
        terms = (TERMS[kind](*(own[f"{at}/{kind}/{name}"] for name in TERMS[kind]._fields)) for at, kind in kinds)
        return cls(own["intercept"], own["scale"], tuple(terms))
