"""The trainers of the unfinished runs in tests/stored/runs. Their data are arithmetic, and so never change."""

import numpy as np
import pandas as pd
from torch import nn

import offrl_torch as offrl

ROWS = np.arange(48)
STATES, MEASURED = ROWS % 3, np.stack([ROWS % 5, ROWS % 7], 1) / 4
IMAGES = ((ROWS[:, None] * np.arange(64)) % 251).astype(np.uint8).reshape(-1, 8, 8)
CHOICES, DOSES = ROWS // 3 % 2, ROWS % 9 / 4 - 1
TINY = {"hidden": (3,), "batch_size": 8, "device": "cpu", "steps": 12}
ENCODER = nn.Sequential(nn.Linear(2, 2), nn.Tanh())


def logs(observations, actions):
    following, ends = np.roll(observations, -1, 0), ROWS % 2 == 1
    return offrl.Dataset.from_arrays(observations, actions, ROWS % 4 + actions, following, ends)


def records():
    columns = {"ward": np.array(["east", "west", "north"])[STATES], "pressure": MEASURED[:, 0], "reward": ROWS % 4}
    return offrl.load_dataset(pd.DataFrame(columns | {"action": np.array(["a", "b"])[CHOICES]}), ends="terminated")


RUNS = {
    "v2-actor": lambda **now: offrl.PSPI(logs(MEASURED, DOSES), rounds=2, eta=0.15, beta=0.5, **now, **TINY),
    "v2-pevi": lambda **now: offrl.PEVI(logs(MEASURED, DOSES), actor_lr=1e-3, push=1, **now, **TINY),
    "v3-table": lambda: offrl.PSPI(logs(STATES, CHOICES), rounds=12, **TINY),
    "v3-linear": lambda: offrl.BiLevel(logs(MEASURED, CHOICES), features=np.asarray, rounds=12, **TINY),
    "v3-softmax": lambda: offrl.PSPI(logs(MEASURED, CHOICES), rounds=3, **TINY),
    "v3-mixture": lambda: offrl.PSPI(logs(MEASURED, CHOICES), rounds=3, output="mixture", **TINY),
    "v3-actor": lambda: offrl.PSPI(logs(MEASURED, DOSES), rounds=2, **TINY),
    "v3-pevi": lambda: offrl.PEVI(logs(MEASURED, DOSES), **TINY),
    "v3-clock": lambda: offrl.FQI(logs(MEASURED, CHOICES), horizon=2, **TINY),
    "v3-cnn": lambda: offrl.BC(logs(IMAGES, CHOICES), **TINY),
    "v3-records": lambda: offrl.BC(records(), **TINY),
    "v3-encoder": lambda: offrl.BC(logs(MEASURED, DOSES), encoder=ENCODER, **TINY),
    "v4-bilevel": lambda: offrl.BiLevel(logs(MEASURED, DOSES), rounds=2, regularisation=1, **TINY),
    "v4-fpi": lambda: offrl.FPI(logs(MEASURED, CHOICES), rounds=3, **TINY),
    "v4-iql": lambda: offrl.IQL(logs(MEASURED, DOSES), **TINY),
    "v4-cql": lambda: offrl.CQL(logs(MEASURED, DOSES), **TINY),
    "v5-table": lambda: offrl.PSPI(logs(STATES, CHOICES), rounds=12, horizon=2, **TINY),
    "v5-bilevel": lambda: offrl.BiLevel(logs(MEASURED, DOSES), rounds=2, regularisation=1, **TINY),
    "v5-rollouts": lambda: offrl.PSPI(logs(MEASURED, DOSES), backups="model", disagreement_budget=1.5, **TINY),
    "v5-pevi": lambda: offrl.PEVI(logs(MEASURED, DOSES), **TINY),
}
ESTIMATOR_RUNS = {
    "v4-mwl": lambda: offrl.MWL(logs(MEASURED, CHOICES), offrl.always(1), **TINY),
    "v4-dice": lambda: offrl.DICE(logs(MEASURED, CHOICES), offrl.always(1), **TINY),
}


def ruled(discrete):
    """Logs of a rule with some dither, which stored format 4's models of the logging policy were fitted to."""
    rows = np.arange(600)
    observations = np.stack([rows * 37 % 101, rows * 53 % 97], 1) / 50 - 1
    dither, corner = rows * 29 % 31 / 30, (observations > 0.1).all(1)
    actions = 1 * (corner ^ (observations.sum(1) < -1.2)) if discrete else observations[:, 0] + corner + dither / 4
    return offrl.Dataset.from_arrays(observations, actions, dither + actions, observations, np.ones(600))
