"""The trainers that the files in configs/algo name. No other name leads to code, whatever a run's folder says."""

from functools import cache
from importlib import import_module
from importlib.resources import files
from typing import Any

from offrl_torch.base import Learner, Trainer
from offrl_torch.engine.settings import config


@cache
def classes() -> dict[str, str]:
    """The name of each algo's class."""
    algos = sorted(file.name.removesuffix(".yaml") for file in (files("offrl_torch.configs") / "algo").iterdir())
    return {algo: config(f"algo/{algo}")["trainer"] for algo in algos}


def trainer(name: Any) -> type[Trainer[Any]]:
    """By its class's name. It is in the file of `trainers` that is named like its config."""
    for algo, known in classes().items():
        if name == known:
            return getattr(import_module(f"offrl_torch.trainers.{algo}"), name)
    raise ValueError(f"unknown trainer {name!r}: choose from {', '.join(classes().values())}")


def learners() -> list[str]:
    return [algo for algo, name in classes().items() if issubclass(trainer(name), Learner)]


def learner(algo: Any) -> type[Learner]:
    """By its `algo` name. A subclass of Learner stands for itself."""
    method = trainer(classes()[algo]) if isinstance(algo, str) and algo in classes() else algo
    if not (isinstance(method, type) and issubclass(method, Learner)):
        raise ValueError(f"unknown learner {algo!r}: choose from {', '.join(learners())}")
    return method
