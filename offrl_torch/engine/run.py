"""The one training loop: it samples, compiles, logs and saves around the updates that a method asks for."""

import math
import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor

from offrl_torch.data import Batch
from offrl_torch.engine import devices
from offrl_torch.engine.acceleration import Metrics, Step, accelerate, keep_freed_memory
from offrl_torch.engine.checkpoints import State
from offrl_torch.engine.divergence import Guard
from offrl_torch.engine.problem import TrainingProblem
from offrl_torch.engine.run_folder import RESULT, RunFolder
from offrl_torch.engine.settings import Settings
from offrl_torch.engine.watching import curve_writer, progress_bar, stop_requests
from offrl_torch.nets import Fitted

LOG_POINTS = 50  # in a run, and at least every LOG_STEPS
LOG_STEPS = 1000
SAVE_POINTS = 10  # in a run, and at least every SAVE_SECONDS
SAVE_SECONDS = 120
REFERENCE_SIZE = 256 * 512  # hidden activations in a batch


class Result(Protocol):
    """A policy or a critic while it is trained."""

    def output(self) -> Any:
        """As it stands, frozen and in the user's units."""

    def curves(self, output: Any) -> dict[str, float]:
        """What to log beside the losses."""

    def logged_values(self) -> Tensor | None:
        """The critic's values of some logged pairs, by which divergence is noticed."""


@dataclass(frozen=True)
class Hooks:
    """A caller's additions to a run. All but `updated` need a folder, which the run holds while they are called."""

    started: Callable[[Path], None] = lambda folder: None
    updated: Callable[[int], None] = lambda done: None
    monitor: Callable[[Any], dict[str, float]] = lambda output: {}  # more curves, at each tenth of the run
    finished: Callable[[Any], None] = lambda output: None


