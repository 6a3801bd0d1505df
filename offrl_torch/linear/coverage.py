"""How well the logs cover a policy (survey, sections 3.3, 5.4 and 6.1)."""

import numpy as np
import torch
from scipy import sparse

from offrl_torch.linear.basis import Plan
from offrl_torch.linear.dense import DenseBasis, DenseEquations
from offrl_torch.linear.lstdq import Solution
from offrl_torch.linear.tabular import TabularBasis
from offrl_torch.objectives.weights import effective_share

LARGEST_SVD = 1100


def diagnostics(solutions: list[Solution], plans: list[Plan], per_step: float) -> dict[str, float]:
    """For the mixture of the policies in `plans`. `per_step` turns discounted visits into d_π."""
    basis, first = solutions[0].basis, [next(solution.stages()) for solution in solutions]
    weights = per_step * basis.logged(np.mean([solution.weights for solution in solutions], 0))
    facts = {
        "bellman_error": np.sqrt(np.mean([np.mean(stage.errors**2) for stage in first])),
        "weighted_error": per_step * np.mean([np.mean(stage.weights * stage.errors) for stage in first]),
        "action_distance": np.mean([basis.action_distance(plan(0)) for plan in plans]),
        "mean_weight": weights.mean(),
        "largest_weight": weights.max(),
        "mean_square_weight": np.mean(weights**2),
        "effective_share": effective_share(torch.from_numpy(weights)),
    }
    if isinstance(basis, TabularBasis):
        facts["uncovered"] = np.mean([_uncovered(basis, *pair) for pair in zip(solutions, plans, strict=True)])
    return {name: float(value) for name, value in facts.items()}


def coefficients(solution: Solution, per_step: float) -> dict[str, float]:
    """C^avg of Eq 27, C^sq of Eq 25 and, for an unbounded horizon and at most 1,100 features, σ_min(A).

    For a table the first two are E_μ[w²] and max w. Otherwise Σ_π is the logs' Σ under the effective weights.
    """
    basis, visits = solution.basis, per_step * np.sum(solution.occupancies, 0)
    weights = basis.logged(basis.riesz(visits))
    found, system = {"c_avg": visits @ basis.riesz(visits), "c_sq": weights.max()}, None
    if isinstance(basis, DenseBasis):
        moment = np.asarray(sum(chunk.moment(weights[chunk.rows]) for chunk in basis.chunks())) / len(weights)
        found["c_sq"] = np.linalg.eigvalsh(basis.root.T @ moment @ basis.root)[-1]
    if solution.horizon is None and basis.rank <= LARGEST_SVD:
        if isinstance(solution.equations, DenseEquations) and isinstance(basis, DenseBasis):
            system = basis.sigma - basis.whitener.T @ solution.equations.flow @ basis.whitener
        elif isinstance(basis, TabularBasis):
            seen, (_, actions) = np.flatnonzero(basis.counts), basis.shape
            onward = basis.moves[seen][:, seen // actions] @ sparse.diags_array(solution.plan(0).ravel()[seen])
            system = basis.constant[seen, None] * (np.eye(len(seen)) - onward.toarray())
    if system is not None:
        found["sigma_min"] = np.linalg.svd(system, compute_uv=False)[-1]
    return {name: float(value) for name, value in found.items()}


def _uncovered(basis: TabularBasis, solution: Solution, plan: Plan) -> float:
    """The share of the policy's discounted decisions that were never logged in their state."""
    visits = [basis.table(occupancy).sum(1) for occupancy in solution.occupancies]
    missing = sum(states @ (plan(step) * basis.off_data()).sum(1) for step, states in enumerate(visits))
    return float(missing / np.sum(visits))
