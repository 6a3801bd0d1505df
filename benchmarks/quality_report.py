"""The quality benchmark's table, and its learning curves."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from quality_tasks import task
from scipy.special import stdtrit

Runs = dict[tuple[str, str], list[dict[str, Any]]]  # of a task and a contestant


def final_scores(runs: list[dict[str, Any]]) -> np.ndarray:
    return np.array([np.mean(run["points"][-1]["scores"]) for run in runs])


def cell(scores: np.ndarray) -> str:
    """The mean over seeds, with its 95% interval if there are several."""
    if len(scores) < 2:
        return f"{scores.mean():.1f}" if len(scores) else ""
    return f"{scores.mean():.1f} ± {stdtrit(len(scores) - 1, 0.975) * scores.std(ddof=1) / len(scores) ** 0.5:.1f}"


def logged_score(name: str) -> float:
    """A normalised task's episodes are weighted by length, as the transitions are."""
    problem = task(name)
    weights = problem.data.episode_lengths if "/" in name else None
    return problem.score(np.average(problem.data.episode_returns, weights=weights))


def table(runs: Runs, tasks: list[str], contestants: list[str], held_out: list[str]) -> list[list[str]]:
    def row(label: str, names: list[str]) -> list[str]:
        """A mean over tasks uses the seeds that all of them have."""
        scores = [[final_scores(runs[name, contestant]) for name in names] for contestant in contestants]
        means = [np.mean([each[: min(map(len, own))] for each in own], 0) for own in scores]
        return [label, f"{np.mean([logged_score(name) for name in names]):.1f}", *map(cell, means)]

    normalised = [name for name in tasks if "/" in name]
    unseen = [name for name in normalised if any(part in name for part in held_out)]
    groups = {
        "mean, without the held-out tasks": [name for name in normalised if name not in unseen],
        "mean, held out": unseen,
        "mean": normalised,
    }
    seconds = [
        [run["points"][-1]["seconds"] for name in normalised or tasks for run in runs[name, each]]
        for each in contestants
    ]
    return [
        ["", "logged", *contestants],
        ["---"] * (2 + len(contestants)),
        *(row(name, [name]) for name in normalised),
        *(row(label, names) for label, names in groups.items() if len(names) > 1),
        *(row(name, [name]) for name in tasks if name not in normalised),
        ["mean seconds a run", "", *(f"{np.mean(each):.0f}" if each else "" for each in seconds)],
    ]


def draw(runs: Runs, tasks: list[str], contestants: list[str], path: Path) -> None:
    rows = -(-len(tasks) // 3)
    figure = Figure((11, 2.8 * rows + 0.6), layout="constrained")
    lines = {}
    for place, name in enumerate(tasks, 1):
        axes = figure.add_subplot(rows, 3, place, title=name, xlabel="seconds", ylabel="score")
        lines["logged"] = axes.axhline(logged_score(name), color="grey", linestyle=":")
        for index, contestant in enumerate(contestants):
            curves = [
                [(at["seconds"], np.mean(at["scores"])) for at in run["points"]] for run in runs[name, contestant]
            ]
            if curves:
                mean = np.mean([curve for curve in curves if len(curve) == len(curves[0])], 0)
                (lines[contestant],) = axes.plot(
                    *mean.T, "o--" if "/" in contestant else "o-", color=f"C{index}", markersize=3
                )
        axes.set_xlim(left=0)
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=5)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=80)


def report(results: list[dict[str, Any]], config: Any) -> None:
    runs: Runs = defaultdict(list)
    for result in results:
        runs[result["task"], result["contestant"]].append(result)
    tasks, contestants = list(config.tasks), list(config.contestants)
    print(*(f"| {' | '.join(row)} |" for row in table(runs, tasks, contestants, config.held_out)), sep="\n")
    draw(runs, tasks, contestants, Path(config.figure))
    print(f"The curves are in {config.figure}")
