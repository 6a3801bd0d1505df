"""A policy's value from the logs alone, with an interval and a verdict."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from offrl_torch.data.dataset import Dataset, require_dataset
from offrl_torch.engine.settings import CODE, unknown_setting
from offrl_torch.evaluation import auto, fitted, sampled, tails
from offrl_torch.evaluation.case import Candidate, Case, Question
from offrl_torch.evaluation.findings import Finding, Interval
from offrl_torch.trainers import target_policy
from offrl_torch.trainers.brm import BRMEstimator
from offrl_torch.trainers.dice import DICE
from offrl_torch.trainers.estimator import Estimator
from offrl_torch.trainers.fqe import FQE
from offrl_torch.trainers.intervals import BiLevelInterval, MinimaxInterval, VersionSpace
from offrl_torch.trainers.lstdq import LSTDQ
from offrl_torch.trainers.model_estimator import ModelEstimator
from offrl_torch.trainers.mql import MQL
from offrl_torch.trainers.mwl import MWL

ESTIMATORS: dict[str, type[Estimator]] = {
    "fqe": FQE,
    "brm": BRMEstimator,
    "lstdq": LSTDQ,
    "mql": MQL,
    "mwl": MWL,
    "dice": DICE,
    "model": ModelEstimator,
    "version_space": VersionSpace,
    "minimax_interval": MinimaxInterval,
    "bilevel": BiLevelInterval,
}
METHODS = ("auto", *sampled.METHODS, *ESTIMATORS)
Verdict = Literal["better", "worse", "cannot tell"]
ASSUMPTIONS = (
    "Nothing unlogged drove the logged decisions: whatever the decision maker saw is in the observations.",
    "The world will behave as it did in the logs, and no reward will lie outside the range of those logged.",
)
MARKOV = "An observation holds all that matters for what follows it."
SELF_GRADED = (
    "The policy was trained on these episodes, or may have been, so it looks better than it is and gets no verdict. "
    "Evaluate it on other episodes, or train it with some set aside."
)
WELL_COVERED, POORLY_COVERED = (0.03, 100), (0.2, 10)  # the share outside the data, and the effective size


@dataclass(frozen=True)
class Estimate:
    """A value is the expected discounted return from the start of an episode, in reward units."""

    value: float
    lower: float
    upper: float
    verdict: Verdict  # against the logged policy
    difference: Interval  # from the logged policy
    logged: Interval  # the logged policy's value
    coverage: str  # one sentence on how well the logs cover the policy
    basis: str  # what the interval rests on
    assumptions: tuple[str, ...]
    method: str
    gamma: float
    horizon: int | None
    level: float
    episodes: int  # that it was judged on
    diagnostics: dict[str, float]
    estimates: dict[str, Interval]  # of each estimator that was used
    weights: np.ndarray = field(repr=False, compare=False)  # of the transitions, or of the episodes


def evaluate(
    policy: Candidate, data: Dataset, method: str = "auto", *, progress: bool | None = None, **settings: Any
) -> Estimate:
    """Judges the policy on the episodes that it was not trained on.

    `settings` are those of `Question`, such as `gamma`, `horizon` and `seed`, and those of the method's estimator.
    """
    case, self_graded = open_case({"policy": policy}, data, method, settings, progress)
    return conclude(case, method, *find(case, policy, method), self_graded)


def checked(method: str, settings: dict[str, Any]) -> tuple[Question, dict[str, Any]]:
    """The question, and the estimator's own settings."""
    if method not in METHODS:
        raise ValueError(f"unknown method {method!r}: choose from {', '.join(METHODS)}")
    estimator = ESTIMATORS.get(method, ModelEstimator if method == "auto" else FQE)
    fields = estimator.schema.model_fields
    own = {name: value for name, value in settings.items() if name not in Question.model_fields}
    if unknown := [name for name in own if name not in (*fields, *CODE, *estimator.arguments)]:
        raise unknown_setting(unknown[0], [*Question.model_fields, *fields])
    estimator.schema.among(own)
    question = Question.among(settings)
    if question.interval == "bernstein" and method not in sampled.METHODS:
        raise ValueError(f"interval=bernstein is for importance sampling: choose from {', '.join(sampled.METHODS)}")
    return question, own


