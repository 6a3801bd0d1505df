"""Any features, in float64, a chunk of transitions at a time: no matrix has more rows than a chunk."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from offrl_torch.data import Codec, Dataset, Layout
from offrl_torch.linear.basis import Basis
from offrl_torch.linear.chunks import Chunk
from offrl_torch.nets import Coefficients, Policy
from offrl_torch.nets.features import Block, Features
from offrl_torch.nets.linear import LinearCritic, LinearPolicy

CHUNK = 2048  # transitions
KEPT_BYTES = 1 << 29  # of features, which spares later passes from computing them
ROUNDING = 1e-11  # an eigenvalue this far below the largest is 0
MOST_SIZE = 8192
CLONING_STEPS = 60


class DenseBasis(Basis):
    """A direction in which Σ is 0 gets the weight of one observation of a final step that pays nothing.

    So redundant features change nothing, and a policy that leaves the data has large but finite weights. The
    library's own features are many and smooth, so for them that holds for every direction with less weight than that.
    """

    damping = 10.0  # the price of features beyond the critic's, over the error that a constant of their size makes

    def __init__(self, data: Dataset, codec: Codec, gamma: float, features: Features, choosing: bool) -> None:
        """`choosing` says that policies are probabilities of the features' choices even for continuous actions."""
        super().__init__(data, codec, gamma)
        layout, self.features, self.choosing = Layout(data), features, choosing or codec.discrete
        self.states, self.here, self.there = layout.states(), layout.rows, layout.rows + 1
        first = self._chunk(0, 1)
        self.count, self.size, self.rows_at_once = len(self.states), first.size, CHUNK
        widths = [layer.net.shape.outputs for layer in features.layers] or [1]
        self.critic_size = self.size * widths[0] // sum(widths)  # the first layer is the critic's
        if self.size > MOST_SIZE:
            raise ValueError(f"there are {self.size:,} features, and the most is {MOST_SIZE:,}: use net=tabular or mlp")
        copies = 2 + features.joint * self.choosing * len(features.choices)
        kept = min(len(data), KEPT_BYTES // (8 * first.parts[0].values.shape[1] * copies))
        self._kept = [self._chunk(at, CHUNK) for at in range(0, kept, CHUNK)]

        self.sigma, self._scales = np.zeros((self.size, self.size)), np.zeros(self.size)
        for chunk in self.chunks():
            self.sigma += chunk.moment() / len(data)
            self._scales = np.maximum(self._scales, chunk.largest())
        self._scales[self._scales == 0] = 1
        if features.layers:  # their columns share a unit, and one that is nearly always 0 must stay small
            self._scales[:] = self._scales.max()
        spectrum, axes = np.linalg.eigh(self.sigma / np.outer(self._scales, self._scales))
        least = ROUNDING * spectrum[-1] if features.function else 0.999 / len(data) / self._scales[0] ** 2
        known = spectrum > least
        floor = 1 / len(data) if features.function else least / 0.999
        self._void = (axes / self._scales[:, None])[:, spectrum <= ROUNDING * spectrum[-1]]
        floored = np.where(known, spectrum, floor)
        intercepts = self.sigma.diagonal()[: codec.action_size if codec.discrete else 1]  # their mean squares
        if spares := bool(features.layers) and not choosing and np.isclose(intercepts.sum(), 1):  # one-hot have none
            floored, axes = _sparing(np.flatnonzero(intercepts), spectrum, floored, axes)
        lengths = np.sqrt(floored)
        self.root = axes / lengths / self._scales[:, None]  # Σ⁻¹ = root·rootᵀ
        self.whitener = (axes * lengths * self._scales[:, None]).T  # its inverse
        self.rank = max(int(known.sum()), 1)
        self.unlogged = np.zeros(self.size)
        if spares:
            self.unlogged[: len(intercepts)] = intercepts == 0
        elif codec.discrete and self._void.size:
            self.unlogged = self._unlogged()

    def chunks(self) -> Iterator[Chunk]:
        yield from self._kept
        yield from (self._chunk(at, CHUNK) for at in range(len(self._kept) * CHUNK, len(self.data), CHUNK))

    def logged(self, theta: np.ndarray) -> np.ndarray:
        return np.concatenate([chunk.times(theta) for chunk in self.chunks()])

    def table(self, theta: np.ndarray) -> np.ndarray:
        return self._over_states(lambda chunk: chunk.block.table(theta))

    def at(self, theta: np.ndarray, policy: np.ndarray) -> np.ndarray:
        if self.choosing:
            return super().at(theta, policy)
        return self._over_states(lambda chunk: chunk.following(policy, slice(None)) @ theta)

    def mean(self, values: np.ndarray) -> np.ndarray:
        return self.mean_of(values.__getitem__)

    def mean_of(self, values: Callable[[slice], np.ndarray]) -> np.ndarray:
        return np.asarray(sum(chunk.cross(values(chunk.rows)) for chunk in self.chunks())) / len(self.data)

    def average(self, function: Callable[[np.ndarray], np.ndarray], theta: np.ndarray) -> np.ndarray:
        return np.asarray(sum(function(chunk.times(theta)).sum(0) for chunk in self.chunks())) / len(self.data)

    def total(self, masses: np.ndarray, policy: np.ndarray) -> np.ndarray:
        total, left = np.zeros(self.size), masses.copy()
        for chunk in self.chunks():
            if len(states := np.flatnonzero(own := left[chunk.state_rows])):
                total += own[states] @ chunk.following(policy, states)
            own[:] = 0  # the next chunk may share a state with this one
        return total

    def coloured(self, white: np.ndarray) -> np.ndarray:
        return self.root @ white

    def whitened(self, means: np.ndarray) -> np.ndarray:
        return self.root.T @ means

    def flow(self, policy: np.ndarray, tests: DenseBasis) -> np.ndarray:
        """E[ψ(s, a)·γφ(s′, π)ᵀ], where ψ are the features of `tests`."""
        total = np.zeros((tests.size, self.size))
        if self.discounts.any():
            others = self.chunks() if tests is self else tests.chunks()
            for chunk, other in zip(self.chunks(), others, strict=True):
                following = self.discounts[chunk.rows, None] * chunk.following(policy, chunk.here + 1)
                total += (chunk if tests is self else other).cross(following)
        return total / len(self.data)

    def equations(self, policy: np.ndarray) -> DenseEquations:
        return DenseEquations(self, self.root.T @ self.flow(policy, self) @ self.root)

    @cached_property
    def leverages(self) -> np.ndarray:
        squares = [np.square(chunk.times(self.root)).sum(1) for chunk in self.chunks()]
        return np.concatenate(squares) / len(self.data)

    @cached_property
    def bonus_root(self) -> np.ndarray:
        """A root of (n·Σ + I)⁻¹."""
        spectrum, axes = np.linalg.eigh(self.sigma)
        return axes / np.sqrt(len(self.data) * spectrum.clip(0) + 1)

    def penalties(self, beta: float, floor: float) -> np.ndarray | float:
        root = self.penalty(beta, floor)
        return 0.0 if root is None else self.widths(root)

    def values(self, theta: np.ndarray, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return self.features.values(theta, observations, actions)

    def bonuses(self, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return np.linalg.norm(self.values(self.bonus_root, observations, actions), axis=1)

    def off_data(self) -> np.ndarray:
        return self.widths(self._void) if self._void.size else np.zeros((len(self.states), len(self.features.choices)))

    def widths(self, root: np.ndarray) -> np.ndarray:
        return self._over_states(lambda chunk: chunk.block.widths(root))

    def clone(self, weights: np.ndarray) -> np.ndarray:
        """A continuous action counts as the nearest choice."""
        choices, weights = self.features.choices, weights / weights.sum()
        vectors = self.codec.action_vectors(self.data.actions)
        if not self.codec.discrete:
            vectors, choices = map(self.codec.encode_actions, (vectors, choices))
        taken = (2 * vectors @ choices.T - (choices**2).sum(1)).argmax(1)
        masses, chosen = self._masses(self.here, weights), np.zeros((len(self.states), len(choices)))
        chosen[self.here, taken] = 1
        target = self.total(masses, chosen)

        def loss(white: np.ndarray) -> tuple[float, np.ndarray]:
            logs = scipy.special.log_softmax(self.table(self.root @ white), 1)
            return -weights @ logs[self.here, taken], self.root.T @ (self.total(masses, np.exp(logs)) - target)

        options = {"maxiter": CLONING_STEPS}
        found = scipy.optimize.minimize(loss, np.zeros(self.size), jac=True, method="L-BFGS-B", options=options)
        return self.root @ found.x

    def penalty(self, beta: float, floor: float) -> np.ndarray | None:
        """The root whose width is β·bonus on the data, and more than −floor off them."""
        parts = [factor * root for factor, root in ((beta, self.bonus_root), (floor, self._void)) if factor]
        return np.hstack(parts) if sum(part.size for part in parts) else None

    def policy(self, thetas: np.ndarray, beta: float = 0.0, floor: float = 0.0, **facts: Any) -> Policy:
        net, penalty = Coefficients.holding(thetas), self.penalty(beta, floor)
        return LinearPolicy(self.codec, net, self.features, penalty, **facts).portable()

    def critic(self, thetas: np.ndarray, **facts: Any) -> LinearCritic:
        return LinearCritic(self.codec, Coefficients.holding(thetas), self.features, centre=0.0, scale=1.0, **facts)

    def _chunk(self, first: int, size: int) -> Chunk:
        return Chunk(self, self.features, slice(first, first + size), self.choosing)

    def _unlogged(self) -> np.ndarray:
        """The function that is 0 on the data and nearest to 1 at every action, over a sample of the states."""
        states = self.codec.every_state() if self.codec.states and not self.codec.horizon else self.states
        block = Block(self.features, states[:: 1 + len(states) // (4 * CHUNK)])
        moment, mean = np.zeros((self._void.shape[1],) * 2), np.zeros(self._void.shape[1])
        for choice in self.features.choices:
            outside = block.at(np.tile(choice, (len(block.observations), 1))) @ self._void
            moment, mean = moment + outside.T @ outside, mean + outside.sum(0)
        return self._void @ (scipy.linalg.pinvh(moment, atol=0.01, rtol=0) @ mean)

    def _over_states(self, compute: Callable[[Chunk], np.ndarray]) -> np.ndarray:
        whole = None
        for chunk in self.chunks():
            part = compute(chunk)
            whole = np.empty((len(self.states), *part.shape[1:])) if whole is None else whole
            whole[chunk.state_rows] = part
        assert whole is not None
        return whole


def _sparing(
    columns: np.ndarray, spectrum: np.ndarray, floored: np.ndarray, axes: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The spectrum and axes without a floor on the given features. Free intercepts follow a shift of the rewards."""
    roots = np.sqrt((floored - spectrum).clip(0))
    spared = scipy.linalg.orth((axes[columns] * roots).T, 1e-6)
    floored, turn = np.linalg.eigh(np.diag(floored) - (roots[:, None] * spared) @ (spared.T * roots))
    return floored.clip(ROUNDING * floored[-1]), axes @ turn


class DenseEquations:
    """Solved in the coordinates in which Σ is the identity, so that the features' units do not matter.

    Where features come from several networks, q has the least projected Bellman error, at a small price for using
    any but the critic's. Without that price, a weight network's sharp features make the system nearly singular.
    """

    def __init__(self, basis: DenseBasis, flow: np.ndarray) -> None:
        self.basis, self.flow, system = basis, flow, np.eye(len(flow)) - flow
        if basis.critic_size == basis.size:
            self._inverse = np.linalg.inv(system)
        else:
            critics = np.linalg.qr(basis.whitener[:, : basis.critic_size])[0]
            others = basis.damping * (1 - basis.discounts.mean()) * (np.eye(len(flow)) - critics @ critics.T)
            self._inverse = np.linalg.pinv(np.vstack([system, others]))[:, : len(flow)]

    def q(self, rewards: np.ndarray) -> np.ndarray:
        return self.basis.root @ (self._inverse @ (self.basis.whitener @ rewards))

    def occupancy(self, start: np.ndarray) -> np.ndarray:
        return self.basis.whitener.T @ (self._inverse.T @ (self.basis.root.T @ start))
