"""Trains several candidates, and picks one on the episodes that all of them held out."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
from pydantic import Field, PositiveInt

from offrl_torch.data import Dataset
from offrl_torch.data.provenance import FEWEST_CLUSTERS
from offrl_torch.engine import RunFolder, load_policy
from offrl_torch.engine import workers as jobs
from offrl_torch.engine.checkpoints import HELD_OUT
from offrl_torch.engine.settings import CODE, Checked, LearnerSettings, unknown_setting
from offrl_torch.engine.watching import progress_bar
from offrl_torch.evaluation.estimate import Estimate, Verdict
from offrl_torch.evaluation.settings import EvaluationSettings
from offrl_torch.nets import Policy
from offrl_torch.selection import candidates as specs
from offrl_torch.selection import ranking
from offrl_torch.selection.ranking import Ranking, rank
from offrl_torch.selection.stopping import best_checkpoint, chosen_among
from offrl_torch.trainers.pevi import PEVI

CHOSEN = "chosen.safetensors"  # in a candidate's folder, once it is finished
JUDGED_WITH = ("gamma", "seed", "net", *CODE, "device", "horizon", "level", "reward_range")
ONLY_JUDGING = ("level", "reward_range")


class TuningSettings(Checked):
    method: str = "auto"
    """How `rank` orders the candidates."""
    checkpoints: PositiveInt = 1
    """How many evenly spaced checkpoints of each network are judged. 1 takes the final policy."""
    patience: PositiveInt | None = None
    """Stop a candidate after this many judged checkpoints without a new best."""
    threads: PositiveInt = 1
    """Of each candidate's training."""
    estimator: dict[str, Any] = Field(default_factory=dict)
    """Settings of the estimator that judges."""


@dataclass(frozen=True)
class Tuning(Ranking):
    """A ranking with its policies. The winner's interval and verdict allow for its having been chosen."""

    policies: dict[str, Policy]
    failed: dict[str, str]  # the candidates that gave no policy, each with the cause

    def __repr__(self) -> str:
        return f"Tuning(best={self.best!r}, verdict={self.verdict!r}, order={self.order}, failed={self.failed})"

    @property
    def policy(self) -> Policy:
        return self.policies[self.best]

    @property
    def estimate(self) -> Estimate:
        return self.estimates[self.best]

    @property
    def verdict(self) -> Verdict:
        """Anything but "better" means that no candidate was shown to beat the logging policy."""
        return self.estimate.verdict


