"""A policy's value from the logs alone, with an interval and a verdict."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from offrl_torch.base import Estimator
from offrl_torch.data import Codec
from offrl_torch.data.dataset import Dataset, require_dataset
from offrl_torch.data.external import Spaces
from offrl_torch.data.rules import Always
from offrl_torch.engine import devices, open_policy
from offrl_torch.engine.settings import unknown_setting
from offrl_torch.evaluation import assumptions, auto, critics, decisions, fitted, marginal, sequential, tails
from offrl_torch.evaluation.decisions import Decisions
from offrl_torch.evaluation.intervals import MUCH, Interval, Intervals
from offrl_torch.evaluation.problem import Problem
from offrl_torch.evaluation.scores import Scores
from offrl_torch.evaluation.settings import EvaluationSettings
from offrl_torch.nuisances.threads import one_thread
from offrl_torch.policies import holdout
from offrl_torch.policies import target as target_policy
from offrl_torch.policies.target import CPU, Target, TargetPolicy
from offrl_torch.trainers.bilevel_interval import BiLevelInterval
from offrl_torch.trainers.brm_estimator import BRMEstimator
from offrl_torch.trainers.dice import DICE
from offrl_torch.trainers.fqe import FQE
from offrl_torch.trainers.lstdq import LSTDQ
from offrl_torch.trainers.minimax_interval import MinimaxInterval
from offrl_torch.trainers.model_estimator import ModelEstimator
from offrl_torch.trainers.mql import MQL
from offrl_torch.trainers.mwl import MWL
from offrl_torch.trainers.version_space import VersionSpace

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
IMPORTANCE, DOUBLY_ROBUST = ("is", "wis", "pdis", "wpdis"), ("dr", "wdr")
METHODS = ("auto", *IMPORTANCE, *DOUBLY_ROBUST, *ESTIMATORS)
Verdict = Literal["better", "worse", "cannot tell"]
Named = Target | str | os.PathLike[str]
WELL_COVERED, POORLY_COVERED = (0.03, 100), (MUCH, 10)  # the share outside the logs, and the effective size


@dataclass(frozen=True)
class Estimate:
    """A value is the expected discounted return from the start of an episode, in reward units."""

    value: float
    lower: float  # an open end is infinite
    upper: float
    verdict: Verdict  # against the logging policy, or else `against`
    difference: Interval  # from that policy
    logged: Interval  # the logging policy's value
    against: Interval | None  # the value of the policy that it was compared with, if one was given
    coverage: str  # one sentence on how well the logs cover the policy
    action_shares: dict[Any, float]  # of each discrete action, by label, at the logged states
    basis: str  # what the interval rests on
    assumptions: tuple[str, ...]
    withheld: tuple[str, ...]  # why there is no verdict, whatever the difference
    method: str
    gamma: float
    horizon: int | None
    level: float
    episodes: int  # that it was judged on
    diagnostics: dict[str, float]
    estimates: dict[str, Interval]  # of each estimator that was used
    weights: np.ndarray = field(repr=False, compare=False)  # of the transitions, or of the episodes


class Judged(NamedTuple):
    scores: Scores
    parts: dict[str, Scores]
    action_shares: dict[Any, float]


def evaluate(
    policy: Named,
    data: Dataset,
    method: str = "auto",
    *,
    against: Named | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> Estimate:
    """Judges the policy on the episodes that it was not trained on, against the logging policy or else `against`.

    `settings` are those of `EvaluationSettings`, such as `gamma` and `reward_range`, and the method's estimator's.
    """
    policy, other = open_policy(policy), open_policy(against)
    problem, self_graded = open_problem({"the policy": policy}, other, data, method, settings, progress)
    rival = None if other is None else judge(problem, other, method).scores
    return conclude(problem, method, judge(problem, policy, method), rival, self_graded)


def checked(method: str, settings: dict[str, Any]) -> tuple[EvaluationSettings, dict[str, Any]]:
    """The evaluation's settings, and the estimator's own."""
    if method not in METHODS:
        raise ValueError(f"unknown method {method!r}: choose from {', '.join(METHODS)}")
    estimator = ESTIMATORS.get(method, ModelEstimator if method == "auto" else FQE)
    fields, common = estimator.schema.model_fields, EvaluationSettings.model_fields
    own = {name: value for name, value in settings.items() if name not in common}
    if unknown := [name for name in own if name not in (*fields, *estimator.arguments)]:
        raise unknown_setting(unknown[0], [*common, *fields, "against"])
    estimator.parse({name: value for name, value in own.items() if name in fields})
    shared = EvaluationSettings.among(settings)
    if shared.interval == "bernstein" and method not in (sampling := IMPORTANCE + DOUBLY_ROBUST):
        raise ValueError(f"interval=bernstein is for importance sampling: choose from {', '.join(sampling)}")
    return shared, own


def open_problem(
    candidates: dict[str, Target],
    against: Target | None,
    data: Dataset,
    method: str,
    settings: dict[str, Any],
    progress: bool | None,
) -> tuple[Problem, bool]:
    """Keeps the episodes that no policy saw, and says if it had to take seen ones.

    The level is raised so that the intervals hold together, with those of all that the candidates were chosen among.
    """
    shared, own = checked(method, settings)
    require_dataset(data)
    policies = candidates | ({} if against is None else {"against": against})
    trained_with = [target_policy.own_settings(policy) for policy in policies.values()]
    gammas, horizons = ({each[name] for each in trained_with if name in each} for name in ("gamma", "horizon"))
    if "gamma" not in settings and len(gammas) > 1:
        raise ValueError(f"the policies were trained with different discounts, {sorted(gammas)}: give gamma=")
    gamma = gammas.pop() if gammas and "gamma" not in settings else shared.gamma
    codec = Codec.fit(data)
    for policy in policies.values():
        target_policy.check(policy, codec)
    split = holdout.for_evaluation(policies.values(), data, shared.independent, codec)
    count, seen = len(candidates) + split.rivals, dict(zip(policies, split.seen, strict=True))
    level = 1 - (1 - shared.level) / count if count > 1 else shared.level
    horizon = shared.horizon or min(horizons, default=None)
    if split.self_graded and len(candidates) > 1 and not np.all([seen[name] for name in candidates]):
        raise ValueError(
            f"{max(seen, key=lambda name: seen[name].sum())} leaves no episode that is new to every candidate, and "
            "would look better than it is: rank on other episodes, or train it with some held out"
        )
    shared = shared.model_copy(update={"gamma": gamma, "horizon": horizon, "level": level})
    return Problem(data, codec, ~split.left_out, shared, own, progress), split.self_graded


def judge(problem: Problem, policy: Target, method: str | Callable[[Target, list[Decisions]], Scores]) -> Judged:
    """By a named method, or by a function that gives the scores."""
    with devices.own_randomness(CPU, problem.settings.seed), one_thread("blas"):
        target, blurred = decisions.ask(problem, policy), method in DOUBLY_ROBUST
        members = decisions.of(problem, target, blurred * problem.settings.bandwidth)
        if method == "auto":
            found, parts = auto.scores(problem, policy, members)
        elif isinstance(method, str):
            parts = {method: (found := _scores(problem, policy, target, members, method))}
        else:
            found, parts = method(policy, members), {}
    codec, rows = problem.codec, torch.from_numpy(problem.steps.rows)
    shares = target.answers[:, rows].double().mean((0, 1)).tolist()
    labels = Spaces(codec.action_space, codec.labels, codec.schema).labels
    unrecorded = () if target_policy.trained(policy) or isinstance(policy, Always) else (assumptions.UNFITTED,)
    return Judged(replace(found, notes=(*found.notes, *unrecorded)), parts, dict(zip(labels, shares, strict=False)))


def _scores(problem: Problem, policy: Target, target: TargetPolicy, members: list[Decisions], method: str) -> Scores:
    if method in ESTIMATORS:
        found = fitted.scores(
            problem, estimator := problem.fit(ESTIMATORS[method], policy, **fitted.simplest_class(problem)), members
        )
        return assumptions.checked(problem, found, estimator, members)
    rest, bandwidth = tails.of(problem, policy, members), problem.settings.bandwidth
    if method in IMPORTANCE:
        found = sequential.importance_sampling(
            problem, members, sequential.textbook_weights(problem, target), rest, method
        )
    else:
        if problem.is_short and not problem.class_given:
            backups = critics.stagewise(problem, members)
        elif auto.has_linear_critic(problem, members) and not problem.is_table:
            backups = [marginal.fit(problem, policy, members[0]).backups]
        else:
            backups = critics.trained(problem, policy, len(members))
        found = sequential.doubly_robust(problem, members, backups, rest, normalised=method == "wdr")
    if problem.settings.interval == "bernstein":
        found = sequential.proved(problem, found, sequential.textbook_weights(problem, target))
    blurred = f"The policy was judged with Gaussian noise of bandwidth {bandwidth:g} added."
    return replace(found, notes=(blurred,) * bool(bandwidth and not problem.codec.discrete))


def conclude(problem: Problem, method: str, judged: Judged, rival: Scores | None, self_graded: bool) -> Estimate:
    settings, intervals, found, logged = problem.settings, Intervals(problem), judged.scores, tails.logged(problem)
    difference, rounding = intervals.difference(found, rival or logged), 1e-6 * problem.size
    verdict: Verdict = (
        "better" if difference.lower > rounding else "worse" if difference.upper < -rounding else "cannot tell"
    )
    withheld = (
        *[assumptions.SELF_GRADED] * self_graded,
        *assumptions.objections(problem, intervals, found, rival or logged),
    )
    facts = found.diagnostics | {"uncovered": found.outside, "self_graded": float(self_graded)}
    notes = [*withheld, *assumptions.stated(problem, intervals, found)]
    if rival and rival.outside:
        notes.append(f"{rival.outside:.1%} of the policy that it is compared with lies outside the logs.")
    if verdict == "better" and not withheld:
        rate, loss = assumptions.unseen_loss(found, difference, settings.level)
        facts |= {"unseen_loss": loss, "unseen_loss_chance": rate}
        notes.append(
            f"There is no rare, large loss. One of {loss:,.3g}, once in {1 / rate:,.0f} of the policy's episodes, "
            "would overturn this verdict, and is rare enough to be missing from the logs."
        )
    return Estimate(
        *intervals.of(found),
        verdict="cannot tell" if withheld else verdict,
        difference=difference,
        logged=intervals.of(logged),
        against=intervals.of(rival) if rival else None,
        coverage=_coverage(problem, found),
        action_shares=judged.action_shares,
        basis=found.basis,
        assumptions=tuple(notes),
        withheld=withheld,
        method=method,
        gamma=settings.gamma,
        horizon=settings.horizon,
        level=settings.level,
        episodes=problem.data.num_episodes,
        diagnostics=facts,
        estimates={name: intervals.of(part) for name, part in (judged.parts or {method: found}).items()},
        weights=found.weights,
    )


def _coverage(problem: Problem, found: Scores) -> str:
    outside, size, grade = found.outside, found.diagnostics["effective_size"], "partly"
    if outside <= WELL_COVERED[0] and size >= WELL_COVERED[1] and math.isfinite(found.below):
        grade = "well"
    elif outside > POORLY_COVERED[0] or size < POORLY_COVERED[1]:
        grade = "poorly"
    by_episode = len(found.weights) == problem.data.num_episodes
    count, unit = (problem.data.num_episodes, "episodes") if by_episode else (len(problem.data), "transitions")
    return (
        f"The logs cover this policy {grade}: their {count:,} {unit} tell as much as about {size * (1 - outside):,.0f} "
        f"of its own would, and {outside:.1%} of its decisions lie outside them."
    )
