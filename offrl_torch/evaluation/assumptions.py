"""Tests of the assumptions that logs can test, and what an estimate says of those that they cannot."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from offrl_torch.evaluation import fitted
from offrl_torch.evaluation.decisions import Decisions
from offrl_torch.evaluation.intervals import HEAVY, MUCH, Interval, Intervals
from offrl_torch.evaluation.problem import Problem
from offrl_torch.evaluation.scores import Scores
from offrl_torch.solvers.evaluation import PolicyEvaluation

UNCONFOUNDED = "Nothing unlogged drove the logged decisions: whatever the decision maker saw is in the observations."
STABLE = "The world will behave as it did in the logs."
MARKOV = "An observation holds all that matters for what follows it."
UNFITTED = "The policy was not fitted to these episodes. Only one that was trained here carries a record of that."
SELF_GRADED = (
    "The policy was trained on these episodes, or may have been, so it looks better than it is and gets no verdict. "
    "Evaluate it on other episodes, or train it with some held out."
)
DEADLINE = "Rewards or ends depend on the step, which the state does not show: pass horizon=, or add it to the state."
LARGEST_TILT = 20.0
LAGS = (1, 2, 5, 17, 1 << 30)  # the edges of the windows of earlier steps that are tested
SIGNIFICANT, DRIFTING, TILTED = 3.0, 2.58, 2.0  # standard errors
LATEST = 1 / 3  # of the episodes


def significance(shares: np.ndarray, clusters: np.ndarray) -> tuple[float, float]:
    """A sum over rows, and its standard error over clusters."""
    sums = np.bincount(clusters, shares)
    return float(sums.sum()), float(np.sqrt(sums @ sums))


def allowing_for_the_past(problem: Problem, found: Scores, shares: np.ndarray, innovations: np.ndarray) -> Scores:
    """If the state is Markov, earlier actions do not predict a residual. Where they do, the estimate is biased.

    To first order that bias is Σ_t w_t·δ_t·Σ_{k<t} (ρ_k − 1), and the interval is widened by it.
    """
    data, rows = problem.data, np.arange(len(problem.data))
    sums, clusters = np.append(0, np.cumsum(innovations)), data.clusters[data.row_episodes]
    before = [sums[rows - np.minimum(lag - 1, data.row_steps)] for lag in LAGS]
    tests = [significance(shares * (nearer - further), clusters) for nearer, further in pairwise(before)]
    rounding = 1e-6 * problem.size
    if not (failed := [at for at, (bias, error) in enumerate(tests) if abs(bias) > SIGNIFICANT * error + rounding]):
        return found
    bias, error = significance(shares * (before[0] - before[failed[-1] + 1]), clusters)
    further = significance(shares * (before[0] - before[-1]), clusters)
    bias, error = further if abs(further[0]) > max(abs(bias), 2 * further[1]) else (bias, error)
    note = (
        "Earlier actions predict the residuals, so an observation does not hold all that matters. The interval is "
        f"widened for a bias of about {-bias:+.3g}."
    )
    found = found.widened(max(2 * error - 2 * bias, 0), max(2 * bias + 2 * error, 0))
    return replace(found, notes=(*found.notes, note), diagnostics=found.diagnostics | {"history_bias": -bias})


def step_predicts(problem: Problem, estimator: PolicyEvaluation) -> bool:
    """Whether Bellman errors depend on the step, as they do under a deadline that the state does not show.

    A network's own error may drift along an episode, so it is tested only where the logs show a deadline.
    """
    data, steps = problem.data, problem.data.row_steps
    if estimator.horizon or not (estimator.tabular or problem.nuisances.deadline):
        return False
    errors, clusters = next(estimator.solutions[-1].stages()).errors, data.clusters[data.row_episodes]
    clocks = steps / steps.max().clip(1), steps == steps.max()
    tests = (significance(errors * (clock - clock.mean()) / len(data), clusters) for clock in clocks)
    return any(abs(total) > (SIGNIFICANT + 1) * error + 1e-6 * problem.size for total, error in tests)


def checked(problem: Problem, found: Scores, estimator: PolicyEvaluation, members: list[Decisions]) -> Scores:
    """A fitted estimator's scores, after the tests of what it assumes."""
    found, shares = _tilted(problem, found, fitted.shares(problem, estimator))
    if not problem.codec.discrete and not estimator.closed_form:
        found = _beside_a_kernel(problem, found, shares, members)
    found = allowing_for_the_past(problem, found, shares, np.mean([each.innovations for each in members], 0))
    return replace(found, objections=(DEADLINE,) * step_predicts(problem, estimator))


