"""The one training loop."""

import math
import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from offrl_torch.engine import checkpoints, devices
from offrl_torch.engine.acceleration import Metrics, Step, accelerate, keep_freed_memory
from offrl_torch.engine.divergence import Guard
from offrl_torch.engine.run_folder import RunFolder
from offrl_torch.engine.watching import curve_writer, progress_bar, stop_requests

if TYPE_CHECKING:
    from offrl_torch.engine.trainer import Product, Trainer, Update

LOG_POINTS = 50  # in a run, and at least every LOG_STEPS
LOG_STEPS = 1000
SAVE_POINTS = 10  # in a run, and at least every SAVE_SECONDS
SAVE_SECONDS = 120
REFERENCE_SIZE = 256 * 512  # hidden activations in a batch


@dataclass(frozen=True)
class Hooks:
    """A caller's additions to a run. All but `updated` need a folder, which the run holds while they are called."""

    started: Callable[[Path], None] = lambda folder: None
    updated: Callable[[int], None] = lambda done: None
    monitor: Callable[[Any], dict[str, float]] = lambda product: {}  # more curves, at each tenth of the run
    finished: Callable[[Any], None] = lambda product: None


def train(
    trainer: "Trainer[Product]", out: str | os.PathLike[str] | None, resume: bool, progress: bool | None, hooks: Hooks
) -> "Product":
    if resume and out is None:
        raise ValueError("resume needs out, the folder of the run to continue")
    keep_freed_memory()
    with ExitStack() as stack:
        run, done, write = None if out is None else RunFolder(out), 0, None
        if run:
            stack.enter_context(run.claimed(resume))
            done = checkpoints.restore(trainer, run)
            run.start()
            hooks.started(run.path)
            write = curve_writer(run.path, done)
        stop = stack.enter_context(stop_requests(enabled=run is not None))
        with progress_bar(type(trainer).__name__, done, trainer.steps, progress) as show:
            steps: dict[Update, Step] = {}
            metrics: Metrics = {}
            guard = Guard(trainer)
            log_every = min(math.ceil(trainer.steps / LOG_POINTS), LOG_STEPS)
            save_every, saved_at = math.ceil(trainer.steps / SAVE_POINTS), time.monotonic()
            while done < trainer.steps and not stop:
                stage = trainer.stage(done)
                if stage not in steps:
                    show(done, "preparing")
                    steps[stage] = prepare(trainer, stage)
                    if stop:  # Ctrl-C also ends the compiler, and a fallback's update would round differently
                        break
                metrics |= steps[stage]()
                done += 1
                trainer.after(done)
                hooks.updated(done)
                show(done, "")
                milestone = done % save_every == 0 or done == trainer.steps
                if done % log_every and not milestone:
                    continue
                losses, metrics = guard.read(metrics, done, last=done == trainer.steps), {}
                if run and write and not guard.strikes:
                    product = trainer.delivered()
                    watched = _observed(trainer, hooks.monitor, product) if milestone else {}
                    write(losses | _observed(trainer, trainer.curves, product) | watched, done)
                    if milestone or time.monotonic() - saved_at > SAVE_SECONDS:
                        checkpoints.save(trainer, run, done, product)
                        saved_at = time.monotonic()
        product = trainer.delivered()
        if run and done < trainer.steps:
            guard.read(metrics, done, last=True)
            checkpoints.save(trainer, run, done, product)
            raise KeyboardInterrupt(f"stopped at step {done} of {trainer.steps}, and saved in {run.path}")
        if run:
            product.save(run.product(product.kind))
            hooks.finished(product)
        return product


def prepare(trainer: "Trainer[Any]", stage: "Update") -> Step:
    """A stage with its sampling, on the fastest path. The choice never rests on a timing, so runs repeat."""

    def step() -> Metrics:
        return stage(trainer.packed.sample(trainer.settings.batch_size))

    if trainer.exact or trainer.packed.streamed:
        return step
    wanted = trainer.settings.compile
    compiled = _repays_compiling(trainer, stage) if wanted == "auto" else wanted
    return accelerate(step, trainer, trainer.device, compiled, required=wanted is True)


def _repays_compiling(trainer: "Trainer[Any]", stage: "Update") -> bool:
    """The run must repay starting the compiler, and a stage, with half as many uses, its own compiling.

    Compiling saves a cost per operation and a cost per activation, about equal at the reference size.
    """
    size = trainer.settings.batch_size * sum(trainer.settings.hidden) / REFERENCE_SIZE
    needed = 2 * trainer.compile_from / (1 + size)
    if trainer.device.type != "cpu" or trainer.steps < needed:
        return False
    uses = (step for step in range(trainer.steps) if trainer.stage(step) == stage)
    return next(islice(uses, int(needed / 2), None), None) is not None


def _observed(trainer: "Trainer[Any]", look: Callable[[Any], dict[str, float]], product: Any) -> dict[str, float]:
    """Watching a run must not change its random numbers."""
    with devices.own_randomness(trainer.device), torch.no_grad():
        return look(product)
