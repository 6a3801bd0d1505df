"""Minimax Bellman residual minimisation (survey, sections 3.2 and 3.4), for Q* and for Q^π.

It minimises Ê(f) = max_g L(f; f) − L(g; f): the squared TD error, less the part of it that is noise in the backup.
"""

from typing import ClassVar

import numpy as np
from torch import Tensor, nn

from offrl_torch.data.packed import Batch
from offrl_torch.engine.acceleration import Metrics
from offrl_torch.engine.optimiser import Adam
from offrl_torch.engine.settings import Settings
from offrl_torch.linear.planning import Planner
from offrl_torch.nets.ensembles import frozen_copy, track
from offrl_torch.nets.roles import Critic
from offrl_torch.trainers.estimator import Estimator, EstimatorSettings
from offrl_torch.trainers.greedy import Greedy, GreedySettings
from offrl_torch.trainers.residual import ResidualSettings, residual_loss

NEWTON_STEPS = 50
TARGET_RATE = 0.1


class BRMEstimatorSettings(ResidualSettings, EstimatorSettings):
    pass


class BRMEstimator(Estimator):
    schema: ClassVar[type[Settings]] = BRMEstimatorSettings
    settings: BRMEstimatorSettings

    def build_networks(self) -> list[Critic]:
        self.critic, self.helper = self.blank_critic(), self.blank_critic()
        self.target = frozen_copy(self.critic)
        self.optimiser = Adam(self.critic, self.helper, lr=self.settings.lr, decay_steps=self.steps)
        return [self.critic, self.helper]

    def update(self, batch: Batch) -> Metrics:
        values, helped = (net(batch.observations, batch.actions) for net in (self.critic, self.helper))
        actions = self.draw(batch.rows + 1)
        targets, backups = (self.backups(critic, batch, actions) for critic in (self.target, self.critic))
        loss, metrics = residual_loss(self.settings, values, helped, targets, backups)
        self.optimiser.minimise(loss)
        track(self.target, self.critic, TARGET_RATE)
        return metrics


class BRMSettings(ResidualSettings, GreedySettings):
    pass


class BRM(Greedy):
    schema = BRMSettings
    settings: BRMSettings
    estimator = BRMEstimator

    def plan(self, planner: Planner) -> np.ndarray:
        return planner.residual_minimisation(min(self.budget, NEWTON_STEPS))

    def companions(self) -> list[nn.Module]:
        self.helper = self.blank_critic(layer_norm=self.settings.form == "helper")
        return [self.helper]

    def critic_loss(self, batch: Batch, values: Tensor) -> tuple[Tensor, Metrics]:
        actions = self.next_actions(batch)
        targets, backups = (self.backups(critic, batch, actions) for critic in (self.target, self.critic))
        return residual_loss(self.settings, values, self.helper(batch.observations, batch.actions), targets, backups)
