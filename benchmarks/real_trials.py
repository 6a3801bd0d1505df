"""`auto` on published trials, beside the plain mean: real_trials.py FOLDER.

The folder holds ACTG175.txt (from R's speff2trial), mimicHeartSteps.csv (from R's MRTAnalysis) and Hillstrom's e-mail
experiment as hillstrom.csv. It exits with an error if an answer is not as it should be.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import offrl_torch as offrl
from offrl_torch.evaluation.estimate import METHODS

BEFORE = ["age", "wtkg", "hemo", "homo", "drugs", "karnof", "race", "gender", "str2", "symptom", "cd40", "cd80"]
SAMPLES = 100


def margin(values: pd.Series | np.ndarray) -> float:
    return float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))


def show(name: str, found: offrl.Estimate, plain: pd.Series | np.ndarray) -> None:
    ours = f"{found.value:.4g} ({found.lower:.4g} to {found.upper:.4g})"
    print(f"| {name} | {ours} | {plain.mean():.4g} ± {margin(plain):.2g} |")
    assert found.lower < plain.mean() < found.upper and found.diagnostics["uncovered"] < 1e-4 and not found.withheld


def hiv(folder: Path) -> None:
    frame, arm = pd.read_csv(folder / "ACTG175.txt", sep=" "), offrl.always(1)
    columns = {"action": "arms", "reward": "cd420", "observations": BEFORE}
    whole = offrl.load_dataset(frame, columns=columns, ends="terminated")
    show("ACTG 175, arm 1", offrl.evaluate(arm, whole), whole.rewards[whole.actions == 1])
    for rows in (200, 428):
        parts = [whole.select(np.random.default_rng(seed).permutation(len(whole))[:rows]) for seed in range(SAMPLES)]
        found, plain = (
            [offrl.evaluate(arm, part) for part in parts],
            [part.rewards[part.actions == 1] for part in parts],
        )
        ours, held = (
            np.mean([each.upper - each.lower for each in found]) / 2,
            sum(each.lower < 404 < each.upper for each in found),
        )
        theirs = np.mean([*map(margin, plain)])
        print(f"| {rows} of its rows | ± {ours:.0f}; holds 404 in {held} of {SAMPLES} | ± {theirs:.0f} |")
        assert ours < theirs and held >= 0.9 * SAMPLES
    for method in METHODS:
        before, after = (
            offrl.evaluate(arm, each, method) for each in (parts[0], replace(parts[0], rewards=parts[0].rewards + 1000))
        )
        print(method, f"{before.value:.0f} ({before.lower:.0f} to {before.upper:.0f})", file=sys.stderr)
        assert np.allclose(
            [after.value, after.lower, after.upper], np.add([before.value, before.lower, before.upper], 1000), atol=1
        )


def heart_steps(folder: Path) -> None:
    frame = pd.read_csv(folder / "mimicHeartSteps.csv")
    chance = frame["rand_prob"] * frame["avail"]
    columns = {"episode": "userid", "step": "decision_point", "action": "intervention", "reward": "logstep_30min"}
    own = offrl.rule(lambda rows: {1: 0.6 * rows["avail"], 0: 1 - 0.6 * rows["avail"]})
    logged = frame.assign(propensity=np.where(frame["intervention"], chance, 1 - chance))
    for name, table in (("logged", logged), ("estimated", frame)):
        data = offrl.load_dataset(table, columns=columns, ends="terminated")
        show(
            f"HeartSteps, its own randomisation, {name} propensities",
            offrl.evaluate(own, data, gamma=1),
            data.episode_returns,
        )


def emails(folder: Path) -> None:
    frame = pd.read_csv(folder / "hillstrom.csv")
    for outcome in ("visit", "spend"):
        columns = {"action": "segment", "reward": outcome, "observations": list(frame.columns[:8])}
        found = offrl.evaluate(
            offrl.always("Mens E-Mail"), offrl.load_dataset(frame, columns=columns, ends="terminated")
        )
        show(f"Hillstrom, the men's e-mail, {outcome}", found, frame[outcome][frame["segment"] == "Mens E-Mail"])


if __name__ == "__main__":
    print("| question | `auto` | the plain mean |\n|---|---|---|")
    for trial in (hiv, heart_steps, emails):
        trial(Path(sys.argv[1]))
