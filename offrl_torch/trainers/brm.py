"""Minimax Bellman residual minimisation for Q* (survey, section 3.4).

It minimises Ê(f) = max_g L(f; f) − L(g; f): the squared TD error, less the part of it that is noise in the backup.
"""

import numpy as np
from torch import Tensor, nn

from offrl_torch.base import LINEAR, Learner
from offrl_torch.data import Batch
from offrl_torch.engine import Metrics, Run, TrainingProblem
from offrl_torch.function_classes import FunctionClass, Networks
from offrl_torch.linear import Planner
from offrl_torch.nets import Critic
from offrl_torch.objectives.bellman import residual_loss
from offrl_torch.solvers.greedy import GreedyObjective, GreedySettings, NetworkGreedy, greedy_solver
from offrl_torch.trainers.brm_estimator import ResidualSettings

NEWTON_STEPS = 50


class BRMSettings(ResidualSettings, GreedySettings):
    pass


class BRM(Learner):
    algo, schema = "brm", BRMSettings
    closed_forms, scales_returns = LINEAR, True

    def train(self, problem: TrainingProblem, function_class: FunctionClass, run: Run) -> None:
        greedy_solver(function_class, GreedyResidual(problem, self.settings)).fit()


class GreedyResidual(GreedyObjective):
    def closed_form(self, planner: Planner, rounds: int) -> np.ndarray:
        return planner.residual_minimisation(min(rounds, NEWTON_STEPS))

    def build(self, networks: Networks, critic: Critic) -> list[nn.Module]:
        self.auxiliary = networks.critic("auxiliary", layer_norm=self.settings.form == "helper")
        return [self.auxiliary]

    def loss(self, solver: NetworkGreedy, batch: Batch, values: Tensor) -> tuple[Tensor, Metrics]:
        actions, settings = solver.next_actions(batch), self.settings
        targets, backups = (solver.backups(critic, batch, actions) for critic in (solver.target, solver.critic))
        g = self.auxiliary(batch.observations, batch.actions)
        return residual_loss(values, g, targets, backups, settings.form == "fenchel", settings.correction)
