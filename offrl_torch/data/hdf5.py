"""Flat HDF5 logs: legacy D4RL files, and d3rlpy 1.x dumps."""

from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from offrl_torch.data import columns, rows
from offrl_torch.data.dataset import Dataset

SUFFIXES = (".hdf5", ".h5")
NEEDED = ("observations", "actions", "rewards", "terminals")
OPTIONAL = ("next_observations", "timeouts", "episode_terminals", "infos/action_log_probs")
LARGEST = 64 << 30  # bytes, once read
RESET = 3  # a change this many times the largest usual one


def read(path: Path) -> Dataset:
    try:
        with h5py.File(path) as file:
            if lacking := [name for name in NEEDED if not isinstance(file.get(name), h5py.Dataset)]:
                raise ValueError(f"it has no array {lacking[0]!r}. For a Minari dataset, give its folder")
            names = [name for name in (*NEEDED, *OPTIONAL) if name in file]
            if nested := [name for name in names if not isinstance(file[name], h5py.Dataset)]:
                raise ValueError(f"{nested[0]} is a group, not an array")
            if (size := sum(file[name].nbytes for name in names)) > LARGEST:
                raise ValueError(f"its arrays take {size >> 30} GiB, and the most is {LARGEST >> 30}")
            log = {name: columns.numbers(name, file[name][()]) for name in names}
            discrete = "discrete_action" in file and bool(file["discrete_action"][()])
        return replace(_transitions(log, discrete), name=str(path.resolve()))
    except OSError as error:
        raise ValueError(f"{path} is damaged or cut off: {error}") from error
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _transitions(log: dict[str, np.ndarray], discrete: bool) -> Dataset:
    count = len(log["rewards"])
    for name, column in log.items():
        if len(column) != count or not count:
            raise ValueError(f"{name} has {len(column)} rows, and rewards has {count}" if count else "it has no rows")
    ended, cut, lasts = (
        columns.flags(name, log.get(name, np.zeros(count))) for name in ("terminals", "timeouts", "episode_terminals")
    )
    if "episode_terminals" in log:
        ended, cut = ended & lasts, ~ended & lasts
    else:
        ended &= ~np.append(_repeated(log, ended, cut), False)
    if "next_observations" in log and "timeouts" not in log:
        cut[:-1] |= ~ended[:-1] & ~_follows(log)
    cut[-1] |= not ended[-1]
    found: dict[str, np.ndarray] = {
        name: log[name] for name in ("observations", "next_observations", "actions", "rewards") if name in log
    }
    if discrete:
        found["actions"] = found["actions"].astype(np.int64)
    if (logs := log.get("infos/action_log_probs")) is not None and (
        probs := np.exp(logs.reshape(count, -1).sum(1, float))
    ).all():
        found["propensities"] = probs
    return rows.chain(found | {"terminations": ended, "truncations": cut})


def _follows(log: dict[str, np.ndarray]) -> np.ndarray:
    observations = log["observations"]
    return columns.follows(observations, log["next_observations"].reshape(observations.shape))


def _repeated(log: dict[str, np.ndarray], ended: np.ndarray, cut: np.ndarray) -> np.ndarray:
    """The terminal flags that the next row repeats with no reset between, as antmaze does near its goal.

    A one-step episode can look the same, so it takes a file in which nearly all repeats look so, and resets do not.
    """
    repeats, going_on = ended[:-1] & ended[1:] & ~cut[:-1], ~(ended | cut)[:-1]
    if not repeats.any() or not going_on.any():
        return np.zeros_like(repeats)
    if "next_observations" in log:
        smooth = _follows(log)
    else:
        changes = np.linalg.norm(np.diff(log["observations"].reshape(len(ended), -1).astype(float), axis=0), axis=1)
        smooth = changes <= RESET * np.quantile(changes[going_on], 0.99)
    resets = smooth[cut[:-1]] if cut[:-1].any() else smooth[ended[:-1] & ~ended[1:]]
    return repeats & smooth & (smooth[repeats].mean() > 0.9) & (resets.sum() <= len(resets) / 2)
