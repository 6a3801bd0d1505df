"""Greedy control in a linear class: value iteration, policy iteration and minimax BRM for Q*."""

import math
from collections.abc import Callable

import numpy as np

from offrl_torch.linear.basis import Basis
from offrl_torch.linear.iteration import require_stable

HALVINGS = 8
OVERFLOW = 0.02  # of the range


class Planner:
    """Scores are f − β·bonus. A pair off the data scores the least possible value, so it is never preferred."""

    def __init__(
        self, basis: Basis, bounds: tuple[float, float], unknown: Callable[[float], float], beta: float = 0.0
    ) -> None:
        """`unknown` gives the value of a state in which nothing was logged, from the number of steps that are left."""
        self.basis, self.bounds, self.unknown, self.beta = basis, bounds, unknown, beta
        self.floor = min(bounds[0], 0.0)  # an unlogged action might also end the episode
        off = basis.off_data() > 0.5
        self._penalties, self._lost = basis.penalties(beta, self.floor), np.asarray(off.all(1))
        self._barred = np.where(off & ~self._lost[:, None], -np.inf, 0.0)

    def scores(self, theta: np.ndarray) -> np.ndarray:
        return self.basis.table(theta) - self._penalties + self._barred

    def values(self, theta: np.ndarray, left: float = math.inf) -> np.ndarray:
        """max_a f⁻(s, a), within the possible range."""
        return np.where(self._lost, self.unknown(left), self.scores(theta).max(1).clip(self.floor, self.bounds[1]))

    def value_iteration(self, rounds: int, scale: float) -> np.ndarray:
        """FQI, and with β PEVI: regress on the backups until the values, of the given `scale`, settle."""
        values, tolerance = np.zeros(self.basis.count), scale * self.basis.tolerance
        for _ in range(rounds):
            theta = self.basis.backup(values)
            before, values = values, self.values(theta)
            if np.abs(values - before).max() <= tolerance:
                break
        scores, (low, high) = self.scores(theta), self.bounds
        if not self.beta and np.mean(np.abs(scores.max(1) - values)[~self._lost]) > OVERFLOW * (high - low) + tolerance:
            require_stable("FQI", self.basis.equations(self.basis.greedy(scores)))  # clipping can hide divergence
        return theta

    def backward_induction(self, horizon: int) -> np.ndarray:
        """The same for a horizon, with a function for each step."""
        thetas = [self.basis.rewards]
        for left in range(1, horizon):
            thetas.append(self.basis.backup(self.values(thetas[-1], left)))
        return np.stack(thetas[::-1])

    def policy_iteration(self, rounds: int) -> np.ndarray:
        """FPI, with LSTDQ for each policy."""
        theta, policy = self._first_critic(), None
        for _ in range(rounds - 1):
            before, policy = policy, self.basis.greedy(self.scores(theta))
            if before is not None and np.array_equal(policy, before):
                break
            theta = self._q(policy)
        return theta

    def residual_minimisation(self, rounds: int) -> np.ndarray:
        """Newton's method on Ê(f) = |Π·T·f − f|², which is policy iteration with steps cut back until Ê falls."""
        theta = self._first_critic()
        for _ in range(rounds):
            loss, step = self.bellman_loss(theta), self._q(self.basis.greedy(self.scores(theta))) - theta
            trials = (theta + step / 2**halvings for halvings in range(HALVINGS))
            if (better := next((trial for trial in trials if self.bellman_loss(trial) < loss), None)) is None:
                break
            theta = better
        return theta

    def bellman_loss(self, theta: np.ndarray) -> float:
        values = np.where(self._lost, self.unknown(math.inf), self.scores(theta).max(1))
        return float(np.mean(self.basis.logged(self.basis.backup(values) - theta) ** 2))

    def _first_critic(self) -> np.ndarray:
        allowed = self._barred == 0
        return self._q(allowed / allowed.sum(1, keepdims=True))

    def _q(self, policy: np.ndarray) -> np.ndarray:
        filling = self.unknown(math.inf) * self.basis.unlogged
        return self.basis.equations(policy).q(self.basis.rewards + filling) - filling
