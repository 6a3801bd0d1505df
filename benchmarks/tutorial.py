"""Runs the tutorial's own code on 100,000 stays, and checks its answer against the exact MDP."""

import contextlib
import re
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

page = (Path(__file__).parents[1] / "docs/tutorial.md").read_text("utf-8").replace("3_000", "100_000")
names: dict[str, Any] = {}
began = time.perf_counter()
with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    for block in re.findall(r"^```python\n(.*?)^```", page, re.M | re.S):
        exec(block, names)
world, policy, estimate = names["world"], names["policy"], names["estimate"]
actions = [5 * int(label[7]) + int(label[-1]) for label in policy.act({"state": np.arange(713)})]
truth = world.value(np.eye(25)[[*actions, 0, 0, 0]], 1)
print(f"clinicians {world.value(names['icu']['expert_policy'], 1):.3f}, policy {truth:.3f}")
print(f"estimate {estimate.value:.3f} ({estimate.lower:.3f} to {estimate.upper:.3f})")
print(f"{time.perf_counter() - began:.0f} seconds")
