"""Which of several policies to deploy, from the logs alone."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from offrl_torch.data import Dataset
from offrl_torch.engine import open_policy
from offrl_torch.evaluation import assumptions, estimate, fitted, tails
from offrl_torch.evaluation.decisions import Decisions
from offrl_torch.evaluation.estimate import Estimate, Named
from offrl_torch.evaluation.problem import Problem
from offrl_torch.evaluation.scores import Scores
from offrl_torch.evaluation.settings import EvaluationSettings
from offrl_torch.function_classes import choice
from offrl_torch.policies import Target
from offrl_torch.selection.model_rollouts import ModelRollouts
from offrl_torch.selection.tournaments import bvft, lstd_tournament
from offrl_torch.trainers.brm_estimator import BRMEstimator
from offrl_torch.trainers.fqe import FQE
from offrl_torch.trainers.lstdq import LSTDQ

Tournament = Callable[[np.ndarray, np.ndarray], np.ndarray]
TOURNAMENTS: dict[str, Tournament] = {"bvft": bvft, "lstd_tournament": lstd_tournament}
METHODS = (*estimate.METHODS, "lower_bound", "model_rollouts", *TOURNAMENTS)
ENTRANTS = (  # the critics that a tournament chooses among, for each policy
    (FQE, {"net": "mlp", "features": None}),
    (FQE, {"net": "mlp", "features": None, "hidden": (32, 32)}),
    (BRMEstimator, {"net": "mlp", "features": None, "hidden": (64, 64)}),
    (LSTDQ, {"net": "linear", "encoder": None}),
)


@dataclass(frozen=True)
class Ranking:
    """Best first. Each interval and verdict allows for the choice: they all hold together with probability `level`."""

    scores: dict[str, float]  # what the order is by
    estimates: dict[str, Estimate]
    method: str
    level: float

    @property
    def order(self) -> list[str]:
        return list(self.scores)

    @property
    def best(self) -> str:
        return self.order[0]


def rank(
    candidates: Mapping[str, Named] | Sequence[Named],
    data: Dataset,
    method: str = "auto",
    *,
    against: Named | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> Ranking:
    """A candidate is a policy, a function, or the path of a run or a checkpoint. `settings` are as in `evaluate`.

    All are judged on the episodes that none was trained on.
    """
    name_of_judge, policies, other = check(method, settings), _named(candidates), open_policy(against)
    problem, self_graded = estimate.open_problem(policies, other, data, name_of_judge, settings, progress)
    judge = partial(_champion, problem, TOURNAMENTS[method]) if method in TOURNAMENTS else name_of_judge
    rival, level = (
        None if other is None else estimate.judge(problem, other, judge).scores,
        EvaluationSettings.among(settings).level,
    )
    scores, estimates = {}, {}
    for name, policy in policies.items():
        judged = estimate.judge(problem, policy, judge)
        estimates[name] = found = estimate.conclude(problem, method, judged, rival, self_graded)
        guarded = _guarded(problem, judged.scores) if method == "auto" else found.value
        scores[name] = found.lower if method == "lower_bound" else guarded
    if method == "model_rollouts" or (method == "auto" and _suits_models(problem)):
        given, method = problem.settings.model_dump() | problem.estimator_settings, "model_rollouts"
        scores = ModelRollouts(data, policies, **given).fit(progress=progress)
    order = sorted(scores, key=lambda name: (-scores[name], -estimates[name].value))
    return Ranking({name: scores[name] for name in order}, {name: estimates[name] for name in order}, method, level)


def check(method: str, settings: dict[str, Any]) -> str:
    """Gives the estimator that judges for the method."""
    if method not in METHODS:
        raise ValueError(f"unknown method {method!r}: choose from {', '.join(METHODS)}")
    estimate.checked(
        judge := "auto" if method in ("lower_bound", "model_rollouts") else "fqe" if method in TOURNAMENTS else method,
        settings,
    )
    return judge


def _named(candidates: Mapping[str, Named] | Sequence[Named]) -> dict[str, Target]:
    if not isinstance(candidates, Mapping | list | tuple) or not candidates:
        raise ValueError("candidates must be a list of policies, or a dict from names to policies, and not empty")
    if not isinstance(candidates, Mapping):
        candidates = {
            os.fspath(each) if isinstance(each, str | os.PathLike) else str(at): each
            for at, each in enumerate(candidates)
        }
    return {name: open_policy(each) for name, each in candidates.items()}


def _suits_models(problem: Problem) -> bool:
    """Where learners use model backups, policies go far from the logs, and estimates are too vague to order them."""
    kind = choice.choose("auto", problem.whole, False, False)
    return not problem.class_given and choice.backups("auto", kind, problem.whole, False) == "model"


def _guarded(problem: Problem, found: Scores) -> float:
    """The value, less one standard error, and less the share of its improvement that lies outside the logs."""
    error, outside = (
        found.influence.standard_error(problem.data.clusters),
        found.outside if np.isfinite(found.below) else 1,
    )
    return found.value - error - outside * max(found.value - tails.logged(problem).value, 0)


def _champion(problem: Problem, tournament: Tournament, policy: Target, members: list[Decisions]) -> Scores:
    """A mixture's critics are judged by its last member."""
    data, rows, steps = problem.data, problem.steps.rows, problem.steps.steps
    critics = [problem.fit(method, policy, **settings) for method, settings in ENTRANTS]
    values, following = np.stack([problem.backups(critic, -1, rows, steps) for critic in critics], 1)
    losses = tournament(values, data.rewards[rows] + following)
    best = critics[int(losses.argmin())]
    found = assumptions.checked(problem, fitted.scores(problem, best, members), best, members)
    return replace(found, diagnostics=found.diagnostics | {"tournament_loss": float(losses.min())})