def open_case(
    policies: dict[str, Candidate], data: Dataset, method: str, settings: dict[str, Any], progress: bool | None
) -> tuple[Case, bool]:
    """Keeps the episodes that no policy saw, and says if it had to take seen ones.

    The level is raised so that the intervals hold together, with those of all that the policies were chosen among.
    """
    question, own = checked(method, settings)
    require_dataset(data)
    trained = {name: found for name, policy in policies.items() if (found := target_policy.trained(policy))}
    horizon = question.horizon or min((policy.horizon for policy in trained.values() if policy.horizon), default=None)
    rivals, seen = dict.fromkeys(policies, 1), dict.fromkeys(policies, np.zeros(data.num_episodes, bool))
    for name, policy in () if question.independent else trained.items():
        seen[name], rivals[name] = target_policy.seen(policy, data), target_policy.rivals(policy, data)
    level = 1 - (1 - question.level) / sum(rivals.values()) if sum(rivals.values()) > 1 else question.level
    question = question.model_copy(update={"horizon": horizon, "level": level})
    anywhere = np.any(list(seen.values()), 0)
    if anywhere.all() and not np.all(list(seen.values())):
        raise ValueError(
            f"{max(seen, key=lambda name: seen[name].sum())} leaves no episode that is new to every candidate, and "
            "would look better than it is: rank on other episodes, or train it with some set aside"
        )
    unseen = data.select(~anywhere) if anywhere.any() and not anywhere.all() else data
    return Case(unseen, data, question, own, progress), bool(anywhere.all())


def find(case: Case, policy: Candidate, method: str) -> tuple[Finding, dict[str, Finding]]:
    target_policy.check(policy, case.codec)
    if method == "auto":
        return auto.find(case, policy)
    if method in sampled.METHODS:
        finding = sampled.find(case, policy, method)
    else:
        finding = fitted.find(case, case.fit(ESTIMATORS[method], policy))
    return finding, {method: finding}


def conclude(case: Case, method: str, finding: Finding, parts: dict[str, Finding], self_graded: bool) -> Estimate:
    question, logged = case.question, tails.logged(case)
    difference = case.difference(finding, logged)
    rounding = 1e-6 * max(map(abs, case.possible))
    verdict: Verdict = (
        "better" if difference.lower > rounding else "worse" if difference.upper < -rounding else "cannot tell"
    )
    markov = (MARKOV,) if "mean_weight" in finding.diagnostics or len(case.cuts) else ()
    return Estimate(
        *case.interval(finding),
        verdict="cannot tell" if self_graded else verdict,
        difference=difference,
        logged=case.interval(logged),
        coverage=_coverage(case, finding),
        basis=finding.basis,
        assumptions=(*[SELF_GRADED] * self_graded, *ASSUMPTIONS, *markov, *finding.notes),
        method=method,
        gamma=question.gamma,
        horizon=question.horizon,
        level=question.level,
        episodes=case.data.num_episodes,
        diagnostics=finding.diagnostics | {"self_graded": float(self_graded)},
        estimates={name: case.interval(part) for name, part in parts.items()},
        weights=finding.weights,
    )


def _coverage(case: Case, finding: Finding) -> str:
    outside, size = finding.diagnostics["uncovered"], finding.diagnostics["effective_size"]
    grade = "partly"
    if outside <= WELL_COVERED[0] and size >= WELL_COVERED[1]:
        grade = "well"
    elif outside > POORLY_COVERED[0] or size < POORLY_COVERED[1]:
        grade = "poorly"
    if "mean_weight" in finding.diagnostics:
        count, unit, whose = len(case.data), "transitions", "decisions"
    else:
        count, unit, whose = case.data.num_episodes, "episodes", "episodes"
    size *= 1 - outside
    return (
        f"The logs cover this policy {grade}: their {count:,} {unit} tell as much as about {size:,.0f} "
        f"of its own would, and {outside:.1%} of its {whose} lie outside them."
    )