class Run:
    """To resume, a method's `train` runs again from the top. The updates before the checkpoint are skipped, and what
    it asked to `keep` is restored before the next one."""

    result: Result  # a method sets it before its first update
    compile_from = 12_000  # the updates in a run that repay compiling on a CPU, at batch 256 and two layers of 256

    def __init__(
        self, problem: TrainingProblem, settings: Settings, budget: int | None, output: Callable[[], Fitted]
    ) -> None:
        """`budget` is the `steps` that were asked for. A closed form makes fewer updates, and so lowers `steps`."""
        self.problem, self.output = problem, output
        self.settings: Any = settings
        self.budget, self.steps, self.done = budget, budget or 1, 0
        self.state, self._started = State(), False
        self.keep = self.state.keep
        self.prepared: dict[Callable[..., Metrics], Step] = {}
        self.latest: Callable[..., Metrics] | None = None  # the function that made the last update

    @property
    def replaying(self) -> bool:
        """Whether the checkpoint already holds the work that is being done."""
        return self.state.step > 0 and not self._started

    def update(self, update: Callable[[Batch], Metrics], times: int = 1, total: int | None = None) -> None:
        """Calls `update` with fresh batches, within `steps`. It is traced, so it may not read a tensor into Python.

        `total` says how often the whole run calls it, if that may be too seldom to repay compiling.
        """
        self._repeat(update, times, lambda: self._prepare(update, total or self.steps))

    def solve(self, solve: Callable[[], Metrics]) -> None:
        """One step of a closed form. Checkpoints hold no solution, so a finished run repeats its last step."""
        if self.replaying and self.done + 1 == self.steps:
            solve()
        self._repeat(solve, 1, lambda: solve)

    def execute(
        self,
        train: Callable[[], None],
        identity: dict[str, Any],
        out: str | os.PathLike[str] | None,
        resume: bool,
        progress: bool | None,
        hooks: Hooks,
    ) -> Any:
        """`identity` is what must not change when the run is resumed."""
        if resume and out is None:
            raise ValueError("resume needs out, the folder of the run to continue")
        keep_freed_memory()
        self._identity, self._hooks, self._resume, self._progress = identity, hooks, resume, progress
        self._folder = None if out is None else RunFolder(out)
        self._metrics: Metrics = {}
        with ExitStack() as self._stack:
            if self._folder and resume:
                self._stack.enter_context(self._folder.claimed(resume))
                self.state.open(self._folder, identity)
            train()
            self.steps = self.done
            self._settle()
            output = self.output()
            if self._folder:
                output.save(self._folder.output(output.kind))
                hooks.finished(output)
            return output

    def _repeat(self, function: Callable[..., Metrics], times: int, prepare: Callable[[], Step]) -> None:
        end = min(self.done + times, self.steps)
        self.done = max(self.done, min(self.state.step, end))
        while self.done < end:
            self._settle()
            if function not in self.prepared and not self._stop:
                self._show(self.done, "preparing")
                self.prepared[function] = prepare()
            if self._stop:  # Ctrl-C also ends the compiler, and a fallback's update would round differently
                self._interrupt()
            self._metrics |= self.prepared[function]()
            self.done, self.latest = self.done + 1, function

    def _start(self) -> None:
        """Nothing is written until a method has accepted its settings."""
        folder, enter = self._folder, self._stack.enter_context
        if folder:
            if not self._resume:
                enter(folder.claimed(resume=False))
            self.state.restore(folder, self.steps, self.problem.device)
            if self.done < self.steps:  # the newest checkpoint, not a shorter run's end, now stands for the folder
                for stale in (folder.path / RESULT, folder.output("policy"), folder.output("critic")):
                    stale.unlink(missing_ok=True)
            folder.start()
            self._hooks.started(folder.path)
            hparams = self._identity | {"steps": self.budget}
            self._write = curve_writer(folder.path, self.done, hparams)
        self._stop = enter(stop_requests(enabled=folder is not None))
        self._show = enter(progress_bar(self._identity["algo"], self.done, self.steps, self._progress))
        self._guard, self._saved_at, self._started = Guard(self.problem), time.monotonic(), True

    def _settle(self) -> None:
        """Logs and saves the last update only now, so that a checkpoint holds the method's work that followed it."""
        if not self._started:
            return self._start()
        done, steps = self.done, self.steps
        self._hooks.updated(done)
        self._show(done, "")
        milestone = done % math.ceil(steps / SAVE_POINTS) == 0 or done == steps
        if done % min(math.ceil(steps / LOG_POINTS), LOG_STEPS) and not milestone:
            return None
        losses = self._losses(last=done == steps)
        if self._folder and not self._guard.strikes:
            output = self.output()
            with devices.own_randomness(self.problem.device), torch.no_grad():  # watching must not change a run
                losses |= self.result.curves(output) | (self._hooks.monitor(output) if milestone else {})
            self._write(losses, done)
            if milestone or time.monotonic() - self._saved_at > SAVE_SECONDS:
                self.state.save(self._folder, done, output, self._identity, self.problem.device)
                self._saved_at = time.monotonic()
        return None

    def _losses(self, last: bool) -> dict[str, float]:
        losses, self._metrics = {name: float(value.detach().mean()) for name, value in self._metrics.items()}, {}
        with torch.no_grad():
            self._guard.check(losses, self.state.tensors().values(), self.result.logged_values(), self.done, last)
        return losses

    def _interrupt(self) -> None:
        assert self._folder
        if self.done:
            self._losses(last=True)
            self.state.save(self._folder, self.done, self.output(), self._identity, self.problem.device)
        raise KeyboardInterrupt(f"stopped at step {self.done} of {self.steps}, and saved in {self._folder.path}")

    def _prepare(self, update: Callable[[Batch], Metrics], total: int) -> Step:
        """An update with its sampling, on the fastest path. The choice never rests on a timing, so runs repeat.

        Compiling saves a cost per operation and a cost per activation, about equal at the reference size. The run
        must repay starting the compiler, and an update, with half as many calls, its own compiling.
        """
        if not hasattr(self, "result"):
            raise ValueError("set run.result, such as a NetworkPolicy, before the first update")
        settings, packed, device = self.settings, self.problem.packed, self.problem.device

        def step() -> Metrics:
            return update(packed.sample(settings.batch_size)) or {}

        if packed.streamed:
            return step
        needed = 2 * self.compile_from / (1 + settings.batch_size * sum(settings.hidden) / REFERENCE_SIZE)
        repays = device.type == "cpu" and self.steps >= needed and total > needed / 2
        compiled = repays if settings.compile == "auto" else settings.compile
        return accelerate(step, self.state.tensors().values(), device, compiled, required=settings.compile is True)
