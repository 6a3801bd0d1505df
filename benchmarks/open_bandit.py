"""The uniform policy's click rate, from the Thompson-sampling logs of the Open Bandit Dataset (Saito et al., 2020)."""

import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
from known_tasks import CACHE

import offrl_torch as offrl

if not list(CACHE.glob("obp*.whl")):
    subprocess.run(
        [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "-d", CACHE, "obp==0.4.1"], check=True
    )
columns = {"action": "item_id", "reward": "click", "propensity": "propensity_score", "observations": ["position"]}
print("| campaign | method | value | lower | upper | effective size | verdict |")
with zipfile.ZipFile(next(CACHE.glob("obp*.whl"))) as wheel:
    for campaign in ("all", "men", "women"):
        frame = pd.read_csv(wheel.open(f"obp/dataset/obd/bts/{campaign}/{campaign}.csv"))
        data, count = offrl.load_dataset(frame, columns=columns, ends="terminated"), frame["item_id"].nunique()
        for method in ("is", "wis", "auto"):
            found = offrl.evaluate(lambda rows, count=count: np.full((len(rows), count), 1 / count), data, method)
            cells = " | ".join(f"{number:.6f}" for number in (found.value, found.lower, found.upper))
            print(f"| {campaign} | {method} | {cells} | {found.diagnostics['effective_size']:.0f} | {found.verdict} |")
