"""Returns of final policies, over seeds, on any dataset that has an environment.

    python benchmarks/returns.py cartpole-mixed bc pspi pspi:output=mixture --seeds 5
    python benchmarks/returns.py mujoco/halfcheetah/medium-v0 td3bc d3rlpy/td3bc --steps 30000 --episodes 10

A contestant is a learner with optional settings, or d3rlpy/td3bc or d3rlpy/iql.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import peers
import yaml

import offrl_torch as offrl

COLUMNS = ("observations", "actions", "rewards", "terminations", "truncations")


def ours(contestant: str, data: offrl.Dataset, seed: int, options: argparse.Namespace) -> dict[str, float]:
    algo, *pairs = contestant.split(":")
    settings = {name: yaml.safe_load(value) for name, value in (pair.split("=") for pair in pairs)}
    trainer = getattr(offrl, next(name for name in offrl.__all__ if name.lower() == algo))(data, seed=seed, **settings)
    began = time.perf_counter()
    policy = trainer.fit(options.steps)
    found = {"seconds": time.perf_counter() - began, "critic's start value": trainer.curves(policy).get("value/start")}
    found["return"] = offrl.rollout(policy, data.env.make(), options.episodes).mean
    return {name: value for name, value in found.items() if value is not None}


def d3rlpy(contestant: str, data: offrl.Dataset, seed: int, options: argparse.Namespace) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        arrays = Path(folder) / "arrays.npz"
        np.savez(arrays, **{name: getattr(data, name).astype(bool if name in COLUMNS[3:] else "f") for name in COLUMNS})
        given = [contestant.removeprefix("d3rlpy/"), arrays, data.env.id, options.steps, seed, options.episodes]
        command = [peers.python("d3rlpy"), peers.HERE / "workers/d3rlpy_returns.py", *map(str, given)]
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(printed.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", help="a built-in name, a Minari id or a folder")
    parser.add_argument("contestants", nargs="+")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--episodes", type=int, default=50)
    parser.add_argument("--steps", type=int, help="by default each learner's own; d3rlpy needs it")
    options = parser.parse_args()
    if not options.steps and any(contestant.startswith("d3rlpy/") for contestant in options.contestants):
        parser.error("d3rlpy needs --steps")
    data = offrl.load_dataset(options.dataset)
    print(f"{data}, logged return {data.episode_returns.mean():.0f}")
    for contestant in options.contestants:
        for seed in range(options.seeds):
            found = (d3rlpy if contestant.startswith("d3rlpy/") else ours)(contestant, data, seed, options)
            print(
                f"{contestant}, seed {seed}:",
                ", ".join(f"{name} {value:.1f}" for name, value in found.items()),
                flush=True,
            )


if __name__ == "__main__":
    main()
