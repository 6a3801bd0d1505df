"""The importance-sampling estimators, as Findings. A mixture is worth the mean of its members."""

import math
from dataclasses import replace

import numpy as np

from offrl_torch.evaluation import propensities, tails
from offrl_torch.evaluation.case import Candidate, Case
from offrl_torch.evaluation.findings import FEWEST_EFFECTIVE, Finding
from offrl_torch.evaluation.importance import LARGEST_LOG, Episodes, bernstein_lower
from offrl_torch.linear.noise import Influence
from offrl_torch.trainers import target_policy
from offrl_torch.trainers.estimator import Estimator
from offrl_torch.trainers.fqe import FQE

METHODS = ("is", "wis", "pdis", "wpdis", "dr", "wdr")
PROVED = (
    "proved (empirical Bernstein), for independent episodes, right propensities and returns within the possible range"
)


def weighted_episodes(case: Case, policy: Candidate) -> list[Episodes]:
    data, question = case.data, case.question
    target_policy.require_allowed(policy, data, case.codec)
    logs = propensities.log_likelihoods(policy, data, case.codec, question.bandwidth) - case.log_propensities
    return [Episodes(data, member, question.gamma, question.horizon) for member in logs]


def find(case: Case, policy: Candidate, method: str, critic: Estimator | None = None) -> Finding:
    """`critic` is one that is fitted already, for the tails of episodes that were cut."""
    data, members, weighted = case.data, weighted_episodes(case, policy), method.startswith("w")
    values, starts = (
        np.tile(data.rewards[case.steps.rows], (len(members), 1)),
        np.zeros((len(members), data.num_episodes)),
    )
    rest = tails.tails(case, policy, critic)
    if method.endswith("dr"):  # its own critics supply the tails, and are no surer of them
        _subtract_critic(case, policy, values, starts)
    else:
        values[:, case.cuts] += rest.values
    summed = Episodes.whole if method in ("is", "wis") else Episodes.per_decision
    sums = [summed(episodes, row, weighted) for episodes, row in zip(members, values, strict=True)]
    value = float(np.mean([each.value for each in sums]) + starts.mean())
    terms = np.mean([each.terms for each in sums], 0) + (starts.mean(0) - starts.mean()) / data.num_episodes

    unsupported = propensities.unsupported(policy, data, case.codec)
    gaps = [each.reached(chances) for each, chances in zip(members, unsupported, strict=True)]
    missing = np.maximum(np.mean([each.missing for each in sums], 0), np.mean(gaps, 0))
    lost = float(np.diff(missing, prepend=0) @ case.question.gamma ** np.arange(len(missing)))
    effective, (low, high) = float(np.mean([episodes.effective_size for episodes in members])), case.possible
    few = effective < min(FEWEST_EFFECTIVE, 0.9 * data.num_episodes) or not data.clusters.any()
    reach = math.inf if few or not all(each.is_consistent for each in members) else lost * (max(high, 0) - min(low, 0))
    # One more episode of typical weight, with the rarest of the logged returns, could yet turn up. And the heavy
    # episodes that have not been seen may differ from the others as much as logged returns do.
    returns, shortfall = case.steps.total(values[-1]), np.mean([episodes.shortfall for episodes in members])
    hidden = rest.influence.hidden + (np.ptp(returns) / max(effective, 1)) ** 2 + (shortfall * returns.std()) ** 2
    weights = np.mean([episodes.final_weights for episodes in members], 0)
    facts = {
        "effective_size": effective,
        "effective_share": effective / data.num_episodes,
        "largest_weight": float(weights.max()),
        "uncovered": float(missing[-1]),
    }
    spread, below, above = Influence(terms + rest.influence.terms, hidden), reach + rest.below, reach + rest.above
    finding = Finding(value, spread, below, above, diagnostics=facts, weights=weights, notes=_notes(case))
    return (
        replace(finding, bounds=_bernstein(case, members), basis=PROVED)
        if case.question.interval == "bernstein"
        else finding
    )


def _subtract_critic(case: Case, policy: Candidate, values: np.ndarray, starts: np.ndarray) -> None:
    """Turns rewards into Bellman errors, and fills in v(s0). Each half of the episodes takes the other's critic."""
    data, steps, question = case.data, case.steps, case.question
    halves = propensities.folds(data, question.seed)
    for half in (halves, ~halves):
        critic = case.fit(FQE, policy, data.select(~half))
        own = half[steps.episodes]
        rows, at = steps.rows[own], steps.steps[own]
        for member in range(len(values)):
            logged, following = case.backups(critic, member, rows, at)
            values[member, own] += following - logged
            starts[member, half] = case.state_values(critic, member, data.observations[rows[at == 0]], at[at == 0])


def _bernstein(case: Case, members: list[Episodes]) -> tuple[float, float]:
    """Each end weighs the returns' distance from that end of the range, which stays valid without full support."""
    data, steps, (low, high) = case.data, case.steps, case.possible
    if data.propensities is None or data.groups is not None:
        raise ValueError("interval=bernstein needs logged propensities, and episodes without groups")
    weights = np.mean([np.exp(episodes.logs[episodes.lasts].clip(max=LARGEST_LOG)) for episodes in members], 0)
    cap, ends = (high - low) * max(math.sqrt(len(weights)) / 4, 1), []
    for sign, edge in ((1, low), (-1, high)):
        rewards = data.rewards[steps.rows]
        rewards[case.cuts] += case.question.gamma * sign * min(sign * edge, 0 if case.question.horizon else math.inf)
        gaps = (sign * (steps.total(rewards) - edge)).clip(0)
        ends.append(edge + sign * bernstein_lower(weights * gaps, cap, (1 - case.question.level) / 2))
    return ends[0], ends[1]


def _notes(case: Case) -> tuple[str, ...]:
    notes = []
    if case.data.propensities is None:
        notes.append("The logs have no propensities, so they were estimated, cross-fitted. That error is not counted.")
    if not case.codec.discrete:
        notes.append(
            f"The policy was judged with Gaussian noise of bandwidth {case.question.bandwidth:g} added, "
            "truncated to the action bounds."
        )
    return tuple(notes)
