"""Zhou's detection functions: convex measures of how far a density ratio is from 1."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

Name = Literal["quadratic", "kl", "renyi", "bhattacharyya"]
KNOTS = (0.05, 20.0)


@dataclass(frozen=True)
class Detection:
    """D(x) = factor·(x^α − αx + α − 1)/(α(α − 1)), which at α = 1 is x·log x − x + 1.

    Beyond KNOTS it goes on as a parabola. That makes it strongly convex, and finite at the negative weights of a
    linear class.
    """

    alpha: float
    factor: float = 1.0

    @classmethod
    def named(cls, name: Name, order: float) -> Detection:
        return {"quadratic": cls(2), "kl": cls(1), "renyi": cls(order), "bhattacharyya": cls(0.5, 0.5)}[name]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        inside = np.clip(x, *KNOTS)
        slope, beyond = self._slope(inside), x - inside
        level = (inside * slope - inside + 1) / self.alpha
        return self.factor * (level + slope * beyond + inside ** (self.alpha - 2) * beyond**2 / 2)

    def conjugate(self, y: np.ndarray) -> np.ndarray:
        """D*(y) = max over x of x·y − D(x)."""
        if self.alpha == 2:
            return y + y**2 / (2 * self.factor)
        power, slope = self.alpha - 1, np.clip(y / self.factor, *self._slope(np.array(KNOTS)))
        inside = (1 + power * slope) ** (1 / power) if power else np.exp(slope)
        x = inside + (y / self.factor - slope) / inside ** (self.alpha - 2)
        return x * y - self(x)

    def _slope(self, x: np.ndarray) -> np.ndarray:
        power = self.alpha - 1
        return (x**power - 1) / power if power else np.log(x)
