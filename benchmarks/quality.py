"""The simulator's scores of final policies, when every contestant gets the same time.

    python benchmarks/quality.py                                       the tasks and contestants of quality/local.yaml
    python benchmarks/quality.py --config benchmarks/quality/official.yaml
    python benchmarks/quality.py 'tasks=[cartpole-mixed]' 'contestants=[bc,"pspi:beta=2"]' seeds=5

A contestant is a learner with optional settings, or one of d3rlpy's. Each finished run is kept, so a rerun makes only
the missing ones, and `run=false` reports those that are there. Ours are in the folder `results`, and d3rlpy's in
quality/d3rlpy/. `results=benchmarks/quality/published run=false` reports the runs behind docs/results.md.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import peers
import torch
from omegaconf import OmegaConf
from quality_report import report
from quality_tasks import Rule, task

import offrl_torch as offrl
from offrl_torch.storage import write_atomically

HERE = Path(__file__).parent
CURVE_EPISODES = 3
CONTINUOUS_ONLY = ("d3rlpy/td3bc", "d3rlpy/iql")
SCORING = threading.Lock()  # Gymnasium imports an environment on first use, which two threads cannot do at once
Job = dict[str, Any]


def is_peer(contestant: str) -> bool:
    return contestant.startswith("d3rlpy/")


def vectors(data: offrl.Dataset, observations: np.ndarray | dict[str, Any]) -> np.ndarray:
    """What d3rlpy's networks read."""
    if isinstance(observations, dict):
        observations = data.schema.flatten(observations)[0]
    space = data.observation_space
    return (
        np.eye(space.n, dtype="f")[observations] if isinstance(space, gym.spaces.Discrete) else observations.astype("f")
    )


def write_arrays(data: offrl.Dataset, path: Path) -> None:
    space = data.action_space
    discrete = isinstance(space, gym.spaces.Discrete)
    np.savez(
        path,
        observations=vectors(data, data.observations),
        actions=data.actions if discrete else data.actions.astype("f"),
        rewards=data.rewards.astype("f"),
        terminals=data.terminations,
        timeouts=data.truncations & ~data.terminations,
        bounds=space.n if discrete else [space.low, space.high],
    )


def load(path: Path, data: offrl.Dataset) -> Rule:
    if path.suffix != ".pt2":
        return offrl.load_policy(path)
    program, space = torch.export.load(path).module(), data.action_space

    @torch.no_grad()
    def act(observations: np.ndarray) -> np.ndarray:
        actions = program(torch.from_numpy(vectors(data, observations))).numpy()
        return (
            np.eye(space.n)[actions] if isinstance(space, gym.spaces.Discrete) else actions.clip(space.low, space.high)
        )

    return act


def result_path(job: Job, results: str) -> Path:
    name = f"{job['contestant']}, seed {job['seed']}.json".replace("/", " ").replace(":", " ")
    budget = f"{job['seconds']}s-{job['steps']}steps-{job['cores']}cores"
    folder = HERE / "quality/d3rlpy" if is_peer(job["contestant"]) else Path(results)
    return folder / budget / job["task"].replace("/", "-") / name


def run(job: Job, result: Path) -> None:
    """Writes its scores to `result`, and beside that our final policy."""
    problem, peer = task(job["task"]), is_peer(job["contestant"])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "job.json").write_text(json.dumps(job))
        if peer:
            write_arrays(problem.data, folder / "arrays.npz")
        python, worker = (peers.python("d3rlpy"), "train_d3rlpy.py") if peer else (sys.executable, "train_ours.py")
        threads = {"OMP_NUM_THREADS": str(job["cores"])}
        ended = subprocess.run(
            [python, HERE / "workers" / worker, folder], env=os.environ | threads, capture_output=True
        )
        if ended.returncode:
            return print(f"{job} failed:\n{ended.stderr.decode()}", file=sys.stderr)
        points = json.loads((folder / "points.json").read_text())
        for point, path in zip(points, sorted(folder.glob("policy*")), strict=True):
            episodes = job["episodes"] if point is points[-1] else CURVE_EPISODES
            with SCORING:
                point["scores"] = problem.scores(load(path, problem.data), episodes)
        if not peer:
            write_atomically(result.with_suffix(path.suffix), path.read_bytes())
    write_atomically(result, json.dumps(job | {"points": points}).encode())
    print(f"{job['task']}, {job['contestant']}, seed {job['seed']}: {np.mean(points[-1]['scores']):.1f}", flush=True)


def jobs(config: Any) -> list[Job]:
    """Seed by seed, so that a run that is cut short still has whole rows."""
    budget = {name: config[name] for name in ("seconds", "steps", "cores", "episodes")}
    return [
        {"task": name, "contestant": contestant, "seed": seed, **budget}
        | ({"seconds": config.peer_seconds} if is_peer(contestant) else {})
        for seed in range(max(config.seeds, config.peer_seeds))
        for contestant in config.contestants
        for name in config.tasks
        if seed < (config.peer_seeds if is_peer(contestant) else config.seeds)
        if not (contestant in CONTINUOUS_ONLY and isinstance(task(name).data.action_space, gym.spaces.Discrete))
    ]


def configured(description: str | None) -> Any:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--config", type=Path, default=HERE / "quality/local.yaml")
    parser.add_argument("overrides", nargs="*", help="name=value, for any name in the config")
    options = parser.parse_args()
    config = OmegaConf.merge(OmegaConf.load(HERE / "quality/local.yaml"), OmegaConf.load(options.config))
    OmegaConf.set_struct(config, True)
    config.merge_with_dotlist(options.overrides)
    return config


def main() -> None:
    config = configured(__doc__)
    planned = {result_path(job, config.results): job for job in jobs(config)}
    if config.run:
        with ThreadPoolExecutor(config.jobs) as pool:
            list(pool.map(lambda path: run(planned[path], path), [path for path in planned if not path.exists()]))
    report([json.loads(path.read_text()) for path in planned if path.exists()], config)


if __name__ == "__main__":
    main()
