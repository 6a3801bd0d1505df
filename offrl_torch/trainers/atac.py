"""The adversarially trained actor-critic (Cheng et al., 2022; survey, sections 4.6 and 4.7).

The critic minimises the policy's lead over the logged one while it fits the data, and the policy answers with a
no-regret step. The logged policy's lead is 0 under every critic, so for any β the winner is no worse.
That holds for the stochastic policy, which a table therefore gives by default.
"""

import math
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field, NonNegativeFloat

from offrl_torch.data.packed import Batch
from offrl_torch.engine.acceleration import Metrics
from offrl_torch.engine.settings import Defaults
from offrl_torch.linear.pessimism import Penalty, lagrangian
from offrl_torch.nets.ensembles import track
from offrl_torch.objectives.bellman import double_residual_loss
from offrl_torch.trainers.minimax_iteration import MinimaxIteration, MinimaxSettings
from offrl_torch.trainers.mirror import TableMirror


class ATACSettings(MinimaxSettings):
    beta: NonNegativeFloat = 0.5
    """The weight of pessimism, as in PSPI. The paper's β weighs the other term, and so is like its inverse."""
    correction: Annotated[float, Field(ge=0, le=1)] = 0.5
    """The residual's share of the Bellman term. The rest is TD error to the lesser of two target critics."""


class ATAC(MinimaxIteration):
    schema = ATACSettings
    settings: ATACSettings
    defaults: ClassVar[Defaults] = {"discrete": {"eta": 0.5, "lr": 1e-3}, "tabular": {"output": "last"}}
    has_helper = False

    def build(self) -> None:
        self.members = 1 if self.exact else 2
        super().build()
        self.beta = self.settings.beta / math.sqrt(len(self.data))

    def after(self, done: int) -> None:
        """A table's steps fade in the second half, or its last iterate would still be swinging about the answer."""
        if isinstance(self.mirror, TableMirror):
            self.mirror.pace = min(1.0, 2 * (self.steps + 1 - done) / self.steps) ** 2
        super().after(done)

    def programme(self, policy: np.ndarray) -> tuple[np.ndarray, Penalty]:
        return self.basis.lead(policy), lagrangian(self.beta * self.units.scale)

    def update(self, batch: Batch) -> Metrics:
        values, lead = self.values_and_lead(batch)
        targets, backups = self.backups(batch)
        bellman = double_residual_loss(values, targets.amin(0), backups, self.settings.correction)
        self.optimiser.minimise(self.beta * lead + bellman / 2)
        track(self.target, self.critic, self.settings.target_rate)
        return {"loss/critic": bellman.detach(), "loss/pessimism": lead.detach()}
