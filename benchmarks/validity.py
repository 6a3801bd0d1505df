"""Do `auto`'s intervals and verdicts hold on random problems, and what does that cost in power?

validity: coverage and false verdicts, by slice. power: widths and verdicts beside AIPW with the true nuisances.
trials: widths beside an arm's plain mean. peers: errors beside EconML and Open Bandit Pipeline.
Results are cached under benchmarks/results/, so a pass can be stopped and taken up again.
"""

import argparse
import functools
import json
import multiprocessing
import subprocess
import tempfile
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import peers
from known_tasks import CACHE
from random_problems import SHAPES, Problem
from scipy import stats

import offrl_torch as offrl
from offrl_torch.engine.workers import working

Row = dict[str, Any]
OFFSETS = {"validity": 0, "power": 100_000, "trials": 200_000, "peers": 300_000}


def problem_of(options: argparse.Namespace, index: int) -> Problem:
    draw = functools.partial(Problem.draw, options.family, index + OFFSETS[options.part], options.trials)
    if options.part == "validity":
        return draw()
    rng = np.random.default_rng(index)
    fixed = {"steps": 1, "ends": "deadline", "choices": int(rng.choice([2, 2, 3, 4]))}
    if options.part == "trials":
        rows, columns = int(rng.integers(150, 500)), int(rng.integers(10, 40))
        return draw(**fixed, rows=rows, columns=columns, logger="uniform", target="constant")
    if options.part == "peers":
        rows = int(np.exp(rng.uniform(np.log(200), np.log(10_000))))
        return draw(**fixed, rows=rows, logger=str(rng.choice(["uniform", "mild", "sharp"])))
    fixed |= {"logger": str(rng.choice(["uniform", "mild"])), "target": str(rng.choice(["constant", "personal"]))}
    problem = draw(**fixed, noise=str(rng.choice(["normal", "skewed", "student"])))
    problem = replace(problem, rows=max(50 * problem.columns, 200))
    large, scale = replace(problem, rows=40_000), problem.parts["units"][1]
    for _ in range(3):  # a bonus for the target's action, that makes its gain four standard errors
        gains = large.oracle(data := large.log()) - data.rewards
        agreement = (
            (large.policy(data.observations) * large.logging(data.observations[:, : large.drivers])).sum(1).mean()
        )
        lacking = 4 * gains.std() / problem.rows**0.5 - (large.value() - logged_value(large))
        large = replace(large, bonus=large.bonus + lacking / scale / (1 - agreement))
    return replace(problem, bonus=large.bonus)


def logged_value(problem: Problem) -> float:
    return problem.value(logging=True)


def compute(options: argparse.Namespace, index: int) -> Row:
    problem = problem_of(options, index)
    data, began = problem.log(), time.perf_counter()
    found = offrl.evaluate(problem.policy, data, gamma=problem.gamma, device="cpu")
    row = asdict(problem) | {"trials": None, "seconds": time.perf_counter() - began, "verdict": found.verdict}
    row |= {"value": found.value, "lower": found.lower, "upper": found.upper, "estimators": " ".join(found.estimates)}
    row |= {"outside": found.diagnostics["uncovered"], "truth": problem.value()}
    if options.part == "validity":
        return row | {"logged": logged_value(problem), "difference": found.difference}
    row["oracle"] = problem.oracle(data).std() / len(data) ** 0.5
    if options.part == "trials":
        arm = data.rewards[data.actions == problem.parts["action"]]
        row["plain"] = 2 * stats.t.ppf(0.975, len(arm) - 1) * stats.sem(arm)
    return row | (ask_peers(problem, data) if options.part == "peers" else {})


def ask_peers(problem: Problem, data: offrl.Dataset) -> Row:
    given = {"observations": data.observations, "actions": data.actions, "rewards": data.rewards}
    given |= {"probs": problem.policy(data.observations)} | (
        {"propensities": data.propensities} if problem.propensities else {}
    )
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := f"{folder}/log.npz", **given)
        commands = (
            [peers.python(name), peers.HERE / "workers/peer_one_step.py", name, path] for name in ("econml", "obp")
        )
        printed = (subprocess.run(each, check=True, stdout=subprocess.PIPE, text=True).stdout for each in commands)
        return {"peers": {name: value for text in printed for name, value in json.loads(text.splitlines()[-1]).items()}}


