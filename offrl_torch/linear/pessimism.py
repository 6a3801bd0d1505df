"""The least favourable critic for a policy, among those that fit the data.

Write e for the projection of f − T^π f on the class. Any linear function c·θ of the critic is its value at LSTDQ's
solution plus E[w·e], for the weights w = Σ⁻¹·occupancy(c). So each program is a small one in e, and its critic is
Q^π for rewards that are lowered by a function of w.
"""

from collections.abc import Callable

import numpy as np
import scipy

from offrl_torch.linear.basis import Basis

Penalty = Callable[[np.ndarray], np.ndarray]  # from w to −e, both in coordinates in which Σ = I


def pessimistic_critic(
    basis: Basis, policy: np.ndarray, direction: np.ndarray, penalty: Penalty, floor: float
) -> np.ndarray:
    """`direction` is the c that the critic minimises. A table's unlogged pairs are held at `floor`."""
    equations = basis.equations(policy)
    lowering = basis.coloured(penalty(basis.whitened(equations.occupancy(direction))))
    return equations.q(basis.rewards - lowering + floor * basis.unlogged)


def lagrangian(beta: float) -> Penalty:
    """PSPI's quadratic program: min β·c·θ + ½·Ê."""
    return lambda weights: beta * weights


def ball(radius: float) -> Penalty:
    """The lower end of the MQL version space: min c·θ while |E[τ·δ]| ≤ radius for all τ of root mean square 1."""
    return lambda weights: radius * weights / max(float(np.linalg.norm(weights)), 1e-300)


def shift_budget(one: np.ndarray, budget: float, epsilon: float) -> Penalty:
    """Zhou's Eq 7: min c·θ while |E[τ·δ]| ≤ ε for all τ with ½·E[(τ − 1)²] ≤ budget. `one` is the constant 1.

    The constraint is |E[e]| + ρ·|e| ≤ ε, with ρ = sqrt(2·budget). Its tightest e is the normal of the set of weights
    within ρ of the segment from −1 to 1, at the point where the ray through w leaves that set.
    """
    radius = (2 * budget) ** 0.5

    def outward(point: np.ndarray) -> np.ndarray:
        return point - one * np.clip(point @ one / max(one @ one, 1e-300), -1, 1)

    def penalty(weights: np.ndarray) -> np.ndarray:
        ray = weights / max(float(np.linalg.norm(weights)), 1e-300)
        if not ray.any():
            return ray
        length = scipy.optimize.brentq(lambda far: np.linalg.norm(outward(far * ray)) - radius, 0, radius + 2)
        normal = outward(length * ray)
        return epsilon * normal / (abs(normal @ one) + radius * np.linalg.norm(normal))

    return penalty
