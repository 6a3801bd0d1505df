"""A fitted estimator's answer as Scores: its sampling error, and bounds on what lies outside the logs."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from offrl_torch.evaluation import overlap
from offrl_torch.evaluation.decisions import Decisions
from offrl_torch.evaluation.problem import Problem
from offrl_torch.evaluation.scores import FEWEST_EFFECTIVE, Scores, typical_weight
from offrl_torch.linear import Influence, coverage, influence
from offrl_torch.nets.features import MOST_FEATURES
from offrl_torch.nuisances import covariates, ridge
from offrl_torch.nuisances.learners import NONLINEAR
from offrl_torch.solvers.evaluation import PolicyEvaluation

BOOTSTRAPPED = "approximate: a multiplier bootstrap over episodes"
REALISED = "The policy's Q-function is linear in the features."
ROWS_A_FEATURE = 10
NEARLY = 0.9  # of a linear model's held-out loss, which a flexible one must get below


def scores(problem: Problem, estimator: PolicyEvaluation, members: list[Decisions], widen: bool = True) -> Scores:
    """`widen` takes in the network's own value and its last layer's fixed point, as either may be the nearer."""
    critic, basis, solutions = estimator.output(), estimator.basis, estimator.solutions
    spread = Influence.mean([influence(basis, each.start_values, each.stages()) for each in solutions])
    below, above, outside = unknown(problem, estimator, members)
    facts = critic.diagnostics | coverage.coefficients(solutions[-1], estimator.per_step)
    facts["effective_size"], fixed_point = (
        facts["effective_share"] * len(problem.data),
        _fixed_point(problem, estimator),
    )
    if not estimator.closed_form:
        facts["last_layer_value"] = fixed_point
    visits = basis.logged(np.mean([each.weights for each in solutions], 0))
    if not estimator.closed_form and len(visits) == len(problem.data) and problem.whole.terminations.all():
        spread = _at_least_held_out(problem, spread, visits)
    found = Scores(
        critic.value,
        spread,
        outside=outside,
        resolution=typical_weight(visits) / len(visits),
        markov=True,
        diagnostics=facts,
        weights=estimator.per_step * visits,
        notes=(REALISED,) if estimator.features else (),
    )
    if "lower" in facts:  # for a table, these bounds already allow for the pairs that it lacks
        allowed = estimator.tabular and problem.settings.reward_range == (None, None)
        below, above = (0 if allowed and math.isfinite(each) else each for each in (below, above))
        return replace(found, bounds=(facts["lower"], facts["upper"]), basis=BOOTSTRAPPED).widened(below, above)
    others = np.clip([critic.value, fixed_point, facts.get("network_value", fixed_point)], *problem.possible)
    gaps = widen * (others - critic.value)
    return found.widened(below - gaps.min(), above + gaps.max())


def _at_least_held_out(problem: Problem, spread: Influence, weights: np.ndarray) -> Influence:
    """A network memorises noise, so for one step the variance is at least that of the out-of-fold residuals."""
    nuisances, rows = problem.nuisances, problem.places
    inputs = nuisances.with_history(rows).taking(nuisances.actions[rows])
    errors = problem.data.rewards - nuisances.last_rewards.predict(inputs, nuisances.folds.at(rows))[:, 0]
    lacking = np.mean((weights * errors) ** 2) / len(rows) - spread.standard_error(problem.data.clusters) ** 2
    return spread._replace(hidden=spread.hidden + max(float(lacking), 0))


def simplest_class(problem: Problem) -> dict[str, Any]:
    """For one step, linear features in place of a network, where held-out loss finds little more in the rewards."""
    codec, nuisances = problem.codec, problem.nuisances
    networks = problem.class_given or problem.estimator_settings.keys() & {"hidden", "steps"}
    if networks or codec.states or codec.image or not problem.whole.terminations.all():
        return {}
    fit, inputs = nuisances.last_rewards, nuisances.states.taking(nuisances.actions)
    if fit.loss < NEARLY * fit.loss_without(NONLINEAR):
        return {}
    count = (
        min(len(problem.data) // ROWS_A_FEATURE, MOST_FEATURES)
        // (1 + codec.action_size)
        * (fit.name not in ("constant", "table"))
    )
    main = np.argsort(-ridge.relevance(inputs, problem.whole.rewards[:, None]))[:count]
    return {
        "features": lambda rows: np.column_stack(
            [np.ones(len(rows)), covariates.of_states(codec, rows).covariates[:, main]]
        )
    }


def unknown(
    problem: Problem, estimator: PolicyEvaluation, members: list[Decisions] | None
) -> tuple[float, float, float]:
    """How much less and more the policy may be worth for what lies outside the logs, and the share that does.

    Without `members` the policy is the logging one, which can leave the logs only after a cut.
    """
    facts, value, bound = estimator.output().diagnostics, _fixed_point(problem, estimator), (0.0, 0.0)
    if estimator.tabular:
        outside = facts["uncovered"]
    else:
        left = overlap.exits(problem, estimator.policy, members) if members else (overlap.after_cuts(problem),) * 2
        outside, bound = left[0], overlap.outside_bounds(problem, left[1])
    rows = len(estimator.data)
    if facts["effective_share"] * rows < min(FEWEST_EFFECTIVE, rows / 2) or not estimator.data.clusters.any():
        return math.inf, math.inf, outside
    found = []
    for sign, edge, least in zip((-1, 1), problem.possible, bound, strict=True):
        end = value
        if outside and estimator.basis.unlogged.any():
            end = float(np.mean([estimator.solution_with(plan, edge).value for plan in estimator.plans]))
        found.append(max(sign * (end - value), least))
    senseless = estimator.trapped * float(np.ptp(problem.possible)) + abs(facts.get("out_of_range", 0))
    return found[0] + senseless, found[1] + senseless, outside


def shares(problem: Problem, estimator: PolicyEvaluation) -> np.ndarray:
    """Each judged row's weight times its Bellman error, over the number of rows. Those of its copies are added."""
    each = [sum(stage.weights * stage.errors for stage in solution.stages()) for solution in estimator.solutions]
    return np.mean(each, 0).reshape(-1, len(problem.data)).mean(0) / len(problem.data)


def _fixed_point(problem: Problem, estimator: PolicyEvaluation) -> float:
    return float(np.clip(np.mean([each.value for each in estimator.solutions]), *problem.possible))
