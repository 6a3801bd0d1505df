"""Seconds to an estimate. Run it on a quiet machine, after estimates.py has cached the peers' curves."""

import itertools
import json
import time

import known_tasks
import numpy as np
import torch
from random_problems import Problem

import offrl_torch as offrl


def timed(*question: object, **settings: object) -> tuple[float, float]:
    began = time.perf_counter()
    return offrl.evaluate(*question, device="cpu", **settings).value, time.perf_counter() - began


def beside_d3rlpy(name: str) -> None:
    """On one thread, as the peer ran. Errors are root mean squares over the near and the far target."""
    family, distances = known_tasks.family(name), ("near", "far")

    def stored(kind: str, distance: str, seed: int) -> dict:
        return json.loads((known_tasks.CACHE / f"estimates/{kind}-{name}-{distance}-{seed}.json").read_text())

    truths = np.array([stored("truth", distance, 0) for distance in distances])
    curves = np.array([stored("peers", distance, 1)["d3rlpy FQE"]["curve"] for distance in distances])
    errors = np.sqrt(np.mean((curves[..., 1].T - truths) ** 2, 1))
    logs = {distance: family.log(family.sizes[1], 1, distance) for distance in distances}
    for steps in (250, 500, 1000, 2000, 4000, 8000):
        began = time.perf_counter()
        fits = (offrl.FQE(data, family.targets[at], gamma=family.gamma, device="cpu") for at, data in logs.items())
        error = np.sqrt(np.mean((np.array([each.fit(steps).value for each in fits]) - truths) ** 2))
        if error <= errors.min():
            break
    ours, theirs = (time.perf_counter() - began) / 2, curves[:, errors.argmin(), 0].mean()
    print(f"{name}: d3rlpy's least error {errors.min():.2f} in {theirs:.1f} s; ours {error:.2f} in {ours:.1f} s")


def main() -> None:
    for name, method, size in (("lq", "auto", 2000), ("random", "auto", 8000), ("random", "wpdis", 80_000)):
        family = known_tasks.family(name)
        data = family.log(size, 0, "near")
        seconds = timed(family.targets["near"], data, method, gamma=family.gamma)[1]
        print(f"{name}, {method}, {len(data):,} transitions: {seconds:.1f} s", flush=True)
    sizes = (1, 2000, 30), (1, 2000, 100), (1, 100_000, 30), (4, 100_000, 30), (50, 100_000, 30), (50, 100_000, 100)
    for (steps, rows, columns), choices in itertools.product(sizes, (3, 0)):
        fixed = {"steps": steps, "rows": rows, "columns": columns, "choices": choices, "dimensions": 2, "real": ""}
        fixed |= {"ends": "hazard" if steps > 1 and columns > 30 else "deadline", "shape": "products", "logger": "mild"}
        problem = Problem.draw(
            "development", 3, **fixed, propensities=False, **{"target": "near"} if steps == 4 else {}
        )
        seconds = timed(problem.policy, problem.log(), gamma=problem.gamma)[1]
        print(f"{rows:,} rows, {columns} columns, {steps} steps, {choices or 'continuous'} actions: {seconds:.1f} s")
    torch.set_num_threads(1)
    for name in ("lq", "pendulum", "cartpole"):
        beside_d3rlpy(name)


if __name__ == "__main__":
    main()