class Search:
    """A tuning in its parts, so that any launcher can `train` the candidates. It checks everything before any does."""

    def __init__(
        self, data: Dataset, candidates: Sequence[specs.Spec] | None, out: Path | None, settings: dict[str, Any]
    ) -> None:
        self.data, self.out, self.options = data, out, TuningSettings.among(settings)
        self.shared = {name: value for name, value in settings.items() if name not in TuningSettings.model_fields}
        known = [*LearnerSettings.model_fields, *CODE, *ONLY_JUDGING]
        if unknown := [name for name in self.shared if name not in known]:
            raise unknown_setting(unknown[0], [*known, *TuningSettings.model_fields, "workers"])
        if self.options.patience and self.options.patience >= self.options.checkpoints:
            raise ValueError("patience counts judged checkpoints, so it must be less than checkpoints")
        self.code = {name: self.shared[name] for name in CODE if callable(self.shared.get(name))}
        self.judging = {name: self.shared[name] for name in JUDGED_WITH if name in self.shared} | self.options.estimator
        ranking.check(self.options.method, self.judging)
        if common := [name for name in specs.COMMON if name in self.options.estimator]:
            raise ValueError(f"{common[0]} must be the same in training and judging: give it to tune itself")
        if self.judging.get("independent"):
            raise ValueError("independent=true would judge the candidates on the episodes that they were trained on")
        probe = PEVI(data, **{name: value for name, value in self.shared.items() if name not in ONLY_JUDGING})
        if not probe.held_out.any():
            raise ValueError(
                f"tune judges candidates on held-out episodes, which needs holdout above 0 and {FEWEST_CLUSTERS} "
                f"episodes or groups. The dataset has {data.clusters.max() + 1}"
            )
        self.recipes = specs.recipes(specs.grid(probe) if candidates is None else candidates, self.shared)
        self.parallel = (
            not probe.closed_form and probe.device.type == "cpu"
        )  # else starting workers costs more than it saves
        self.gamma, identity = probe.settings.gamma, probe.identity()
        self.identity = {name: identity.get(name) for name in ("dataset", HELD_OUT, *CODE)}

    @contextmanager
    def claimed(self) -> Iterator[None]:
        facts = self.shared | self.options.model_dump() | self.identity
        idle = ["device", "threads", *([*ONLY_JUDGING, "method", "estimator"] if self.options.checkpoints == 1 else [])]
        plan = {"candidates": {name: value for name, value in facts.items() if name not in idle}}
        with jobs.planned(self.out, plan) if self.out else nullcontext():
            yield

    def folder(self, name: str) -> Path | None:
        return self.out and self.out / "candidates" / name

    def pending(self) -> list[str]:
        return [name for name in self.recipes if not ((folder := self.folder(name)) and (folder / CHOSEN).is_file())]

    def train(self, name: str) -> Policy:
        (method, settings), options, folder = self.recipes[name], self.options, self.folder(name)

        def score(policy: Policy) -> float:
            return rank({name: policy}, self.data, options.method, progress=False, **self.judging).scores[name]

        policy = best_checkpoint(method(self.data, **settings), score, options.checkpoints, options.patience, folder)
        if folder:
            policy.save(folder / CHOSEN)
        return policy

    def conclude(self, trained: dict[str, Policy], failed: dict[str, str], progress: bool | None) -> Tuning:
        """From `trained` and the folder's. One that is shown to beat the logging policy goes before any that is not."""
        paths = self.out.glob(f"candidates/*/{CHOSEN}") if self.out else ()  # with those of an earlier tuning there
        stored = {path.parent.name: load_policy(path, **self.code) for path in paths if path.parent.name not in trained}
        tried = stored | trained
        if not (policies := {name: tried[name] for name in self.recipes if name in tried}):
            raise ValueError("every candidate failed. " + " ".join(f"{name}: {why}." for name, why in failed.items()))
        count, own = (
            sum(each.provenance.choices for each in some.values() if each.provenance) for some in (tried, policies)
        )
        level = EvaluationSettings.among(self.judging).level
        judging: dict[str, Any] = self.judging | {"level": 1 - (1 - level) * own / count}
        found = rank(policies, self.data, self.options.method, progress=progress, **judging)
        order = sorted(found.order, key=lambda name: found.estimates[name].verdict != "better")
        chosen = {name: chosen_among(policies[name], count) for name in order}
        if self.out:
            for path in self.out.glob("candidates/*/policy.safetensors"):  # any of them may be taken from there
                chosen_among(load_policy(path, **self.code), count).save(path)
            chosen[order[0]].save(RunFolder(self.out).output("policy"))
        scores = {name: found.scores[name] for name in order}
        return Tuning(scores, {name: found.estimates[name] for name in order}, found.method, level, chosen, failed)


def tune(
    data: Dataset,
    candidates: Sequence[specs.Spec] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> Tuning:
    """A candidate is a learner's name or class, or a dict of `algo` and its settings. By default, a small grid.

    `settings` are those of `TuningSettings`, those that every learner has, `horizon`, `level` and `reward_range`. With
    `out`, a rerun skips the finished candidates and resumes the others. `workers` are processes: by default networks on
    a CPU get as many as the cores allow.
    """
    search = Search(data, candidates, None if out is None else Path(out).expanduser(), settings)
    if workers is not None and (not isinstance(workers, int) or workers < 1):
        raise ValueError(f"workers={workers!r} is not valid: give a whole number above 0")
    with search.claimed(), tempfile.TemporaryDirectory() as scratch:
        pending, policies = search.pending(), dict[str, Policy]()
        fitting = max(joblib.cpu_count() // search.options.threads, 1) if search.parallel else 1
        count = max(min(workers or fitting, len(pending)), 1)
        pool = joblib.Parallel(count, batch_size=1, return_as="generator", mmap_mode="c")
        answers = pool(joblib.delayed(_attempt)(search, name, Path(scratch) if count > 1 else None) for name in pending)
        failed: dict[str, str] = {}
        with progress_bar("tune", 0, len(pending), progress) as show:
            for done, (name, answer) in enumerate(zip(pending, answers, strict=True), 1):
                if isinstance(answer, Policy):
                    policies[name] = answer
                else:
                    failed[name] = answer
                show(done, name)
        return search.conclude(policies, failed, progress)


def _attempt(search: Search, name: str, shared: Path | None) -> Policy | str:
    try:
        with jobs.working(search.options.threads, shared):
            return search.train(name)
    except Exception as error:  # whatever ends one candidate must not lose the others
        return str(error) or type(error).__name__
