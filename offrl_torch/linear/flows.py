"""Weight functions from the Bellman flow equation (survey, sections 6.2 and 6.3)."""

import numpy as np
from scipy import optimize

from offrl_torch.linear.basis import Basis, Plan

MOST_ROUNDS = 20_000
TOLERANCE = 1e-9


def clipped_occupancies(basis: Basis, plan: Plan, horizon: int | None, cap: float) -> list[np.ndarray]:
    """Dynamic programming for the occupancy that remains when no weight may pass on more than `cap`.

    Each round is the regression w ← Σ⁻¹·(E_d0[φ(s, π)] + E[min(w, cap)·γφ(s′, π)]).
    """
    start = basis.start(plan(0))

    def onward(visits: np.ndarray, step: int) -> np.ndarray:
        return basis.onward(basis.logged(basis.riesz(visits)).clip(-cap, cap), plan(step))

    occupancies = [start]
    for step in range(1, horizon or 0):
        occupancies.append(onward(occupancies[-1], step))
    for _ in range(0 if horizon else MOST_ROUNDS):
        before, occupancies = occupancies[0], [start + onward(occupancies[0], 0)]
        if np.abs(occupancies[0] - before).max() <= TOLERANCE * np.abs(before).max():
            break
    return occupancies


def regularised_weights(basis: Basis, alpha: float, span: float, floor: float, rounds: int) -> np.ndarray:
    """PRO-RL's w at each transition: the saddle point of E_d0[v]/span + E[w·(r + γ·v(s′) − v(s)) − α·(w − 1)²/2].

    The best w ≥ 0 is max(0, 1 + e/α) for the projected advantage e, which leaves a smooth convex function of v. The
    values are the class's functions under the uniform policy, and `floor` in a state without logged actions.
    """
    known = 1 - (basis.off_data() > 0.5)
    lost, uniform = ~known.any(1), known / np.maximum(known.sum(1, keepdims=True), 1)
    start, rewards = basis.start(uniform) / span, basis.logged(basis.backup(np.where(lost, floor, 0))) / alpha

    def weights(white: np.ndarray) -> np.ndarray:
        values = basis.at(basis.coloured(white), uniform)
        advantages = basis.logged(basis.regress(basis.discounts * values[basis.there] - values[basis.here]))
        return np.maximum(1 + rewards + advantages, 0)

    def dual(white: np.ndarray) -> tuple[float, np.ndarray]:
        """In units of α."""
        found = weights(white)
        projected = basis.logged(basis.regress(found))
        slope = start + basis.onward(projected, uniform) - basis.occupied(projected, uniform)
        return start @ basis.coloured(white) + np.mean(found**2) / 2, basis.whitened(slope)

    options = {"maxiter": rounds, "maxfun": 2 * rounds, "maxcor": 30, "ftol": 0, "gtol": 1e-8}
    return weights(optimize.minimize(dual, np.zeros(basis.size), jac=True, method="L-BFGS-B", options=options).x)
