"""What the pessimistic critics of PSPI, ATAC, MIS and the bi-level learner share when they are networks."""

from typing import Annotated, ClassVar

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from offrl_torch.data.packed import Batch
from offrl_torch.engine.optimiser import Adam
from offrl_torch.engine.settings import Defaults, Share, Widths
from offrl_torch.nets.ensembles import frozen_copy
from offrl_torch.objectives.bellman import td_target
from offrl_torch.objectives.pessimism import relative_pessimism
from offrl_torch.trainers.soft_iteration import SoftIteration, SoftIterationSettings

HELPER_WIDTHS = (64, 64)
START_BATCH = 64


class MinimaxSettings(SoftIterationSettings):
    steps: PositiveInt = 15_000
    hidden: Widths = (128, 128)
    correction: Annotated[float, Field(ge=0, le=1)] = 0.95
    """The weight of the minimax gradient's term at the next state: 1 is exact but slow, 0 is TD learning."""
    target_rate: Share = 0.05
    """How far the target critic moves in an update."""


class MinimaxIteration(SoftIteration):
    """Pessimism stops pushing a value once it is the least possible one."""

    settings: MinimaxSettings
    defaults: ClassVar[Defaults] = {"discrete": {"eta": 0.5, "correction": 0.8, "lr": 1e-3}}
    has_helper = True  # a small network for the expected Bellman error, q(s, a) less its backup

    def build(self) -> None:
        super().build()
        if self.exact:
            return
        self.target, trained = frozen_copy(self.critic), [self.critic]
        if self.has_helper:
            self.helper = self.blank_critic(layer_norm=False, hidden=HELPER_WIDTHS)
            trained.append(self.helper)
        self.optimiser = Adam(*trained, lr=self.settings.lr, decay_steps=self.critic_steps)

    def backups(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Of the target critic and of the critic.

        They are clipped alike, or the correction would keep raising values that the targets ignore.
        """
        actions = self.draw(batch.rows + 1, batch.next_observations)
        values = (critic(batch.next_observations, actions) for critic in (self.target, self.critic))
        targets, backups = (td_target(batch.rewards, batch.discounts, v.clamp(self.low, self.high)) for v in values)
        return targets, backups

    def values_and_lead(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """f(s, a), and relative pessimism."""
        actions = torch.stack([batch.actions, self.draw(batch.rows, batch.observations)])
        values, policy_values = self.critic.each(batch.observations, actions[None]).unbind(1)
        weights = self.behaviour.weights(batch)
        return values, relative_pessimism(*(weights * each.clamp(min=self.low) for each in (policy_values, values)))

    def start_values(self, rows: Tensor) -> Tensor:
        starts = self.packed.sample(START_BATCH, rows)
        return self.critic(starts.observations, self.draw(starts.rows, starts.observations)).clamp(min=self.low)
