"""Each deep learner's share of the machine's fp32 matrix-multiply limit, for the fewest operations that it needs.

    python benchmarks/limit.py
    python benchmarks/limit.py pspi iql --kinds discrete --ways compiled

A run has two layers of 256 and batches of 256, and goes through all its learner's stages. An update's time is the
median of its stage, sampling included. The limit is measured before and after each run.
"""

import argparse
import itertools
import time
import timeit
from collections import defaultdict

import numpy as np
from operations import fewest
from workers.products import product
from workers.race import ACTIONS, BATCH, HIDDEN, OBSERVATIONS

import offrl_torch as offrl
from offrl_torch.engine.run import Hooks
from offrl_torch.selection import registry

ROWS = 10_000


def limit() -> float:
    """Operations a second of one hidden layer's product, by the quicker of MKL and oneDNN."""
    products = (product(option, BATCH, HIDDEN) for option in ("fp32", "onednn"))
    return max(100 * operations / np.median(timeit.repeat(work, number=100)) for work, operations in products)


def logs(discrete: bool) -> offrl.Dataset:
    rng = np.random.default_rng(0)
    states = rng.standard_normal((ROWS + 1, OBSERVATIONS), np.float32)
    actions = rng.integers(ACTIONS, size=ROWS) if discrete else rng.uniform(-1, 1, (ROWS, ACTIONS))
    ends = np.arange(ROWS) % 100 == 99
    return offrl.Dataset.from_arrays(states[:-1], actions, rng.normal(size=ROWS), states[1:], ends)


def share(algo: str, discrete: bool, compile: bool, steps: int) -> str:
    settings = {"hidden": (HIDDEN, HIDDEN), "batch_size": BATCH, "device": "cpu", "precision": "fp32"}
    settings |= (
        {"backups": "logged"} if algo in ("pspi", "pevi", "bilevel") else {}
    )  # the updates whose operations are counted
    trainer, ticks = registry.learner(algo)(logs(discrete), compile=compile, **settings), []
    before = limit()
    trainer.fit(
        steps, progress=False, hooks=Hooks(updated=lambda _: ticks.append((time.perf_counter(), trainer.run.latest)))
    )
    most, needed = (before + limit()) / 2, fewest(algo, trainer)
    seconds = defaultdict(list)
    for (began, _), (ended, stage) in itertools.pairwise(ticks):
        seconds[stage.__name__].append(ended - began)
    total = sum(len(each) * np.median(each) for each in seconds.values())
    rate = sum(len(each) * needed[stage] for stage, each in seconds.items()) / total
    return f"{rate / most:.0%} of {most / 1e9:.0f}, {len(ticks) / total:.0f}/s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("algos", nargs="*", default=registry.learners())
    for name, choices in {"--kinds": ["continuous", "discrete"], "--ways": ["uncompiled", "compiled"]}.items():
        parser.add_argument(name, nargs="+", choices=choices, default=choices)
    parser.add_argument("--steps", type=int, default=600, help="continuous CQL makes a twentieth of them")
    options = parser.parse_args()
    columns = list(itertools.product(options.kinds, options.ways))
    print("| share of the limit in GFLOP/s, updates a second |", " | ".join(map(", ".join, columns)), "|")
    print("|---" * (1 + len(columns)) + "|")
    for algo in options.algos:
        cells = []
        for kind, way in columns:
            steps = options.steps // 20 if (algo, kind) == ("cql", "continuous") else options.steps
            cells.append(share(algo, kind == "discrete", way == "compiled", steps))
        print(f"| {algo} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
