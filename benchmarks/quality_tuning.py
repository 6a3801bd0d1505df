"""The simulator's score of what `tune` picks from the logs alone, beside each of its default candidates.

    python benchmarks/quality_tuning.py cores=1 'tasks=[local/hopper/medium-v0]'

It takes the settings of quality.py, and shares its runs: a candidate is trained only if its policy was not kept.
A verdict is about the discounted value, so that is what it is checked against.
"""

import json
from typing import Any

import numpy as np
from omegaconf import OmegaConf
from quality import configured, jobs, result_path, run
from quality_tasks import task

import offrl_torch as offrl
from offrl_torch.selection.candidates import grid
from offrl_torch.selection.tuning import Search
from offrl_torch.storage import write_atomically


def contestant(spec: Any) -> str:
    own = dict(spec) if isinstance(spec, dict) else {"algo": spec}
    return ":".join([own.pop("algo"), *(f"{name}={value}" for name, value in own.items())])


def tuned(name: str, config: Any) -> dict[str, Any]:
    problem = task(name)
    data, gamma = problem.data, problem.gamma
    search, contestants = Search(data, None, None, {"gamma": gamma}), map(contestant, grid(offrl.PEVI(data)))
    own = OmegaConf.merge(config, {"tasks": [name], "contestants": list(contestants), "seeds": 1})
    policies, scores = {}, {}
    for candidate, job in zip(search.recipes, jobs(own), strict=True):
        path = result_path(job, config.results)
        if not path.with_suffix(".safetensors").exists():
            run(job, path)
        policies[candidate] = offrl.load_policy(path.with_suffix(".safetensors"))
        scores[candidate] = float(np.mean(json.loads(path.read_text())["points"][-1]["scores"]))
    tuning = search.conclude(policies, {}, progress=False)
    candidates = {
        candidate: {
            "score": scores[candidate],
            "value": float(offrl.rollout(policy, data.env.make(), config.episodes).discounted(gamma).mean()),
            "criterion": tuning.scores[candidate],
            **{part: getattr(tuning.estimates[candidate], part) for part in ("lower", "upper", "verdict")},
        }
        for candidate, policy in policies.items()
    }
    logged = float((data.rewards * gamma**data.row_steps).sum() / data.num_episodes)
    return {"best": tuning.best, "logged": logged, "candidates": candidates}


def main() -> None:
    config, found = configured(__doc__), {}
    for name in config.tasks:
        job = {"task": name, "contestant": "tune", "seed": 0, **config}
        if not (path := result_path(job, config.results)).exists():
            write_atomically(path, json.dumps(tuned(name, config)).encode())
        found[name] = json.loads(path.read_text())
    rows = [
        [each["candidates"][each["best"]]["score"], *(candidate["score"] for candidate in each["candidates"].values())]
        for each in found.values()
    ]
    for (name, each), row in zip(found.items(), rows, strict=True):
        better = [candidate for candidate in each["candidates"].values() if candidate["verdict"] == "better"]
        print(
            f"{name}: tune takes {each['best']} and scores {row[0]:.0f}.",
            ", ".join(f"{candidate} {score:.0f}" for candidate, score in zip(each["candidates"], row[1:], strict=True)),
            f"({len(better)} called better, {sum(one['value'] < each['logged'] for one in better)} of them worse)",
        )
    if len({tuple(each["candidates"]) for each in found.values()}) == 1:
        print("Means of tune and of each candidate:", np.mean(rows, 0).round(1))


if __name__ == "__main__":
    main()
