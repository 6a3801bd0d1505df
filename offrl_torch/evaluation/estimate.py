"""A policy's value from the logs alone."""

from dataclasses import dataclass
from typing import Any

from offrl_torch.data.dataset import Dataset
from offrl_torch.data.episodes import PolicyFunction
from offrl_torch.nets.policy import Policy
from offrl_torch.trainers.brm import BRMEstimator
from offrl_torch.trainers.dice import DICE
from offrl_torch.trainers.estimator import Estimator
from offrl_torch.trainers.fqe import FQE
from offrl_torch.trainers.intervals import BiLevelInterval, MinimaxInterval, VersionSpace
from offrl_torch.trainers.lstdq import LSTDQ
from offrl_torch.trainers.model_estimator import ModelEstimator
from offrl_torch.trainers.mql import MQL
from offrl_torch.trainers.mwl import MWL

ESTIMATORS: dict[str, type[Estimator]] = {
    "fqe": FQE,
    "brm": BRMEstimator,
    "lstdq": LSTDQ,
    "mql": MQL,
    "mwl": MWL,
    "dice": DICE,
    "model": ModelEstimator,
    "version_space": VersionSpace,
    "minimax_interval": MinimaxInterval,
    "bilevel": BiLevelInterval,
}


@dataclass(frozen=True)
class Estimate:
    value: float  # the expected discounted return from the start of an episode, in reward units
    method: str
    gamma: float
    diagnostics: dict[str, float]


def evaluate(
    policy: Policy | PolicyFunction,
    data: Dataset,
    method: str = "auto",
    *,
    progress: bool | None = None,
    **settings: Any,
) -> Estimate:
    """`settings` go to the estimator: `gamma`, `seed`, `net`, `steps`, `device` and its own."""
    name = "fqe" if method == "auto" else method
    if name not in ESTIMATORS:
        raise ValueError(f"unknown method {method!r}: choose from auto, {', '.join(ESTIMATORS)}")
    estimator = ESTIMATORS[name](data, policy, **settings)
    critic = estimator.fit(progress=progress)
    return Estimate(critic.value, name, estimator.settings.gamma, critic.diagnostics)
