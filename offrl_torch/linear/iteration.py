"""FQE's own iteration in a linear class, which can diverge where its fixed point is fine (survey, Proposition 1)."""

import numpy as np

from offrl_torch.linear.basis import Equations
from offrl_torch.linear.dense import DenseEquations
from offrl_torch.linear.lstdq import Solution

SETTLED, EXPLODED = 1e-12, 1e6  # changes in a round, relative to the values' scale and to the first change


def fitted_evaluation(solution: Solution, initial: float, rounds: int, scale: float) -> list[np.ndarray]:
    """θ ← ρ + M·θ, without clipping, which would turn divergence into a wrong number.

    In a table, or with a horizon, it always reaches the solution's own critics.
    """
    if solution.horizon or not isinstance(equations := solution.equations, DenseEquations):
        return solution.qs
    basis = equations.basis
    rewards, theta = basis.whitener @ solution.rewards(0), basis.whitener @ np.full(basis.size, initial)
    changes: list[float] = []
    for _ in range(rounds):
        before, theta = theta, rewards + equations.flow @ theta
        changes.append(float(np.linalg.norm(theta - before)))
        if not SETTLED * scale < changes[-1] <= EXPLODED * changes[0]:
            break
    if changes[-1] > SETTLED * scale:
        require_stable("FQE", equations)
    return [basis.root @ theta]


def require_stable(name: str, equations: Equations) -> None:
    if isinstance(equations, DenseEquations) and (growth := np.abs(np.linalg.eigvals(equations.flow)).max()) >= 1:
        raise ValueError(
            f"{name} diverged: with these features each round multiplies its error by {growth:.4g}. "
            "Try brm or lstdq, which solve for the fixed point, or other features"
        )
