"""The clock of a quality run. It is shared by every contestant's worker, and so needs only the standard library."""

import json
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path

POINTS = 4  # on a learning curve, the last of which is the final policy


class Budget:
    """Reads the job that `quality.py` wrote, and starts the clock.

    On one core the clock is the process's own time, which other work on the machine does not disturb.
    """

    def __init__(self) -> None:
        self.folder = Path(sys.argv[1])
        self.job = json.loads((self.folder / "job.json").read_text())
        self.clock = time.process_time if self.job["cores"] == 1 else time.perf_counter
        self.points: list[dict[str, float]] = []
        self.start()

    def start(self) -> None:
        self.began = self.clock()

    def spent(self, updates: int, planned: int | None, save: Callable[[Path], None]) -> bool:
        """Keeps the policy at each quarter of the run, off the clock, and says whether the run is over."""
        now = self.clock()
        share = max((now - self.began) / (self.job["seconds"] or math.inf), updates / (planned or math.inf))
        if share * POINTS >= len(self.points) + 1:
            save(self.folder / f"policy{len(self.points)}")
            self.points.append({"seconds": now - self.began, "updates": updates})
            (self.folder / "points.json").write_text(json.dumps(self.points))
            self.began += self.clock() - now
        return share >= 1
