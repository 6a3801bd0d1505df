"""A method that evaluates a given policy."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from offrl_torch.base.trainer import LINEAR, Trainer
from offrl_torch.data import Dataset
from offrl_torch.engine import CODE, Run, TrainingProblem, open_policy
from offrl_torch.function_classes import FunctionClass
from offrl_torch.linear import Basis
from offrl_torch.nets import FittedCritic
from offrl_torch.policies import holdout, target
from offrl_torch.solvers.evaluation import EvaluationObjective, evaluation_solver


class Estimator(Trainer[FittedCritic]):
    """It has no outer loop: it names an objective, and the function class solves that."""

    objective: ClassVar[type[EvaluationObjective]]
    closed_forms = LINEAR
    scales_returns = True
    basis: Basis | None = None  # that of another closed form with the same data and settings, to share

    def __init__(self, data: Dataset, policy: target.Target, **settings: Any) -> None:
        self.policy = open_policy(policy)
        own = {name: value for name, value in target.own_settings(self.policy).items() if settings.get(name) is None}
        super().__init__(data, **settings | own)

    def train(self, problem: TrainingProblem, function_class: FunctionClass, run: Run) -> None:
        target.check(self.policy, problem.codec)
        target.require_allowed(self.policy, self.data, problem.codec.without_clock())
        own = {name: value for name, value in self.code.items() if name not in CODE}
        objective = self.objective(problem, self.settings, **own)
        run.result = self.solver = evaluation_solver(function_class, objective, self.policy, self._holdout)
        if self.basis:
            self.solver.basis = self.basis
        self.solver.fit()

    @cached_property
    def held_out(self) -> np.ndarray:
        return self._holdout.left_out

    @cached_property
    def _holdout(self) -> holdout.Holdout:
        return holdout.for_evaluation([self.policy], self.data, self.settings.independent)
