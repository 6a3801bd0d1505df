"""The game H(w, q) = E_d0[q(s, π)] + E_n[w·δ(q)] between two different linear classes.

Here w is in discounted visits, not yet times 1 − γ. The critics are those whose root mean square in the logs is at
most `radius`, which includes every function within the possible range.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from offrl_torch.linear.dense import DenseBasis

GRID = np.linspace(-30, 30, 25)  # of the logarithms of multipliers


class Move(NamedTuple):
    """The weight player's choice for one end of an interval, and the critic's best answer."""

    value: float  # H there, without any cost of the weights
    weights: np.ndarray  # coefficients
    q: np.ndarray


class Game:
    """With Σ = I in both classes, H = c·θ + u·(b − A·θ). In A's singular vectors its coordinates separate."""

    def __init__(self, critics: DenseBasis, tests: DenseBasis, policy: np.ndarray, radius: float) -> None:
        pairs = zip(critics.chunks(), tests.chunks(), strict=True)
        cross = sum(theirs.cross(ours.logged()) for ours, theirs in pairs) / len(critics.data)
        left, values, right = np.linalg.svd(tests.root.T @ (cross - critics.flow(policy, tests)) @ critics.root)
        self.size, self.radius = max(tests.size, critics.size), radius
        self.left, self.right = tests.root @ left, critics.root @ right.T
        self.a, self.c = self._padded(values), self._padded(self.right.T @ critics.start(policy))
        self.b = self._padded(self.left.T @ tests.mean(critics.data.rewards))
        self.one = self._padded(self.left.T @ tests.mean(np.ones(len(critics.data))))

    def best(self, sign: int, cost: Callable[[np.ndarray], float], centre: float = 0, limit: float = np.inf) -> Move:
        """max_w min_q H − cost for sign −1, and min_w max_q H + cost for +1, over weights of norm at most `limit`.

        The cost is a function of w − centre that grows with its norm alone. The optimum then lies on a surface with
        two multipliers, one for each player's norm, and any point of that surface gives a valid end.
        """

        def choice(logs: np.ndarray) -> np.ndarray:
            stiffness, pull = np.exp(np.clip(logs, -60, 60)) * self.radius
            u = (stiffness * self.a * self.c - sign * self.b + pull * centre * self.one) / (
                stiffness * self.a**2 + pull
            )
            return u * min(1.0, limit / max(float(np.linalg.norm(u)), 1e-300))

        def value_of(u: np.ndarray) -> float:
            return float(u @ self.b + sign * self.radius * np.linalg.norm(self.c - self.a * u))

        def loss(logs: np.ndarray) -> float:
            return sign * value_of(u := choice(logs)) + cost(u - centre * self.one)

        start = min((np.array([first, second]) for first in GRID for second in GRID), key=loss)
        simplex = start + (GRID[1] - GRID[0]) * np.array([[0, 0], [1, 0], [0, 1]])
        options = {"initial_simplex": simplex, "fatol": 0}
        logs = scipy.optimize.minimize(loss, start, method="Nelder-Mead", options=options).x
        u, (stiffness, pull) = choice(logs), np.exp(np.clip(logs, -60, 60)) * self.radius
        theta = self.a * self.b + sign * pull * (self.c - centre * self.a * self.one)
        theta *= stiffness / (stiffness * self.a**2 + pull)
        theta *= min(1.0, self.radius / max(float(np.linalg.norm(theta)), 1e-300))
        return Move(value_of(u), self.left @ u[: len(self.left)], self.right @ theta[: len(self.right)])

    def _padded(self, vector: np.ndarray) -> np.ndarray:
        return np.pad(vector, (0, self.size - len(vector)))
