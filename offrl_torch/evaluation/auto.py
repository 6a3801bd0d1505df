"""method=auto: doubly robust scores, with the weights and the critic that the length of the episodes allows."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from offrl_torch.evaluation import assumptions, critics, fitted, marginal, overlap, sequential, tails
from offrl_torch.evaluation.decisions import Decisions
from offrl_torch.evaluation.problem import Problem
from offrl_torch.evaluation.scores import Scores
from offrl_torch.evaluation.tails import Tails
from offrl_torch.linear import Influence
from offrl_torch.nuisances.covariates import MOST_ONE_HOT
from offrl_torch.nuisances.crossfit import CrossFit
from offrl_torch.policies import Target
from offrl_torch.trainers.fqe import FQE
from offrl_torch.trainers.model_estimator import ModelEstimator

Parts = dict[str, Scores]
USABLE, USABLE_SHARE = 30, 0.05  # the effective episodes, and their share, with which cumulative weights serve
AS_PRECISE = 1.25  # times the standard error of the marginal estimate
FLEXIBLE = ("trees", "network")
WORTH_A_NETWORK = 0.8  # the held-out loss of trees or a network, over that of a linear model or splines
NOISELESS = 0.05  # the share of the rewards' variance that their model leaves
NETWORK_ROWS = 2000
QUICK_MODEL = {"members": 3, "model_every": 2}  # the critic gives two of the three answers, so it gets more updates


def scores(problem: Problem, policy: Target, members: list[Decisions]) -> tuple[Scores, Parts]:
    """The answer, and the estimates that it was made from.

    Cumulative weights need no Markov state, but their variance grows with the steps. So beyond a few steps they serve
    only if they are nearly as precise as marginal ones, or show those to be wrong.
    """
    episodes = [each.episodes(problem) for each in members]
    size = np.mean([each.effective_size * (each.missing[-1] < USABLE_SHARE) for each in episodes])
    few_steps = problem.is_short and size >= max(USABLE_SHARE * problem.data.num_episodes, USABLE)
    if few_steps or (problem.is_short and problem.steps.longest == 1):
        backups = critics.stagewise(problem, members)
        found = sequential.doubly_robust(problem, members, backups, tails.of(problem, policy, members))
        return replace(found, notes=assumptions.adjusted_for(problem)), {"wdr": found}

    found, parts, cumulative = _long_run(problem, policy, members, size >= USABLE)
    if cumulative and math.isfinite(cumulative.below):
        clusters, ours, theirs = problem.data.clusters, found.influence, cumulative.influence
        apart = Influence(ours.terms - theirs.terms, theirs.hidden + cumulative.unseen**2)
        gap = abs(cumulative.value - found.value) - max(found.below, found.above)
        gap -= cumulative.below if cumulative.value > found.value else cumulative.above
        refuted = gap > assumptions.SIGNIFICANT * apart.standard_error(clusters)
        vaguer = problem.is_table and cumulative.below + cumulative.above > found.below + found.above
        refuted |= "history_bias" in found.diagnostics and not vaguer  # those bounds already allow for the bias
        precise = theirs.standard_error(clusters) <= AS_PRECISE * ours.standard_error(clusters)
        if refuted or found.objections or (precise and not problem.is_table):
            found = cumulative
    return replace(found, notes=(*found.notes, *assumptions.adjusted_for(problem))), parts


def has_linear_critic(problem: Problem, members: list[Decisions]) -> bool:
    """Whether `marginal` can answer."""
    beyond_the_logs = problem.settings.horizon and len(problem.nuisances.steps.cuts)
    wide = problem.codec.image or problem.codec.states > MOST_ONE_HOT
    return not (problem.class_given or len(members) > 1 or beyond_the_logs or wide or problem.whole.terminations.all())


def _long_run(
    problem: Problem, policy: Target, members: list[Decisions], cumulative: bool
) -> tuple[Scores, Parts, Scores | None]:
    """The estimate that assumes a Markov state, all estimates, and if wanted the one with cumulative weights."""
    linear = has_linear_critic(problem, members)
    if linear and not problem.is_table and not _needs_a_network(problem):
        return _linear(problem, policy, members[0], cumulative)
    quick: dict[str, Any] = {
        name: value for name, value in QUICK_MODEL.items() if name not in problem.estimator_settings
    }
    estimator = problem.fit(FQE if problem.codec.image else ModelEstimator, policy, **quick)  # none predicts pixels
    if linear and assumptions.step_predicts(problem, estimator):
        return _linear(problem, policy, members[0], cumulative)
    found = fitted.scores(problem, estimator, members, widen=False)
    parts = {"lstdq": found}
    if not estimator.closed_form:  # three answers that err in different ways: their spread counts as error
        facts = found.diagnostics
        values = {"fqe": facts["network_value"], "lstdq": facts["last_layer_value"]}
        values |= {} if problem.codec.image else {"model": found.value}
        parts = {name: replace(found, value=float(np.clip(value, *problem.possible))) for name, value in values.items()}
        found = sorted(parts.values(), key=lambda part: part.value)[(len(parts) - 1) // 2]
        spread = (
            np.mean([(part.value - found.value) ** 2 for part in parts.values()]) + facts.get("disagreement", 0) ** 2
        )
        found = replace(found, influence=Influence(found.influence.terms, found.influence.hidden + float(spread)))
    if cumulative:
        weights, rest = [each.episodes(problem) for each in members], tails.of(problem, policy, members, estimator)
        parts["wpdis"] = sequential.importance_sampling(problem, members, weights, rest, "wpdis")
    return assumptions.checked(problem, found, estimator, members), parts, parts.get("wpdis")


def _linear(
    problem: Problem, policy: Target, decisions: Decisions, cumulative: bool
) -> tuple[Scores, Parts, Scores | None]:
    fit, left = marginal.fit(problem, policy, decisions), overlap.exits(problem, policy, [decisions])
    bound, shares = overlap.outside_bounds(problem, left.probability), np.zeros(len(problem.data))
    parts = {"marginal": replace(marginal.scores(problem, fit).widened(*bound), outside=left.share)}
    if cumulative:
        rest = Tails.like(problem, parts["marginal"], np.zeros((1, 0)))
        parts["wdr"] = sequential.doubly_robust(problem, [decisions], [fit.backups], rest)
    shares[problem.steps.rows] = fit.shares(problem)
    found = assumptions.allowing_for_the_past(problem, parts["marginal"], shares, decisions.innovations)
    return found, parts, parts.get("wdr")


def _needs_a_network(problem: Problem) -> bool:
    """Whether held-out loss finds the returns or the dynamics far from linear, or no noise in the rewards to memorise.

    A deadline needs the clock of the linear critic.
    """
    nuisances = problem.nuisances
    if len(problem.data) < NETWORK_ROWS or (nuisances.deadline and not problem.settings.horizon):
        return False
    modelled = not problem.codec.states and len(problem.codec.mean) <= overlap.MOST_COLUMNS

    def bent(fit: CrossFit) -> bool:
        return fit.loss < WORTH_A_NETWORK * fit.loss_without(FLEXIBLE)

    if modelled and (bent(nuisances.dynamics.change) or bent(nuisances.dynamics.ending)):
        return True
    return nuisances.rewards.loss < NOISELESS or bent(nuisances.returns)
