"""Fitted policy iteration (survey, section 3.4): fit a critic to a fixed policy, then make the policy greedy."""

import math

import numpy as np
from pydantic import PositiveInt

from offrl_torch.base import LINEAR, Learner
from offrl_torch.engine import Run, TrainingProblem
from offrl_torch.function_classes import FunctionClass
from offrl_torch.linear import Planner
from offrl_torch.solvers.greedy import GreedySettings, greedy_solver
from offrl_torch.trainers.fqi import GreedyBackup


class FPISettings(GreedySettings):
    rounds: PositiveInt
    """The number of policies that are evaluated."""


class FPI(Learner):
    algo, schema = "fpi", FPISettings
    closed_forms, scales_returns = LINEAR, True

    def train(self, problem: TrainingProblem, function_class: FunctionClass, run: Run) -> None:
        solver = greedy_solver(function_class, PolicyBackup(problem, self.settings))
        for _ in solver.rounds(math.ceil(run.steps / self.settings.rounds)):
            solver.hold_policy()  # π_k is greedy for f_{k−1}
            solver.fit()  # f_k ≈ Q^{π_k}


class PolicyBackup(GreedyBackup):
    def closed_form(self, planner: Planner, rounds: int) -> np.ndarray:
        return planner.policy_iteration(self.settings.rounds)
