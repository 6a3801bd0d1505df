"""Error and honesty of estimators, and the choices of `rank`, on tasks whose values are known.

Every result is cached under benchmarks/results/, so a pass can be stopped and taken up again. Hopper needs
--hopper, the Minari id of a dataset to clone its logger from.
"""

import argparse
import functools
import json
import multiprocessing
import subprocess
import tempfile
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import known_tasks
import numpy as np
import peers
import torch
from scipy.stats import spearmanr

import offrl_torch as offrl

TABULAR, NEURAL = ["random", "gridworld", "sepsis"], ["lq", "pendulum", "hopper", "cartpole"]
CANDIDATES = np.linspace(0, 1, 10)


class Job(NamedTuple):
    method: str  # one of evaluate's, or peers, rank or truth
    family: str
    distance: str
    seed: int


def cached(options: argparse.Namespace, job: Job) -> Any:
    path = known_tasks.CACHE / "estimates" / ("-".join(map(str, job)) + ".json")
    if not path.exists():
        torch.set_num_threads(options.threads)
        found = compute(options, job)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(found))
    return json.loads(path.read_text())


def compute(options: argparse.Namespace, job: Job) -> Any:
    family = known_tasks.family(job.family, options.hopper)
    if job.method == "truth":
        return family.value(
            family.blend(CANDIDATES[job.seed]) if job.distance == "blend" else family.targets[job.distance]
        )
    data = family.log(family.sizes[job.seed % 2], job.seed, job.distance)
    if job.method == "peers":
        return ask_peers(options, family, data, family.targets[job.distance])
    settings, began = {"gamma": family.gamma, "device": options.device, "progress": False}, time.perf_counter()
    if job.method == "rank":
        ranking = offrl.rank([family.blend(share) for share in CANDIDATES], data, **settings)
        return [ranking.scores[str(place)] for place in range(len(CANDIDATES))]
    found = offrl.evaluate(family.targets[job.distance], data, job.method, **settings)
    return {
        job.method: {
            "value": found.value,
            "lower": found.lower,
            "upper": found.upper,
            "seconds": time.perf_counter() - began,
        }
    }


def ask_peers(options: argparse.Namespace, family: known_tasks.Family, data: offrl.Dataset, target: Callable) -> Any:
    columns = {
        name: getattr(data, name) for name in ("observations", "actions", "rewards", "terminations", "propensities")
    }
    with tempfile.TemporaryDirectory() as folder:
        np.savez(
            f"{folder}/log.npz", **columns, ends=data.terminations | data.truncations, answers=target(data.observations)
        )
        given = [f"{folder}/log.npz", str(family.gamma), str(options.peer_steps), f"{options.device}:0"]
        command = [peers.python("scope"), peers.HERE / "workers/peer_estimates.py", *given]
        return json.loads(
            subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()[-1]
        )


def jobs(options: argparse.Namespace, family: str, method: str) -> list[Job]:
    tabular = family in TABULAR
    if method == "rank":
        return [Job(method, family, "near", seed) for seed in range(20 if tabular else options.rankings)]
    count = options.peer_datasets if method == "peers" else options.tabular if tabular else options.neural
    return [
        Job(method, family, options.distances[at % len(options.distances)], at // len(options.distances))
        for at in range(count)
    ]


def report(options: argparse.Namespace, family: str) -> None:
    """Errors are over the datasets that the peers ran on too, in units of the family's largest true value."""
    rows: dict[str, dict[tuple[str, int], dict[str, float]]] = {}
    for method in set(options.methods) - {"rank"}:
        for job in jobs(options, family, method):
            truth = cached(options, Job("truth", family, job.distance, 0))
            for name, found in cached(options, job).items():
                rows.setdefault(name, {})[job.distance, job.seed] = found | {"truth": truth}
    unit = max(abs(cached(options, Job("truth", family, distance, 0))) for distance in options.distances)
    shared = set.intersection(*map(set, rows.values())) if rows else set()
    for name, found in sorted(rows.items()):
        errors = {key: (each["value"] - each["truth"]) / unit for key, each in found.items()}
        parts = ([errors[key] for key in shared if (key[0] == "outside") == outside] for outside in (False, True))
        cells = [f"{np.sqrt(np.mean(np.square(part))):.3f}" if part else "" for part in parts]
        if "lower" in next(iter(found.values())):
            holds = {key: each["lower"] <= each["truth"] <= each["upper"] for key, each in found.items()}
            for distance in options.distances:
                held = [holds[key] for key in holds if key[0] == distance]
                cells.append(f"{sum(held)}/{len(held)}")
            near = [each for key, each in found.items() if key[0] == "near" and key[1] % 2]
            spread = np.sqrt(np.mean([(each["value"] - each["truth"]) ** 2 for each in near])) if near else np.nan
            cells.append(f"{np.mean([each['upper'] - each['lower'] for each in near] or np.nan) / (3.92 * spread):.1f}")
        print(f"| {family} | {name} | {' | '.join(cells)} |")
    if "rank" in options.methods:
        truths = np.array([cached(options, Job("truth", family, "blend", place)) for place in range(len(CANDIDATES))])
        scores = [cached(options, job) for job in jobs(options, family, "rank")]
        regret = np.mean([(truths.max() - truths[np.argmax(each)]) / np.ptp(truths) for each in scores])
        agreement = np.mean([spearmanr(truths, each)[0] for each in scores])
        print(f"| {family} | rank | regret {regret:.1%} | Spearman {agreement:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=TABULAR + NEURAL)
    parser.add_argument("--methods", nargs="+", default=["auto", "peers", "rank"])
    parser.add_argument("--distances", nargs="+", default=list(known_tasks.DISTANCES))
    for name, default in {"tabular": 201, "neural": 39, "peer-datasets": 12, "rankings": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help="datasets for each family")
    parser.add_argument("--peer-steps", type=int, default=4000)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--hopper", default="")
    options = parser.parse_args()
    families = [name for name in options.families if name != "hopper" or options.hopper]
    truths = [Job("truth", family, distance, 0) for family in families for distance in options.distances]
    if "rank" in options.methods:
        truths += [Job("truth", family, "blend", place) for family in families for place in range(len(CANDIDATES))]
    work = [job for method in options.methods for family in families for job in jobs(options, family, method)]
    for family in families:  # downloads and clones happen once, before the workers start
        known_tasks.family(family, options.hopper)
    with multiprocessing.get_context("spawn").Pool(options.workers) as pool:
        pool.map(
            functools.partial(cached, options),
            sorted(work, key=lambda job: (job.method != "rank", job.seed)) + truths,
            1,
        )
    held = " | ".join(f"holds, {distance}" for distance in options.distances)
    print(f"| family | estimator | error, covered | error, outside | {held} | width over need |")
    for family in families:
        report(options, family)


if __name__ == "__main__":
    main()
