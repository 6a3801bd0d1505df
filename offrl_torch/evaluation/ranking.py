"""Which of several policies to deploy, from the logs alone."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from offrl_torch.data.dataset import Dataset
from offrl_torch.engine.loading import load_policy
from offrl_torch.evaluation import estimate, fitted, tails
from offrl_torch.evaluation.case import Candidate, Case, Question
from offrl_torch.evaluation.estimate import Estimate
from offrl_torch.evaluation.findings import Finding
from offrl_torch.evaluation.tournaments import bvft, lstd_tournament
from offrl_torch.trainers import target_policy
from offrl_torch.trainers.brm import BRMEstimator
from offrl_torch.trainers.fqe import FQE
from offrl_torch.trainers.lstdq import LSTDQ

Named = Candidate | str | os.PathLike[str]
Tournament = Callable[[np.ndarray, np.ndarray], np.ndarray]
TOURNAMENTS: dict[str, Tournament] = {"bvft": bvft, "lstd_tournament": lstd_tournament}
METHODS = (*estimate.METHODS, "lower_bound", *TOURNAMENTS)
ENTRANTS = (  # the critics that a tournament chooses among, for each policy
    (FQE, {"net": "mlp", "features": None}),
    (FQE, {"net": "mlp", "features": None, "hidden": (32, 32)}),
    (BRMEstimator, {"net": "mlp", "features": None, "hidden": (64, 64)}),
    (LSTDQ, {"net": "linear", "encoder": None}),
)


@dataclass(frozen=True)
class Ranking:
    """Best first. Each interval and verdict allows for the choice: they all hold together with chance `level`."""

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
    progress: bool | None = None,
    **settings: Any,
) -> Ranking:
    """A candidate is a policy, a function, or the path of a run or a checkpoint. `settings` are as in `evaluate`.

    All are judged on the episodes that none was trained on.
    """
    judge, policies, level = check(method, settings), _named(candidates), Question.among(settings).level
    case, self_graded = estimate.open_case(policies, data, judge, settings, progress)
    for policy in policies.values():
        target_policy.check(policy, case.codec)
    scores, estimates = {}, {}
    for name, policy in policies.items():
        if method in TOURNAMENTS:
            finding = _champion(case, policy, TOURNAMENTS[method])
            parts = {method: finding}
        else:
            finding, parts = estimate.find(case, policy, judge)
        estimates[name] = found = estimate.conclude(case, method, finding, parts, self_graded)
        scores[name] = (
            found.lower if method == "lower_bound" else _guarded(case, finding) if method == "auto" else found.value
        )
    order = sorted(scores, key=lambda name: (-scores[name], -estimates[name].value))
    return Ranking({name: scores[name] for name in order}, {name: estimates[name] for name in order}, method, level)


def check(method: str, settings: dict[str, Any]) -> str:
    """Gives the estimator that judges for the method."""
    if method not in METHODS:
        raise ValueError(f"unknown method {method!r}: choose from {', '.join(METHODS)}")
    estimate.checked(
        judge := "auto" if method == "lower_bound" else "fqe" if method in TOURNAMENTS else method, settings
    )
    return judge


def _named(candidates: Mapping[str, Named] | Sequence[Named]) -> dict[str, Candidate]:
    if not isinstance(candidates, Mapping | list | tuple) or not candidates:
        raise ValueError("candidates must be a list of policies, or a dict from names to policies, and not empty")
    if not isinstance(candidates, Mapping):
        candidates = {
            os.fspath(each) if isinstance(each, str | os.PathLike) else str(at): each
            for at, each in enumerate(candidates)
        }
    return {
        name: load_policy(each) if isinstance(each, str | os.PathLike) else each for name, each in candidates.items()
    }


def _guarded(case: Case, finding: Finding) -> float:
    """The value, less one standard error, and less the share of its lead that lies outside the data."""
    error = finding.influence.standard_error(case.data.clusters)
    outside = finding.diagnostics["uncovered"] if np.isfinite(finding.below) else 1.0
    return finding.value - error - outside * max(finding.value - tails.logged(case).value, 0)


def _champion(case: Case, policy: Candidate, tournament: Tournament) -> Finding:
    """A mixture's critics are judged by its last member."""
    data, rows, steps = case.data, case.steps.rows, case.steps.steps
    critics = [case.fit(method, policy, **settings) for method, settings in ENTRANTS]
    values, following = np.stack([case.backups(critic, -1, rows, steps) for critic in critics], 1)
    losses = tournament(values, data.rewards[rows] + following)
    finding = fitted.find(case, critics[int(losses.argmin())])
    return replace(finding, diagnostics=finding.diagnostics | {"tournament_loss": float(losses.min())})