def _beside_a_kernel(problem: Problem, found: Scores, shares: np.ndarray, members: list[Decisions]) -> Scores:
    """A network's weights are smooth in a continuous action. What a kernel about the policy's action finds in the
    residuals, or failing that its standard error, counts as error.

    Those weights already favour the policy's actions, so the kernel's are normalised to keep their total.
    """
    assert found.weights is not None
    tilts = np.mean([each.ratios for each in members], 0).clip(max=LARGEST_TILT)
    tilts = tilts / np.average(tilts, weights=np.abs(found.weights).reshape(-1, len(tilts)).sum(0) + 1e-300)
    change, error = significance(shares * (tilts - 1), problem.data.clusters[problem.data.row_episodes])
    return replace(found, influence=found.influence._replace(hidden=found.influence.hidden + max(change**2, error**2)))


def _tilted(problem: Problem, found: Scores, shares: np.ndarray) -> tuple[Scores, np.ndarray]:
    """A closed form weighs a pair by how often it was logged. Where the propensity also depends on something else,
    such as time or the past, each row's weight is multiplied by μ(a | s) over its own propensity."""
    nuisances, data, rows = problem.nuisances, problem.data, problem.places
    if not problem.codec.discrete or (data.propensities is None and nuisances.logging[0] is nuisances.markov_logging):
        return found, shares
    taken = nuisances.actions[rows]
    inverse = 1 / (nuisances.propensities[0][rows] * taken).sum(1)
    if problem.is_table:
        pairs = nuisances.states.at(rows).taking(taken).cells
        tilts = inverse * np.bincount(pairs)[pairs] / np.bincount(pairs, inverse)[pairs]
    else:
        tilts = (inverse * (nuisances.probs(nuisances.markov_logging, nuisances.states)[rows] * taken).sum(1)).clip(
            max=LARGEST_TILT
        )
    changes = np.add.reduceat(shares * (tilts - 1), data.episode_starts)
    change, error = significance(changes, data.clusters)
    if not problem.is_table and abs(change) < TILTED * error:  # a fitted μ(a | s) would only add its own noise
        return found, shares
    spread = found.influence._replace(terms=found.influence.terms + changes - changes.mean())
    bounds = found.bounds and (found.bounds[0] + min(change, 0), found.bounds[1] + max(change, 0))
    return replace(found, value=found.value + change, influence=spread, bounds=bounds), shares * tilts


def objections(problem: Problem, intervals: Intervals, found: Scores, other: Scores) -> Iterator[str]:
    """Reasons to withhold a verdict on the first against the second."""
    yield from dict.fromkeys((*found.objections, *other.objections))
    if (index := max(index for index, _ in intervals.tails)) >= 1:
        yield f"The rewards have so heavy a tail (Pareto index at least {index:.2g}) that no mean of them is reliable."
    data, difference = problem.data, found.value - other.value
    if data.timestamps is not None:
        times = data.timestamps[data.episode_starts]
        if (latest := times > np.quantile(times, 1 - LATEST)).any():
            terms = (found.influence.terms - other.influence.terms) * (latest / latest.mean() - 1)
            change, error = significance(terms, data.clusters)
            if abs(change) > DRIFTING * error and (difference + change) * difference <= 0:
                yield (
                    f"The difference drifts over time: it is {difference:+.3g} over all episodes, and "
                    f"{difference + change:+.3g} over the latest third. Evaluate the policy on recent episodes."
                )


def unseen_loss(found: Scores, difference: Interval, level: float) -> tuple[float, float]:
    """The rate per episode at which an event may well be absent from the logs, and the loss that then matters."""
    probability = min(-math.log(1 - level) * found.resolution, 1.0)
    return probability, difference.lower / max(probability, 1e-300)


def stated(problem: Problem, intervals: Intervals, found: Scores) -> Iterator[str]:
    """What an estimate rests on, and what was adjusted for."""
    data, unstated, is_open = problem.whole, intervals.unstated, intervals.open_ends(found)
    yield from (UNCONFOUNDED, STABLE, *[MARKOV] * found.markov)
    if is_open.any():
        cause = "The logged returns are all equal, or too few"
        cause = f"{found.outside:.1%} of the policy lies outside the logs" if found.outside > MUCH else cause
        ends = "ends are" if is_open.all() else "lower end is" if is_open[0] else "upper end is"
        yield f"{cause}, so the interval's {ends} open. State reward_range to bound what was not seen."
    elif unstated.any() and (found.outside or math.isinf(found.below)):
        yield "What the logs do not show is taken to lie within their range of returns: reward_range would replace it."
    if data.propensities is None and found.weighted:
        yield "The logs have no propensities, so they were estimated, cross-fitted."
    if (index := max(index for index, _ in intervals.tails)) > HEAVY:
        yield f"The rewards have a heavy tail (Pareto index at least {index:.2g}), and the interval is widened for it."
    yield from found.notes


def adjusted_for(problem: Problem) -> tuple[str, ...]:
    data = problem.whole
    known = {
        "time": data.timestamps,
        "the ids that episodes share": data.groups if data.strata is None else data.strata,
    }
    names = [name for name, column in known.items() if column is not None]
    return (f"The estimate is adjusted for {' and '.join(names)}.",) if names and problem.nuisances.context.size else ()
