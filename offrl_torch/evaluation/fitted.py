"""A fitted estimator's answer as a Finding: its sampling error, and what lies outside the data."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from offrl_torch.evaluation.case import Case
from offrl_torch.evaluation.findings import FEWEST_EFFECTIVE, Finding
from offrl_torch.evaluation.support import USUALLY_OUTSIDE
from offrl_torch.linear import coverage
from offrl_torch.linear.noise import Influence, influence
from offrl_torch.trainers.estimator import Estimator
from offrl_torch.trainers.target_policy import TargetPolicy

BOOTSTRAPPED = "approximate: a multiplier bootstrap over episodes"
REALISED = "The interval assumes that the policy's Q-function is linear in the features."
MEMBERS_TESTED = 4
EXCESS = 4.0  # of the value, for each share of decisions outside: a step outside also spoils those after it


def find(case: Case, estimator: Estimator, widen: bool = True) -> Finding:
    critic, basis, solutions = estimator.product(), estimator.basis, estimator.solutions
    spread = Influence.mean([influence(basis, each.start_values, each.stages()) for each in solutions])
    facts = critic.diagnostics | coverage.coefficients(solutions[-1], estimator.per_step)
    facts["effective_size"] = facts["effective_share"] * len(case.data)
    fixed_point = float(np.clip(np.mean([each.value for each in solutions]), *case.possible))
    if not estimator.exact:
        facts["last_layer_value"] = fixed_point
    if not estimator.tabular:
        facts["uncovered"] = _outside(case, estimator)
    below, above = _allowances(case, estimator, fixed_point, facts)
    weights = estimator.per_step * basis.logged(np.mean([each.weights for each in solutions], 0))
    notes = (REALISED,) if estimator.features else ()
    finding = Finding(critic.value, spread, below, above, diagnostics=facts, weights=weights, notes=notes)
    if "lower" in facts:  # for a table, these bounds already allow for the pairs that it lacks
        below, above = (0 if estimator.tabular and math.isfinite(reach) else reach for reach in (below, above))
        return replace(finding, bounds=(facts["lower"] - below, facts["upper"] + above), basis=BOOTSTRAPPED)
    if not widen:
        return finding
    # A network's own value, or one with clipped weights, differs from the fixed point. Either may be the nearer.
    gap = fixed_point - critic.value
    return replace(finding, below=below + max(-gap, 0), above=above + max(gap, 0))


def _allowances(case: Case, estimator: Estimator, value: float, facts: dict[str, float]) -> tuple[float, float]:
    """How much less and more the policy is worth, if whatever lies outside the data is worth the least or the most."""
    if facts["effective_size"] < min(FEWEST_EFFECTIVE, len(case.data) / 2) or len(case.data) == 1:
        return math.inf, math.inf
    if not facts["uncovered"] and not estimator.trapped:
        return 0.0, 0.0
    ends: list[Any]
    if estimator.tabular:
        ends = [
            np.mean([estimator.solution_with(plan, edge).value for plan in estimator.plans]) for edge in case.possible
        ]
    else:
        share = min(EXCESS * max(facts["uncovered"] - USUALLY_OUTSIDE, 0), 1)
        ends = [value + share * (edge - value) for edge in case.possible]
    loops = estimator.trapped * float(np.ptp(case.possible))
    return max(value - float(ends[0]), 0) + loops, max(float(ends[1]) - value, 0) + loops


def _outside(case: Case, estimator: Estimator) -> float:
    """The share of the policy's decisions that are outside the data: in a model's rollouts, or at logged states."""
    data, rows = case.data, case.neighbours.rows
    if visited := getattr(estimator, "visited", None):
        return float(case.neighbours.outside(visited[0], visited[1], logged=False).mean())
    target = TargetPolicy(estimator.policy, data.observations[rows], case.codec, steps=data.row_steps[rows])
    members = np.unique(np.linspace(0, target.members - 1, MEMBERS_TESTED).astype(int))
    return float(np.mean([case.neighbours.outside(data.observations[rows], target.table(at), True) for at in members]))
