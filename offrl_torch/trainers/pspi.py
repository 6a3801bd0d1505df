"""Pessimistic soft policy iteration (survey, section 4.4).

Each round's critic is the least kind to the current policy among those that fit the data: it minimises the
Lagrangian of Eq 40, β·(pessimism term) + ½·Ê(f; π_k).
"""

import math
from typing import ClassVar, Literal

import numpy as np
from pydantic import NonNegativeFloat
from torch import Tensor

from offrl_torch.data.packed import Batch
from offrl_torch.engine.acceleration import Metrics
from offrl_torch.engine.settings import Defaults
from offrl_torch.linear.pessimism import Penalty, lagrangian
from offrl_torch.nets.ensembles import track
from offrl_torch.objectives.bellman import minimax_bellman_loss, regression_loss
from offrl_torch.objectives.pessimism import absolute_pessimism
from offrl_torch.trainers.minimax_iteration import MinimaxIteration, MinimaxSettings


class PSPISettings(MinimaxSettings):
    pessimism: Literal["relative", "absolute"] = "relative"
    """What the critic minimises: the policy's lead over the logged one, or its value at the start states."""
    beta: NonNegativeFloat = 0.5
    """The weight of pessimism, in units of the spread of logged returns over the square root of the data's size."""


class PSPI(MinimaxIteration):
    schema = PSPISettings
    settings: PSPISettings
    defaults: ClassVar[Defaults] = MinimaxIteration.defaults | {
        "actor": {"start": "best", "steps": 24_000, "eta": 0.08, "beta": 20.0}
    }

    def build(self) -> None:
        super().build()
        self.beta = self.settings.beta / math.sqrt(len(self.data))

    def programme(self, policy: np.ndarray) -> tuple[np.ndarray, Penalty]:
        relative = self.settings.pessimism == "relative"
        direction = self.basis.lead(policy) if relative else self.basis.start(policy) / self.span
        return direction, lagrangian(self.beta * self.units.scale)

    def update(self, batch: Batch) -> Metrics:
        values, pessimism = self._values_and_pessimism(batch)
        targets, backups = self.backups(batch)
        expected_errors = self.helper(batch.observations, batch.actions)
        bellman = minimax_bellman_loss(values, targets, backups, self.settings.correction * expected_errors)
        helper_loss = regression_loss(expected_errors, values - targets)
        self.optimiser.minimise(self.beta * pessimism + bellman / 2 + helper_loss)
        track(self.target, self.critic, self.settings.target_rate)
        return {
            "loss/critic": bellman.detach(),
            "loss/pessimism": pessimism.detach(),
            "loss/helper": helper_loss.detach(),
        }

    def _values_and_pessimism(self, batch: Batch) -> tuple[Tensor, Tensor]:
        if self.settings.pessimism == "relative":
            return self.values_and_lead(batch)
        pessimism = absolute_pessimism(self.start_values(self.packed.start_rows), self.span)
        return self.critic(batch.observations, batch.actions), pessimism
