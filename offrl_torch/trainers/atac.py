"""The adversarially trained actor-critic (Cheng et al., 2022; survey, sections 4.6 and 4.7).

The critic minimises the policy's advantage over the logged actions while it fits the data, and the policy answers with
a no-regret step. The logging policy's advantage is 0 under every critic, so for any β the winner is no worse.
That holds for the stochastic policy, which a table therefore gives by default.
"""

from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from offrl_torch.base import LINEAR, Learner
from offrl_torch.data import Batch
from offrl_torch.engine import Metrics, Run, TrainingProblem
from offrl_torch.function_classes import FunctionClass
from offrl_torch.linear import Basis
from offrl_torch.linear.pessimism import lagrangian, pessimistic_critic
from offrl_torch.objectives.bellman import double_residual_loss
from offrl_torch.solvers.pessimistic import CriticObjective, NetworkCritic, PessimisticSettings, critic_and_policy


class ATACSettings(PessimisticSettings):
    beta: NonNegativeFloat
    """The weight of pessimism, as in PSPI. The paper's β weighs the other term, and so is like its inverse."""
    correction: Annotated[float, Field(ge=0, le=1)]
    """The residual's share of the Bellman term. The rest is TD error to the lesser of two target critics."""
    eta_decay: bool
    """Whether η falls to 0 in the second half of the run. Without that, a table's last iterate still oscillates."""


class ATAC(Learner):
    algo, schema = "atac", ATACSettings
    closed_forms, scales_returns = LINEAR, True

    def train(self, problem: TrainingProblem, function_class: FunctionClass, run: Run) -> None:
        critic, policy = critic_and_policy(function_class, RelativePessimism(problem, self.settings))
        for _ in policy.rounds():
            f = critic.fit()
            policy.step(f, min(1.0, 2 * (run.steps + 1 - run.done) / run.steps) ** 2 if self.settings.eta_decay else 1)


class RelativePessimism(CriticObjective):
    """β·E[f(s, π) − f(s, a)] + ½·(Bellman term)."""

    members, has_auxiliary = 2, False

    def closed_form(self, basis: Basis, policy: np.ndarray) -> np.ndarray:
        penalty = lagrangian(self.beta * self.problem.units.scale)
        return pessimistic_critic(basis, policy, basis.advantage(policy), penalty, self.problem.floor)

    def loss(self, solver: NetworkCritic, batch: Batch) -> tuple[Tensor, Metrics]:
        values, advantage = solver.values_and_advantage(batch)
        targets, backups = solver.backups(batch)
        bellman = double_residual_loss(values, targets.amin(0), backups, self.settings.correction)
        return self.beta * advantage + bellman / 2, {"loss/critic": bellman, "loss/pessimism": advantage}
