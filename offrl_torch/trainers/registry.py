"""From an `algo` name to its trainer. The names are those of the files in configs/algo."""

from importlib.resources import files
from typing import Any

import yaml

import offrl_torch
from offrl_torch.engine.trainer import Learner


def learner(name: Any) -> type[Learner]:
    """A subclass of Learner stands for itself."""
    if isinstance(name, type) and issubclass(name, Learner):
        return name
    configs = {file.name.removesuffix(".yaml"): file for file in (files("offrl_torch.configs") / "algo").iterdir()}
    methods = {
        algo: getattr(offrl_torch, yaml.safe_load(file.read_bytes())["trainer"]) for algo, file in configs.items()
    }
    learners = {algo: method for algo, method in sorted(methods.items()) if issubclass(method, Learner)}
    if not isinstance(name, str) or name not in learners:
        raise ValueError(f"unknown learner {name!r}: choose from {', '.join(learners)}")
    return learners[name]
