"""One-hot features: the MDP of the data's counts, in sparse matrices. θ is a flat (S, A) table."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from offrl_torch.data import Codec, Dataset
from offrl_torch.linear.basis import LEAK, Basis
from offrl_torch.nets import FittedCritic, Policy, Shape, Table

NEVER = -1e9  # the logit of an action that has no chance
FACTORISED_UP_TO = 2000  # states; beyond that, the factors of a well-connected MDP are nearly dense


class TabularBasis(Basis):
    """A pair that was never logged has no reward and leads nowhere. Callers give it a value through `unlogged`."""

    tolerance, most_rounds = 1e-10, 1 << 30

    def __init__(self, data: Dataset, codec: Codec, gamma: float) -> None:
        super().__init__(data, codec, gamma)
        self.shape, self.states = (codec.states, codec.action_size), codec.every_state()
        self.here, self.there = data.observations - self.states[0], data.next_observations - self.states[0]
        self.pairs = self.here * codec.action_size + np.searchsorted(codec.labels, data.actions)
        self.count, self.size = codec.states, codec.states * codec.action_size
        self.counts = np.bincount(self.pairs, minlength=self.size)
        self.mu, self.unlogged = self.table(self.counts / len(data)), (self.counts == 0).astype(float)
        self.rank = int(np.count_nonzero(self.counts))
        self._root = (self.counts > 0) * np.sqrt(len(data) / np.maximum(self.counts, 1))
        probs = self.discounts / self.counts[self.pairs]
        self.moves = sparse.csr_array((probs, (self.pairs, self.there)), (self.size, codec.states))  # γ·P

    def logged(self, theta: np.ndarray) -> np.ndarray:
        return theta[self.pairs]

    def table(self, theta: np.ndarray) -> np.ndarray:
        return theta.reshape(self.shape)

    def mean(self, values: np.ndarray) -> np.ndarray:
        return self._averager @ values

    def total(self, masses: np.ndarray, policy: np.ndarray) -> np.ndarray:
        return (masses[:, None] * policy).ravel()

    def coloured(self, white: np.ndarray) -> np.ndarray:
        return (white.T * self._root).T

    def whitened(self, means: np.ndarray) -> np.ndarray:
        return self.coloured(means)

    def backup(self, values: np.ndarray) -> np.ndarray:
        return self.rewards + self.moves @ values

    def next_visits(self, visits: np.ndarray, policy: np.ndarray) -> np.ndarray:
        return self.total(self.moves.T @ visits, policy)

    def as_table(self) -> TabularBasis:
        return self

    def equations(self, policy: np.ndarray) -> TabularEquations:
        return TabularEquations(self.moves, policy)

    @cached_property
    def leverages(self) -> np.ndarray:
        return 1 / self.counts[self.pairs]

    def values(self, theta: np.ndarray, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return (self.table(theta)[observations - self.states[0]] * actions).sum(1)

    def bonuses(self, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return self.values(self._bonuses, observations, actions)

    def penalties(self, beta: float, floor: float) -> np.ndarray:
        return beta * self._bonuses - floor * self.off_data()

    def off_data(self) -> np.ndarray:
        return self.table(self.unlogged)

    def frequencies(self, weights: np.ndarray) -> np.ndarray:
        """Of the weighted actions in each state; in a state without any, those over all states."""
        masses = self.table(self.mean(weights))
        masses = np.where(masses.any(1, keepdims=True), masses, self.mu)
        masses = np.where(masses.any(1, keepdims=True), masses, self.mu.sum(0))
        return masses / masses.sum(1, keepdims=True)

    @cached_property
    def behaviour(self) -> np.ndarray:
        return self.frequencies(np.ones(len(self.data)))

    def clone(self, weights: np.ndarray) -> np.ndarray:
        return logits(self.frequencies(weights))

    def filled(self, policy: np.ndarray) -> np.ndarray:
        """An action never logged in a state counts as the actions that were, which is neither good nor bad news."""
        missing = policy * self.off_data()
        return policy - missing + missing.sum(1, keepdims=True) * self.behaviour

    def untrapped(self, policy: np.ndarray) -> tuple[np.ndarray, float]:
        """For γ = 1: the policy, but with the logged one where it would go round for ever, and the probability of that.

        One logged step from a state to itself is enough for such a loop, so mostly it marks a gap in the data.
        """
        probability = 0.0
        for _ in self.states:
            filled = self.filled(policy)
            stuck = LEAK * self.table(self.equations(filled).occupancy(self.start(filled))).sum(1)
            if not (trapped := stuck > LEAK**0.5).any():
                break
            policy, probability = np.where(trapped[:, None], self.behaviour, policy), probability + stuck.sum()
        return policy, min(float(probability), 1.0)

    def filled_critic(self, theta: np.ndarray) -> np.ndarray:
        return np.where(self.unlogged, self.at(theta, self.behaviour).repeat(self.shape[1]), theta)

    def policy(self, thetas: np.ndarray, beta: float = 0.0, floor: float = 0.0, **facts: Any) -> Policy:
        scores = thetas.reshape(-1, *self.shape) - beta * self._bonuses
        scores = np.where(self.mu > 0, scores, -np.inf)
        scores = np.where(self.mu.any(1, keepdims=True), scores, self.table(logits(self.behaviour)))
        return self.softmax_policy(scores, **facts)

    def softmax_policy(self, thetas: np.ndarray, **facts: Any) -> Policy:
        scores = thetas.reshape(-1, *self.shape)
        return Policy(self.codec, self._net((scores - scores.max(-1, keepdims=True)).clip(NEVER)), **facts)

    def critic(self, thetas: np.ndarray, **facts: Any) -> FittedCritic:
        return FittedCritic(self.codec, self._net(thetas.reshape(-1, *self.shape)), 0.0, 1.0, **facts)

    def _net(self, tables: np.ndarray) -> Table:
        return Table(Shape("tabular", self.shape[0], *self.shape, members=len(tables))).fill(tables)

    @property
    def _bonuses(self) -> np.ndarray:
        return self.table((self.counts + 1.0) ** -0.5)

    @cached_property
    def _averager(self) -> sparse.csr_array:
        rows = len(self.data)
        return sparse.csr_array((np.full(rows, 1 / rows), (self.pairs, np.arange(rows))), (self.size, rows))


def logits(policy: np.ndarray) -> np.ndarray:
    """The flat logarithm of a table of probabilities, but finite."""
    return np.log(policy, out=np.full(policy.shape, NEVER), where=policy > 0).ravel()


class TabularEquations:
    """Solved over states, of which there are A times fewer than pairs."""

    def __init__(self, moves: sparse.csr_array, policy: np.ndarray) -> None:
        states, actions = policy.shape
        self.moves, self.policy = moves, policy
        choice = sparse.csr_array((policy.ravel(), np.arange(policy.size), np.arange(states + 1) * actions))
        self.system = sparse.eye_array(states) - choice @ moves

    def q(self, rewards: np.ndarray) -> np.ndarray:
        return rewards + self.moves @ self._solve((self.policy * rewards.reshape(self.policy.shape)).sum(1), "N")

    def occupancy(self, start: np.ndarray) -> np.ndarray:
        return start + (self._solve(self.moves.T @ start, "T")[:, None] * self.policy).ravel()

    def _solve(self, right: np.ndarray, form: str) -> np.ndarray:
        if len(right) > FACTORISED_UP_TO:  # where iterating fails, the MDP is a long chain, whose factors are sparse
            system = self.system.T if form == "T" else self.system
            solution, failed = linalg.lgmres(system, right, rtol=1e-11, maxiter=200)
            if not failed:
                return solution
        return self._factors.solve(right, form)

    @cached_property
    def _factors(self) -> linalg.SuperLU:
        return linalg.splu(self.system.tocsc())
