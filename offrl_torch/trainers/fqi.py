"""Fitted Q iteration (survey, section 3.4): regress a critic on its own greedy backups."""

import numpy as np
from torch import Tensor

from offrl_torch.base import LINEAR, Learner
from offrl_torch.data import Batch
from offrl_torch.engine import Metrics, Run, TrainingProblem
from offrl_torch.function_classes import FunctionClass
from offrl_torch.linear import Planner
from offrl_torch.objectives.bellman import regression_loss
from offrl_torch.solvers.greedy import GreedyObjective, GreedySettings, NetworkGreedy, greedy_solver


class FQI(Learner):
    algo, schema = "fqi", GreedySettings
    closed_forms, scales_returns = LINEAR, True

    def train(self, problem: TrainingProblem, function_class: FunctionClass, run: Run) -> None:
        greedy_solver(function_class, GreedyBackup(problem, self.settings)).fit()


class GreedyBackup(GreedyObjective):
    """E[(f(s, a) − r − γ·max f_k(s′, ·))²], where a network's f_k is a slowly moving target."""

    def closed_form(self, planner: Planner, rounds: int) -> np.ndarray:
        return planner.value_iteration(rounds, self.problem.units.scale)

    def loss(self, solver: NetworkGreedy, batch: Batch, values: Tensor) -> tuple[Tensor, Metrics]:
        loss = regression_loss(values, solver.backups(solver.target, batch, solver.next_actions(batch)))
        return loss, {"loss/critic": loss.detach()}
