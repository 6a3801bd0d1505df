"""Pessimistic soft policy iteration (survey, section 4.4).

Each round takes the most pessimistic critic of the current policy among those that fit the data, and then a mirror
step against it.
"""

from typing import Literal

import numpy as np
from pydantic import NonNegativeFloat
from torch import Tensor

from offrl_torch.base import LINEAR, Learner
from offrl_torch.data import Batch
from offrl_torch.engine import Metrics, Run, TrainingProblem
from offrl_torch.function_classes import FunctionClass
from offrl_torch.linear import Basis
from offrl_torch.linear.pessimism import lagrangian, pessimistic_critic
from offrl_torch.objectives.bellman import minimax_bellman_loss, regression_loss
from offrl_torch.objectives.pessimism import absolute_pessimism
from offrl_torch.solvers.penalties import BackupSettings, DisagreementSettings, Penalty
from offrl_torch.solvers.pessimistic import CriticObjective, NetworkCritic, PessimisticSettings, critic_and_policy


class PSPISettings(PessimisticSettings, BackupSettings, DisagreementSettings):
    pessimism: Literal["relative", "absolute"]
    """What logged backups minimise: the policy's advantage over the logged actions, or its value at the start."""
    beta: NonNegativeFloat
    """The weight of pessimism. With logged backups its unit is the returns' standard deviation over √n, for n rows."""


class PSPI(Learner):
    algo, schema = "pspi", PSPISettings
    closed_forms, scales_returns = LINEAR, True

    def train(self, problem: TrainingProblem, function_class: FunctionClass, run: Run) -> None:
        critic, policy = critic_and_policy(function_class, PessimisticBellman(problem, self.settings))
        for _ in policy.rounds():
            f = critic.fit()  # Eq 40, for π_k
            policy.step(f)  # π_{k+1} ∝ π_k·exp(η·f)


class PessimisticBellman(CriticObjective):
    """The Lagrangian of Eq 40: β·(pessimism term) + ½·Ê(f; π)."""

    def closed_form(self, basis: Basis, policy: np.ndarray) -> np.ndarray:
        problem, relative = self.problem, self.settings.pessimism == "relative"
        term = basis.advantage(policy) if relative else basis.start(policy) / problem.effective_horizon
        return pessimistic_critic(basis, policy, term, lagrangian(self.beta * problem.units.scale), problem.floor)

    def penalty(self) -> Penalty:
        return Penalty(self.settings.beta)

    def loss(self, solver: NetworkCritic, batch: Batch) -> tuple[Tensor, Metrics]:
        if self.settings.pessimism == "relative":
            values, pessimism = solver.values_and_advantage(batch)
        else:
            pessimism = absolute_pessimism(
                solver.start_values(solver.packed.start_rows), self.problem.effective_horizon
            )
            values = solver.critic(batch.observations, batch.actions)
        targets, backups = solver.backups(batch)  # r + γ·f(s′, π), by the target network and by f itself
        expected_errors = solver.auxiliary(batch.observations, batch.actions)
        bellman = minimax_bellman_loss(values, targets, backups, self.settings.correction * expected_errors)
        auxiliary = regression_loss(expected_errors, values - targets)
        metrics = {"loss/critic": bellman, "loss/pessimism": pessimism, "loss/helper": auxiliary}
        return self.beta * pessimism + bellman / 2 + auxiliary, metrics
