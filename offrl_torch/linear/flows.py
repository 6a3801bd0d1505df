"""Weight functions from the Bellman flow equation (survey, sections 6.2 and 6.3)."""

from itertools import accumulate

import numpy as np
import scipy

from offrl_torch.linear.basis import Basis
from offrl_torch.linear.lstdq import Solution

MOST_ROUNDS = 5_000
TOLERANCE = 1e-7
RESTARTS = 5


def clipped_occupancies(solution: Solution, cap: float) -> list[np.ndarray]:
    """Dynamic programming for the occupancy that remains when no weight may pass on more than `cap`.

    Each round is the regression w ← Σ⁻¹·(E_d0[φ(s, π)] + E[min(w, cap)·γφ(s′, π)]).
    """
    basis, plan, horizon = solution.basis, solution.plan, solution.horizon
    start = basis.start(plan(0))

    def onward(visits: np.ndarray, step: int) -> np.ndarray:
        return basis.onward(basis.logged(basis.riesz(visits)).clip(-cap, cap), plan(step))

    if horizon:
        return list(accumulate(range(1, horizon), onward, initial=start))
    visits = solution.occupancies[0]
    if np.abs(basis.logged(basis.riesz(visits))).max() <= cap:
        return [visits]
    for _ in range(MOST_ROUNDS):
        before, visits = visits, start + onward(visits, 0)
        if np.abs(visits - before).max() <= TOLERANCE * np.abs(before).max():
            return [visits]
    raise ValueError("the clipped weights diverged, or settle too slowly at this gamma: try form=dual")


def regularised_weights(basis: Basis, alpha: float, horizon: float, floor: float, rounds: int) -> np.ndarray:
    """PRO-RL's w at each transition: the saddle point of E_d0[v]/horizon + E[w·(r + γ·v(s′) − v(s)) − α·(w − 1)²/2].

    The best w ≥ 0 is max(0, 1 + e/α) for the projected advantage e, which leaves a smooth convex function of v. The
    values are the class's functions under the uniform policy, and `floor` in a state without logged actions.
    """
    (here, there, discounts), rounds = basis.transitions(), min(rounds, basis.most_rounds)
    known = 1 - (basis.off_data() > 0.5)
    lost, uniform = ~known.any(1), known / np.maximum(known.sum(1, keepdims=True), 1)
    start, rewards = basis.start(uniform) / horizon, basis.logged(basis.backup(np.where(lost, floor, 0))) / alpha

    def weights(white: np.ndarray) -> np.ndarray:
        values = basis.at(basis.coloured(white), uniform)
        advantages = basis.logged(basis.regress(discounts * values[there] - values[here]))
        return np.maximum(1 + rewards + advantages, 0)

    def dual(white: np.ndarray) -> tuple[float, np.ndarray]:
        """In units of α."""
        found = weights(white)
        projected = basis.logged(basis.regress(found))
        slope = start + basis.onward(projected, uniform) - basis.occupied(projected, uniform)
        return start @ basis.coloured(white) + np.mean(found**2) / 2, basis.whitened(slope)

    options = {"maxiter": rounds, "maxfun": 2 * rounds, "maxcor": 30, "maxls": 60, "ftol": 0, "gtol": 1e-8}
    white = basis.whitened(basis.constant) * horizon * basis.data.rewards.mean() / alpha  # the typical value everywhere
    for _ in range(RESTARTS):  # a line search can stall at a kink, and a fresh memory gets past it
        found = scipy.optimize.minimize(dual, white, jac=True, method="L-BFGS-B", options=options)
        if np.abs(found.jac).max() < 1e-5 or found.nit >= rounds:
            break
        white = found.x
    return weights(found.x)
