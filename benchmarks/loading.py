"""Seconds to read Minari datasets of Hopper's shape, beside `iterate_episodes`, and the peak memory of a read."""

import argparse
import os
import tempfile
import time
import tracemalloc
from collections.abc import Callable

import minari
import numpy as np

import offrl_torch as offrl


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def measure(rows: int, episodes: int) -> None:
    rng, ends = np.random.default_rng(0), np.arange(rows) % (rows // episodes) == rows // episodes - 1
    states, name = rng.standard_normal((rows + 1, 11), np.float32), f"bench/rows-{rows}-{episodes}-v0"
    actions, rewards = rng.random((rows, 3), np.float32), rng.random(rows)
    offrl.to_minari(offrl.Dataset.from_arrays(states[:-1], actions, rewards, states[1:], ends), name)
    theirs = seconds(lambda: list(minari.load_dataset(name).iterate_episodes()))
    first, again = (seconds(lambda: offrl.load_dataset(name)) for _ in range(2))
    tracemalloc.start()
    offrl.load_dataset(name)
    peak = tracemalloc.get_traced_memory()[1] / (rows * 4 * 16)
    tracemalloc.stop()
    print(f"| {rows:,} | {episodes:,} | {theirs:.1f} | {first:.1f} | {again:.2f} | {peak:.1f} |", flush=True)


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("| transitions | episodes | iterate_episodes | first load | later loads | NumPy's peak, over packed |")
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"MINARI_DATASETS_PATH": folder, "XDG_CACHE_HOME": folder}
        for size in ((1_000_000, 1_000), (1_000_000, 50_000), (10_000_000, 10_000)):
            measure(*size)
