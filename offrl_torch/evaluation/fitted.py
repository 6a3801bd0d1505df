"""A fitted estimator's answer as a Finding: its sampling error, and what lies outside the data."""

import numpy as np

from offrl_torch.evaluation.case import Case
from offrl_torch.evaluation.findings import APPROXIMATE, Finding
from offrl_torch.evaluation.support import USUALLY_OUTSIDE
from offrl_torch.linear import coverage
from offrl_torch.linear.noise import Influence, influence
from offrl_torch.trainers.estimator import Estimator
from offrl_torch.trainers.target_policy import TargetPolicy

BOOTSTRAPPED = "approximate: a multiplier bootstrap over episodes, if Q^π is in the critic's class"


def find(case: Case, estimator: Estimator) -> Finding:
    critic, basis, solutions = estimator.product(), estimator.basis, estimator.solutions
    spread = Influence.mean([influence(basis, each.start_values, each.stages()) for each in solutions])
    facts = critic.diagnostics | coverage.coefficients(solutions[-1], estimator.per_step)
    facts["effective_size"] = facts["effective_share"] * len(case.data)
    fixed_point = float(np.clip(np.mean([each.value for each in solutions]), *case.possible))
    if estimator.tabular:  # a pair that was never logged may be worth anything
        ends = [fixed_point] * 2
        if facts["uncovered"]:
            ends = [
                float(np.mean([estimator.solution_with(plan, edge).value for plan in estimator.plans]))
                for edge in case.possible
            ]
    else:
        facts["uncovered"] = _outside(case, estimator)
        leaves = 1 - (1 - max(facts["uncovered"] - USUALLY_OUTSIDE, 0)) ** estimator.span
        ends = [fixed_point + leaves * (edge - fixed_point) for edge in case.possible]
        if hasattr(estimator, "visited"):
            facts["imagined"] = float(case.neighbours.outside(*estimator.visited, False).mean())
        facts["last_layer_value"] = fixed_point
    # Where a network's own value differs from its last layer's fixed point, either may be the nearer.
    below, above = max(critic.value - ends[0], 0), max(ends[1] - critic.value, 0)
    weights = estimator.per_step * basis.logged(np.mean([each.weights for each in solutions], 0))
    bounds = None
    if "lower" in facts:
        extra = (0, 0) if estimator.tabular else (below, above)
        bounds = facts["lower"] - extra[0], facts["upper"] + extra[1]
    return Finding(critic.value, spread, below, above, bounds, BOOTSTRAPPED if bounds else APPROXIMATE, facts, weights)


def _outside(case: Case, estimator: Estimator) -> float:
    """The share of the policy's decisions that are outside the data, in the logged states."""
    data, rows = case.data, case.neighbours.rows
    target = TargetPolicy(estimator.policy, data.observations[rows], case.codec, steps=data.row_steps[rows])
    members = np.unique(np.linspace(0, target.members - 1, 4).astype(int))
    return float(
        np.mean([case.neighbours.outside(data.observations[rows], target.table(member), True) for member in members])
    )
