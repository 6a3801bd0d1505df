"""Estimators that weigh each step by the product of the ratios so far (survey, section 2).

With one step, the doubly robust one is augmented inverse propensity weighting. A mixture is worth its members' mean.
"""

import math
from dataclasses import replace

import numpy as np

from offrl_torch.evaluation import decisions
from offrl_torch.evaluation.critics import Backups
from offrl_torch.evaluation.decisions import Decisions
from offrl_torch.evaluation.importance import LARGEST_LOG, Episodes, bernstein_lower
from offrl_torch.evaluation.problem import Problem
from offrl_torch.evaluation.scores import FEWEST_EFFECTIVE, Scores, unseen, weight_diagnostics
from offrl_torch.evaluation.tails import Tails
from offrl_torch.linear import Influence
from offrl_torch.policies import TargetPolicy

PROVED = (
    "proved (empirical Bernstein), for independent episodes, right propensities and returns within the possible range"
)


def doubly_robust(
    problem: Problem, members: list[Decisions], backups: list[Backups], rest: Tails, normalised: bool = True
) -> Scores:
    """The mean of v(s0) + Σ γ^t·w_t·δ_t. The critic supplies the tails, and `rest` says how sure they are."""
    episodes, (low, high) = [each.episodes(problem) for each in members], problem.outside_range
    errors, starts = np.array([each.errors(problem) for each in backups]), np.mean([each.starts for each in backups], 0)
    found = _weighted_sums(problem, episodes, errors, starts, rest, False, normalised)
    exits, values = np.array([each.exits(problem) for each in members]), np.array([each.logged for each in backups])
    bounds = [(exits * gap.clip(0)).mean(0) for gap in (values - low, high - values)]
    noise = max(np.var(np.add.reduceat(bound, problem.steps.firsts)) for bound in bounds) * len(starts)
    hidden = found.influence.hidden + noise + _kernel_bias(problem, members[0], episodes[0], backups[0]) ** 2
    found = replace(found, influence=found.influence._replace(hidden=hidden))
    return _with_outside(problem, found.widened(*(float(np.sum(bound)) for bound in bounds)), members, episodes)


def importance_sampling(
    problem: Problem, members: list[Decisions], episodes: list[Episodes], rest: Tails, method: str
) -> Scores:
    """Estimated propensities are normalised to give weights of mean 1, so with those every form is a weighted one."""
    data = problem.data
    rewards = np.tile(data.rewards[problem.steps.rows], (len(episodes), 1))
    rewards[:, problem.cuts] += rest.values
    whole, normalised = method in ("is", "wis"), method.startswith("w") or data.propensities is None
    found = _weighted_sums(problem, episodes, rewards, np.zeros(data.num_episodes), rest, whole, normalised)
    probability, (low, high) = np.mean([each.exits(problem).sum() for each in members]), problem.outside_range
    bound = probability * (high - low if normalised else max(high, 0) - min(low, 0))
    return _with_outside(problem, found.widened(bound, bound), members, episodes)


def textbook_weights(problem: Problem, target: TargetPolicy) -> list[Episodes]:
    return [decisions.weighted(problem, member) for member in decisions.log_ratios(problem, target)]


def _weighted_sums(
    problem: Problem,
    members: list[Episodes],
    values: np.ndarray,
    starts: np.ndarray,
    rest: Tails,
    whole: bool,
    normalised: bool,
) -> Scores:
    data, summed = problem.data, Episodes.whole if whole else Episodes.per_decision
    sums = [summed(episodes, row, normalised) for episodes, row in zip(members, values, strict=True)]
    value = float(np.mean([each.value for each in sums]) + starts.mean())
    terms = np.mean([each.terms for each in sums], 0) + (starts - starts.mean()) / data.num_episodes
    effective = float(np.mean([episodes.effective_size for episodes in members]))
    # Over several steps, the heavy episodes that have not been seen may differ from the others as logged ones do.
    totals, shortfall = problem.steps.total(values[-1]), np.mean([episodes.shortfall for episodes in members])
    hidden = rest.influence.hidden + (problem.steps.longest > 1) * (shortfall * totals.std()) ** 2
    few = effective < min(FEWEST_EFFECTIVE, 0.9 * data.num_episodes) or not data.clusters.any()
    unknown = math.inf if few or not all(each.is_consistent for each in members) else 0.0
    weights = np.mean([episodes.final_weights for episodes in members], 0)
    return Scores(
        float(np.clip(value, *problem.possible)) if normalised else value,
        Influence(terms + rest.influence.terms, float(hidden)),
        rest.below + unknown,
        rest.above + unknown,
        outside=rest.outside,
        resolution=1 / max(effective, 1),
        unseen=unseen(1 / max(effective, 1), totals - totals.mean(), sums[-1].terms, data.rewards),
        weighted=True,
        markov=bool(len(problem.cuts)),
        diagnostics=weight_diagnostics(weights)
        | {"effective_size": effective, "effective_share": effective / len(weights)},
        weights=weights,
    )


def _kernel_bias(problem: Problem, decisions: Decisions, episodes: Episodes, backups: Backups) -> float:
    """A kernel corrects the critic only on average near the policy's action. So two things count as error: the change
    from doubling its variance, and half of what the critic says the exact action adds to that average."""
    if problem.codec.discrete:
        return 0.0
    steps = problem.steps
    masses = steps.discounts * episodes.weights_before / problem.data.num_episodes
    values = np.roll(backups.following, 1) / (problem.settings.gamma or 1)
    values[steps.firsts] = backups.starts
    doubled = (masses * decisions.smoothing[steps.rows]) @ backups.errors(problem)
    return math.hypot(doubled, (masses * decisions.ratios[steps.rows]) @ (values - backups.logged) / 2)


def _with_outside(problem: Problem, found: Scores, members: list[Decisions], episodes: list[Episodes]) -> Scores:
    """Weights have a mean of 1. One that is surely lower shows decisions outside that the propensities missed."""
    steps, (low, high) = problem.steps, problem.outside_range
    missing = np.mean([each.missing for each in episodes], 0)
    bound = float(np.diff(missing, prepend=0) @ problem.settings.gamma ** np.arange(len(missing))) * (high - low)
    visits = [steps.discounts * each.episodes(problem).weights_before for each in members]
    shares = [mass @ each.outside[steps.rows] / mass.sum() for mass, each in zip(visits, members, strict=True)]
    return replace(
        found.widened(bound, bound), outside=round(float(max(np.mean(shares), missing[-1], found.outside)), 6)
    )


def proved(problem: Problem, found: Scores, members: list[Episodes]) -> Scores:
    """Each end weighs the returns' distance from that end of the range, which stays valid without full support."""
    data, steps, settings, (low, high) = problem.data, problem.steps, problem.settings, problem.possible
    if data.propensities is None or data.groups is not None:
        raise ValueError("interval=bernstein needs logged propensities, and episodes without groups")
    weights = np.mean([np.exp(episodes.logs[episodes.lasts].clip(max=LARGEST_LOG)) for episodes in members], 0)
    cap, ends = (high - low) * max(math.sqrt(len(weights)) / 4, 1), []
    for sign, edge in ((1, low), (-1, high)):
        rewards = data.rewards[steps.rows]
        rewards[problem.cuts] += settings.gamma * sign * min(sign * edge, 0 if settings.horizon else math.inf)
        gaps = (sign * (steps.total(rewards) - edge)).clip(0)
        ends.append(edge + sign * bernstein_lower(weights * gaps, cap, (1 - settings.level) / 2))
    return replace(found, bounds=(ends[0], ends[1]), basis=PROVED)
