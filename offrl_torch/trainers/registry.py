"""The trainers that the files in configs/algo name. No other name leads to code, whatever a run's folder says."""

from functools import cache
from importlib import import_module
from importlib.resources import files
from typing import Any

import yaml

import offrl_torch
from offrl_torch.engine.trainer import Learner, Trainer


@cache
def classes() -> dict[str, str]:
    """The name of each algo's class."""
    configs = sorted((files("offrl_torch.configs") / "algo").iterdir(), key=lambda file: file.name)
    return {file.name.removesuffix(".yaml"): yaml.safe_load(file.read_bytes())["trainer"] for file in configs}


def trainer(name: Any) -> type[Trainer[Any]]:
    """By its class's name. One that the package does not export is in the file that is named like its config."""
    for algo, known in classes().items():
        if name == known:
            return getattr(offrl_torch if name in offrl_torch.__all__ else import_module(f"{__package__}.{algo}"), name)
    raise ValueError(f"unknown trainer {name!r}: choose from {', '.join(classes().values())}")


def learners() -> list[str]:
    return [algo for algo, name in classes().items() if issubclass(trainer(name), Learner)]


def learner(algo: Any) -> type[Learner]:
    """By its `algo` name. A subclass of Learner stands for itself."""
    method = trainer(classes()[algo]) if isinstance(algo, str) and algo in classes() else algo
    if not (isinstance(method, type) and issubclass(method, Learner)):
        raise ValueError(f"unknown learner {algo!r}: choose from {', '.join(learners())}")
    return method
