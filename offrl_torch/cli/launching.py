"""Runs jobs through one of Hydra's launchers: in this process, on local workers, or on a Slurm cluster.

A worker starts each job as a process of its own, so that one which crashes or runs out of memory ends no other.
"""

import json
import os
import signal
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, TextIO

import joblib

from offrl_torch.cli import composing
from offrl_torch.cli.job import INTERRUPTED, Job

LAUNCHERS = ("basic", "joblib", "submitit_local", "submitit_slurm")
PREFIXES = ("hydra/launcher=", "hydra.launcher.", "+hydra.launcher.")
REQUEUES = 20  # of a job that reaches its time limit; Slurm's pre-emptions are not counted


def split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """The launcher's arguments, and the others."""
    own = [argument for argument in arguments if argument.startswith(PREFIXES)]
    return own, [argument for argument in arguments if argument not in own]


class Launch:
    def __init__(self, arguments: list[str], threads: int, default: str) -> None:
        named = [argument.removeprefix(PREFIXES[0]) for argument in arguments if argument.startswith(PREFIXES[0])]
        self.kind, self.threads = [default, *named][-1], threads
        if self.kind not in LAUNCHERS:
            raise ValueError(f"unknown launcher {self.kind!r}: choose from {', '.join(LAUNCHERS)}")
        self.workers = max(joblib.cpu_count() // threads, 1)
        defaults: dict[str, Any] = {
            "joblib": {"n_jobs": self.workers, "batch_size": 1},
            "submitit_slurm": {"cpus_per_task": threads, "max_num_timeout": REQUEUES, "name": "offrl"},
        }.get(self.kind, {})
        self.overrides = [
            f"hydra/launcher={self.kind}",
            *(f"hydra.launcher.{name}={value}" for name, value in defaults.items()),
            *(argument for argument in arguments if not argument.startswith(PREFIXES[0])),
        ]
        composing.composed("launching", None, self.overrides, with_hydra=True)

    def run(self, jobs: list[Job], folder: Path) -> dict[str, str]:
        """Gives the cause for each job that failed. Each one's output is in the folder's logs."""
        folder = folder.resolve()
        (logs := folder / "logs").mkdir(exist_ok=True)
        print(f"Jobs to run: {len(jobs)}. Their output is in {logs}", file=sys.stderr)
        if self.kind == "basic" or not jobs:  # a job composes its own config, which it cannot do inside Hydra's call
            return {job.name: cause for job in jobs if (cause := _task(job, folder, self.threads, self.kind))}
        threads, kind, causes = self.threads, self.kind, [logs / f"{job.name}.cause" for job in jobs]

        def task(config: Any) -> None:
            causes[config.job].write_text(_task(jobs[config.job], folder, threads, kind), "utf-8")

        at_once = self.workers if kind == "submitit_local" else len(jobs)  # it starts all that it is given
        sweep = [f"job=range({len(jobs)})", f"hydra.sweeper.max_batch_size={at_once}"]
        try:
            composing.multirun("launching", self.overrides + sweep, logs, task)
            return {job.name: text for job, file in zip(jobs, causes, strict=True) if (text := file.read_text("utf-8"))}
        except RuntimeError as error:
            raise ValueError(
                f"the launcher stopped: {' '.join(str(error).split())}. Finished jobs are kept, and the same command "
                f"with out={folder} goes on"
            ) from error
        finally:
            for file in causes:
                file.unlink(missing_ok=True)


def _task(job: Job, folder: Path, threads: int, kind: str) -> str:
    """Gives the cause of a failure, or nothing."""
    log = folder / "logs" / f"{job.name}.log"
    with log.open("a", buffering=1, encoding="utf-8") as output:
        if kind == "basic":
            with redirect_stdout(output), redirect_stderr(output):
                status = job.run(folder, threads)
        else:
            status = _in_child(job, folder, threads, output)
        # Slurm sends SIGTERM before it pre-empts. To end here would count as finished, and not be queued again.
        while kind == "submitit_slurm" and status in (INTERRUPTED, -signal.SIGTERM):
            status = _in_child(job, folder, threads, output)
    if status < 0:
        return f"killed by {signal.Signals(-status).name}, perhaps for lack of memory"
    return log.read_text("utf-8", "replace").rstrip().rpartition("\n")[2] or f"exit status {status}" if status else ""


def _in_child(job: Job, folder: Path, threads: int, output: TextIO) -> int:
    command = [sys.executable, "-m", "offrl_torch.cli.job", json.dumps([job, str(folder), threads])]
    environment = os.environ | {"OMP_NUM_THREADS": str(threads), "PYTHONIOENCODING": "utf-8", "PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(command, stdout=output, stderr=output, env=environment) as child:
        try:
            return child.wait()
        finally:  # a pre-empted job saves a checkpoint
            child.terminate()
