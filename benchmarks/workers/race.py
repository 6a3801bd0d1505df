"""What every contestant shares: the task, and how it takes turns.

A worker is started as `WORKER.py ALGO ROWS OPTION`. It prints a line when it is warm. For each line that it then
reads, it trains for that many seconds and prints its updates a second. It needs only NumPy.
"""

import json
import os
import sys
import time
from collections.abc import Callable

import numpy as np

OBSERVATIONS, ACTIONS, HIDDEN, BATCH, EPISODE = 17, 6, 256, 256, 1000
WARM_UP = 6  # calls
DEVICE = os.environ.get("RACE_DEVICE", "cpu")


def arguments() -> tuple[str, dict[str, np.ndarray], str]:
    algo, rows, option = sys.argv[1], int(sys.argv[2]), sys.argv[3]
    rng = np.random.default_rng(0)
    states = rng.standard_normal((rows + 1, OBSERVATIONS), np.float32)
    discrete = algo.endswith("-discrete")
    log = {
        "observations": states[:-1],
        "actions": rng.integers(ACTIONS, size=rows) if discrete else 2 * rng.random((rows, ACTIONS), np.float32) - 1,
        "rewards": rng.standard_normal(rows, np.float32),
        "next_observations": states[1:],
        "terminations": np.zeros(rows, bool),
        "truncations": np.arange(rows) % EPISODE == EPISODE - 1,
    }
    return algo, log, option


class Turns:
    """Call `tick` after each piece of work. It blocks between turns, and ends the process when the race is over."""

    def __init__(self, warm_up: int = WARM_UP) -> None:
        self.warm_up = warm_up
        self.updates = self.operations = self.began = self.seconds = 0.0

    def tick(self, updates: int = 1, operations: float = 0) -> None:
        self.warm_up -= 1
        self.updates, self.operations = self.updates + updates, self.operations + operations
        if self.warm_up > 0 or time.perf_counter() - self.began < self.seconds:
            return
        if DEVICE == "cuda" and (torch := sys.modules.get("torch")):
            torch.cuda.synchronize()  # queued work is not done yet
        elapsed = time.perf_counter() - self.began
        print(
            "race", json.dumps({"rate": self.updates / elapsed, "gflops": self.operations / elapsed / 1e9}), flush=True
        )
        if not (line := sys.stdin.readline()):
            raise SystemExit
        self.updates, self.operations, self.seconds, self.began = 0, 0, float(line), time.perf_counter()


def serve(work: Callable[[], object], updates: int = 1, operations: float = 0) -> None:
    turns = Turns()
    while True:
        work()
        turns.tick(updates, operations)
