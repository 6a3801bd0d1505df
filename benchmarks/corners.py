"""Seconds and peak memory of every learner, estimator and command, on synthetic logs that nothing was tuned on.

    python benchmarks/corners.py
    python benchmarks/corners.py train:pevi evaluate rank --kinds table --rows 10000 100000 --interfaces python

Each job is a fresh process. Networks make `--steps` updates whatever the size, so what grows is the work around them.
Python's seconds leave out the imports, which the command line's include. Needs Linux or macOS.
"""

import argparse
import functools
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np

import offrl_torch as offrl
from offrl_torch.evaluation.estimate import METHODS
from offrl_torch.selection import registry

KINDS = ("table", "discrete", "continuous")
LENGTH, STATES, ACTIONS, WIDTH = 40, 300, 5, 12
COMMANDS = ("describe", "convert", "collect", "export", "rank", "tune")
JOBS = [*(f"train:{algo}" for algo in registry.learners()), *(f"evaluate:{method}" for method in METHODS), *COMMANDS]


def write_logs(kind: str, rows: int, path: Path) -> None:
    """A random walk that the action steers."""
    rng, shape = np.random.default_rng(0), (rows // LENGTH, LENGTH)
    actions = rng.uniform(-1, 1, (*shape, 3)) if kind == "continuous" else rng.integers(ACTIONS, size=shape)
    push = actions[..., 0] if kind == "continuous" else actions / 2 - 1
    steps = rng.normal(size=(shape[0], LENGTH + 1, WIDTH))
    steps[:, 1:, 0] += push
    states = steps.cumsum(1).astype("f")
    rewards = np.tanh(states[:, 1:, 0] / 5) - push**2 / 10
    if kind == "table":
        states = ((states[..., 0] // 1 + 15) % 30 + 30 * (states[..., 1] // 2 % (STATES // 30))).astype(int)
    ends = np.arange(LENGTH) == np.full((shape[0], 1), LENGTH - 1)
    columns = {"observations": states[:, :-1], "next_observations": states[:, 1:], "actions": actions}
    with h5py.File(path, "w") as file:
        for name, column in (columns | {"rewards": rewards, "terminals": ends}).items():
            file[name] = column.reshape(-1, *column.shape[2:])


def in_python(job: str, steps: int, rows: int) -> None:
    command, _, name = job.partition(":")
    data, policy = offrl.load_dataset("../logs.hdf5"), offrl.load_policy("../policy")
    calls: dict[str, Callable[[], object]] = {
        "train": lambda: registry.learner(name)(data).fit(steps),
        "evaluate": lambda: offrl.evaluate(policy, data, name, steps=steps, bandwidth=0.3),
        "describe": lambda: offrl.describe(data),
        "convert": lambda: offrl.to_minari(data, "corners/logs-v0"),
        "collect": lambda: offrl.collect("CartPole-v1", dataset_id="corners/cartpole-v0", steps=rows),
        "export": lambda: offrl.export(policy, "policy.onnx"),
        "rank": lambda: offrl.rank({"a": policy, "b": policy}, data, steps=steps),
        "tune": lambda: offrl.tune(data, workers=1, steps=steps, estimator={"steps": steps}),  # or their time is lost
    }
    calls[command]()


def on_command_line(job: str, steps: int, rows: int) -> None:
    command, _, name = job.partition(":")
    source = "dataset=file dataset.path=../logs.hdf5"
    arguments = {
        "train": f"algo={name} steps={steps} {source}",
        "evaluate": f"checkpoint=../policy method={name} steps={steps} estimator.bandwidth=0.3 {source} out=out",
        "describe": source,
        "convert": f"{source} id=corners/logs-v0",
        "collect": f"env=CartPole-v1 id=corners/cartpole-v0 steps={rows}",
        "export": "checkpoint=../policy out=policy.onnx",
        "rank": f"checkpoints=[../policy,../twin] steps={steps} {source}",
        "tune": f"steps={steps} estimator.steps={steps} {source}",
    }[command]
    script = Path(__file__).parents[1] / f"scripts/{command}.py"
    subprocess.run([sys.executable, script, *arguments.split()], check=True, capture_output=True)


def measured(work: Callable[[], None], home: Path) -> str:
    """Processor seconds, which other work on the machine disturbs least, and the peak of resident memory."""
    with tempfile.TemporaryDirectory(dir=home) as folder:
        if not (child := os.fork()):
            os.chdir(folder)
            os.environ["MINARI_DATASETS_PATH"] = folder
            try:
                work()
            except Exception as error:
                print(f"{work}: {error}", file=sys.stderr)
                os._exit(1)
            os._exit(0)
        _, status, usage = os.wait4(child, 0)
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return "failed" if status else f"{usage.ru_utime + usage.ru_stime:.1f} s, {megabytes:.0f} MB"


def prepare(kind: str, rows: int, steps: int, home: Path) -> None:
    write_logs(kind, rows, home / "logs.hdf5")
    policy = offrl.IQL(offrl.load_dataset(home / "logs.hdf5")).fit(steps)
    policy.save(home / "policy")
    policy.save(home / "twin")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", help="commands, or train:ALGO or evaluate:METHOD; by default all")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--rows", nargs="+", type=int, default=[100_000, 1_000_000])
    parser.add_argument("--interfaces", nargs="+", choices=["python", "cli"], default=["python", "cli"])
    parser.add_argument("--steps", type=int, default=100)
    options = parser.parse_args()
    chosen = [job for job in JOBS if not options.jobs or {job, job.partition(":")[0]} & {*options.jobs}]
    columns = list(itertools.product(options.interfaces, options.rows))
    print("| job | logs |", " | ".join(f"{interface}, {rows:,} rows" for interface, rows in columns), "|")
    print("|---" * (2 + len(columns)) + "|", flush=True)
    for kind in options.kinds:
        with tempfile.TemporaryDirectory() as folder:
            homes = {rows: Path(tempfile.mkdtemp(dir=folder)) for rows in options.rows}
            for rows, home in homes.items():  # in a child, so that this process starts no threads before it forks
                measured(functools.partial(prepare, kind, rows, options.steps, home), home)
            for job in chosen:
                work = {"python": in_python, "cli": on_command_line}
                cells = [
                    measured(functools.partial(work[way], job, options.steps, rows), homes[rows])
                    for way, rows in columns
                ]
                print(f"| {job} | {kind} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
