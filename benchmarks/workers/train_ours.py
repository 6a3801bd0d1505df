"""Trains one of our learners, and stops it if the time runs out before its own number of updates does."""

import contextlib
import sys
from pathlib import Path

import yaml
from budget import Budget

from offrl_torch.engine.run import Hooks
from offrl_torch.selection import registry

sys.path.append(str(Path(__file__).parents[1]))
from quality_tasks import task


class OutOfTime(Exception):
    pass


def main() -> None:
    budget = Budget()
    job = budget.job
    algo, *pairs = job["contestant"].split(":")
    settings = {name: yaml.safe_load(value) for name, value in (pair.split("=") for pair in pairs)}
    learner, problem = registry.learner(algo), task(job["task"])
    budget.start()
    trainer = learner(problem.data, seed=job["seed"], gamma=problem.gamma, **settings)

    def updated(done: int) -> None:
        if budget.spent(done, trainer.run.steps, lambda path: trainer.output().save(path.with_suffix(".safetensors"))):
            raise OutOfTime

    with contextlib.suppress(OutOfTime):
        trainer.fit(job["steps"], hooks=Hooks(updated=updated))


if __name__ == "__main__":
    main()