def cached(options: argparse.Namespace, index: int) -> Row:
    if not (path := CACHE / f"validity/{options.family}-{options.part}-{index}.json").exists():
        with working(1):
            row = compute(options, index)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(row))
    return json.loads(path.read_text())


def slices(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    keys = {
        "steps": pd.cut(rows.steps, [0, 1, 5, 30, 200], labels=["1", "2-5", "6-30", "31-200"]),
        "rows": pd.cut(rows.rows, [0, 1000, 10_000, 100_000], labels=["200-1,000", "1,000-10,000", "10,000-100,000"]),
        "columns": pd.cut(rows["columns"], [0, 9, 30, 100], labels=["2-9", "10-30", "31-100"]),
        "logger": rows.logger,
        "actions": rows.choices.map(lambda count: "discrete" if count else "continuous"),
        "propensities": rows.propensities.map({True: "logged", False: "estimated"}),
        "covariates": rows.real.map(lambda name: "real" if name else "synthetic"),
        **{name: rows[name] for name in ("shape", "noise", "ends")},
    }
    parts = {f"{name} {value}": part for name, key in keys.items() for value, part in rows.groupby(key, observed=True)}
    return {"all": rows} | parts


def report(part: str, rows: pd.DataFrame) -> None:
    rows = rows.assign(holds=(rows.lower <= rows.truth) & (rows.truth <= rows.upper), width=rows.upper - rows.lower)
    better = rows.verdict == "better"
    if part == "validity":
        # Where actions change nothing, what the two simulations differ by is their own noise.
        no_better, bounded = (rows.effect == 0) | (rows.truth <= rows.logged), np.isfinite(rows.width)
        print('| slice | problems | holds | bounded | holds if bounded | no better | their "better" | others\' |')
        for name, own in slices(rows).items():
            at = rows.index.isin(own.index)
            cells = own.holds.mean(), bounded[at].mean(), rows.holds[at & bounded].mean()
            print(f"| {name} | {len(own)} |", *(f"{cell:.0%} |" for cell in cells), f"{no_better[at].sum()} |", end=" ")
            print(f"{better[at & no_better].mean():.1%} | {better[at & ~no_better].mean():.0%} |")
    elif part == "peers":
        values = pd.DataFrame(list(rows.peers)).assign(auto=rows.value)
        errors = values.sub(rows.truth, axis=0).div(rows.oracle, axis=0)
        tame = errors[errors.abs().max(axis=1) < 20]  # a peer's unclipped propensities can make its error any size
        columns = {"median": errors.abs().median(), "above 20": (errors.abs() > 20).sum()}
        print(pd.DataFrame(columns | {f"root mean square of {len(tame)}": (tame**2).mean() ** 0.5}).round(2))
    else:
        ratios = rows.width / (rows.plain if part == "trials" else 2 * 1.96 * rows.oracle)
        print('| slice | problems | holds | width ratio: median | 90th percentile | "better" |')
        for name, own in slices(rows).items():
            (low, high), power = ratios[own.index].quantile([0.5, 0.9]), better[own.index].mean()
            print(f"| {name} | {len(own)} | {own.holds.mean():.0%} | {low:.2f} | {high:.2f} | {power:.0%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=OFFSETS)
    parser.add_argument("--family", choices=SHAPES, default="final")
    parser.add_argument("--problems", type=int, default=600)
    parser.add_argument("--trials", type=Path, help="a folder with ACTG175.txt and hillstrom.csv, for their covariates")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    for name in ("econml", "obp") if options.part == "peers" else ():
        peers.python(name)
    with multiprocessing.get_context("spawn").Pool(options.workers) as pool:
        report(options.part, pd.DataFrame(pool.map(functools.partial(cached, options), range(options.problems), 1)))


if __name__ == "__main__":
    main()
