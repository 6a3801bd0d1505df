"""A fitted estimator's answer as a Finding: its sampling error, and what lies outside the data."""

import math
from dataclasses import replace

import numpy as np

from offrl_torch.evaluation.case import Case
from offrl_torch.evaluation.findings import FEWEST_EFFECTIVE, Finding
from offrl_torch.evaluation.support import USUALLY_OUTSIDE
from offrl_torch.linear import coverage
from offrl_torch.linear.noise import Influence, influence
from offrl_torch.trainers.estimator import Estimator
from offrl_torch.trainers.target_policy import TargetPolicy

BOOTSTRAPPED = "approximate: a multiplier bootstrap over episodes"
REALISED = "The policy's Q-function is linear in the features."
MEMBERS_TESTED, CUTS_TESTED = 4, 512
EXCESS = 4.0  # of the value, for each share of decisions outside: a step outside also spoils those after it


def find(case: Case, estimator: Estimator, widen: bool = True) -> Finding:
    """`widen` takes in the network's own value and its last layer's fixed point, as either may be the nearer."""
    critic, basis, solutions = estimator.product(), estimator.basis, estimator.solutions
    spread = Influence.mean([influence(basis, each.start_values, each.stages()) for each in solutions])
    below, above, uncovered = reach(case, estimator)
    facts = critic.diagnostics | coverage.coefficients(solutions[-1], estimator.per_step)
    facts |= {"uncovered": uncovered, "effective_size": facts["effective_share"] * len(case.data)}
    fixed_point = _fixed_point(case, estimator)
    if not estimator.exact:
        facts["last_layer_value"] = fixed_point
    weights = estimator.per_step * basis.logged(np.mean([each.weights for each in solutions], 0))
    notes = (REALISED,) if estimator.features else ()
    finding = Finding(critic.value, spread, below, above, diagnostics=facts, weights=weights, notes=notes)
    if "lower" in facts:  # for a table, these bounds already allow for the pairs that it lacks
        below, above = (0 if estimator.tabular and math.isfinite(each) else each for each in (below, above))
        return replace(finding, bounds=(facts["lower"] - below, facts["upper"] + above), basis=BOOTSTRAPPED)
    others = np.clip([critic.value, fixed_point, facts.get("network_value", fixed_point)], *case.possible)
    gaps = widen * (others - critic.value)
    return replace(finding, below=below - gaps.min(), above=above + gaps.max())


def reach(case: Case, estimator: Estimator) -> tuple[float, float, float]:
    """How much less and more the policy may be worth for what lies outside the data, and the share that does."""
    facts, value = estimator.product().diagnostics, _fixed_point(case, estimator)
    uncovered = facts["uncovered"] if estimator.tabular else _outside(case, estimator)
    few = facts["effective_share"] * len(case.data) < min(FEWEST_EFFECTIVE, len(case.data) / 2)
    if few or not case.data.clusters.any():
        return math.inf, math.inf, uncovered
    share = 0.0 if estimator.tabular else min(EXCESS * max(uncovered - USUALLY_OUTSIDE, 0), 1)
    found = []
    for sign, edge in zip((-1, 1), case.possible, strict=True):
        end = value
        if (uncovered or not estimator.tabular) and estimator.basis.unlogged.any():
            end = float(np.mean([estimator.solution_with(plan, edge).value for plan in estimator.plans]))
        found.append(max(sign * (end - value), sign * share * (edge - value), 0))
    senseless = estimator.trapped * float(np.ptp(case.possible)) + abs(facts.get("out_of_range", 0))
    return found[0] + senseless, found[1] + senseless, uncovered


def _fixed_point(case: Case, estimator: Estimator) -> float:
    return float(np.clip(np.mean([each.value for each in estimator.solutions]), *case.possible))


def _outside(case: Case, estimator: Estimator) -> float:
    """The share of the policy's decisions outside the data: in a model's rollouts, or else at logged states.

    Those at which episodes were cut stand for all that would have followed.
    """
    data, neighbours = case.data, case.neighbours

    def share(observations: np.ndarray, rows: np.ndarray, later: int) -> float:
        target = TargetPolicy(estimator.policy, observations[rows], case.codec, steps=data.row_steps[rows] + later)
        members = np.unique(np.linspace(0, target.members - 1, MEMBERS_TESTED).astype(int))
        return float(np.mean([neighbours.outside(observations[rows], target.table(at), rows) for at in members]))

    cuts = case.steps.rows[case.cuts[:: 1 + len(case.cuts) // CUTS_TESTED]]
    beyond = share(data.next_observations, cuts, 1) if len(cuts) else 0.0
    if visited := getattr(estimator, "visited", None):  # a model cannot leave the range of the logged states
        return max(float(neighbours.outside(*visited).mean()), case.tail_share * beyond)
    return (1 - case.tail_share) * share(data.observations, neighbours.rows, 0) + case.tail_share * beyond
