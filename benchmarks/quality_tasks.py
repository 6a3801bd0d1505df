"""A task of the quality benchmark: logs, and the simulator's score of a policy."""

import functools
import importlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from known_tasks import icu_sepsis
from logged_tasks import RECIPES

import offrl_torch as offrl
from offrl_torch.data.builtin import ensure_logged
from offrl_torch.evaluation.normalisation import Reference, reference
from offrl_torch.nets.policy import Policy

PATIENTS = 10_000
Rule = Policy | Callable[[np.ndarray], np.ndarray]


class Task(NamedTuple):
    data: offrl.Dataset
    gamma: float
    returns: Callable[[Rule, int], np.ndarray]  # of a number of episodes, or one exact value
    reference: Reference | None = None

    def scores(self, policy: Rule, episodes: int) -> list[float]:
        """Normalised where the task has reference returns, and else the returns themselves."""
        return [self.score(each) for each in self.returns(policy, episodes)]

    def score(self, mean_return: float) -> float:
        return float(self.reference.score(mean_return) if self.reference else mean_return)


@functools.cache
def task(name: str) -> Task:
    """One of RECIPES, any dataset with an environment, or `icu-sepsis`, whose return is the percentage who survive."""
    if name == "icu-sepsis":
        mdp, clinicians = icu_sepsis()
        states = np.arange(len(clinicians))
        columns = mdp.log(clinicians, PATIENTS, 1000, 0)

        def survival(policy: Rule, episodes: int) -> np.ndarray:
            return np.array([mdp.value(policy.probs(states) if isinstance(policy, Policy) else policy(states), 1.0)])

        return Task(offrl.Dataset.from_arrays(**columns), 1.0, survival, Reference(0, 1, "survival"))
    if recipe := RECIPES.get(name):
        ensure_logged(recipe)
    if "maze" in name:
        importlib.import_module("gymnasium_robotics")  # which registers them
    data = offrl.load_dataset(recipe.dataset_id if recipe else name)
    return Task(
        data, 0.99, lambda policy, count: offrl.rollout(policy, data.env.make(), count).returns, reference(data)
    )
