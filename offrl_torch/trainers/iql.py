"""Implicit Q-learning (Kostrikov, Nair and Levine, 2022): it never asks a critic about an unlogged action."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import nn

from offrl_torch.data.packed import Batch
from offrl_torch.engine.acceleration import Metrics
from offrl_torch.engine.optimiser import Adam
from offrl_torch.engine.settings import LearnerSettings, Share
from offrl_torch.engine.trainer import Learner
from offrl_torch.nets.distributions import LOG_STD, Gaussian
from offrl_torch.nets.ensembles import frozen_copy, track
from offrl_torch.objectives.baselines import advantage_weighted_loss, expectile_loss
from offrl_torch.objectives.bellman import regression_loss, td_target


class IQLSettings(LearnerSettings):
    lr: PositiveFloat = 3e-4
    """The learning rate of every network. The actor's falls to 0."""
    expectile: Annotated[float, Field(gt=0, lt=1)] = 0.7
    """Which expectile of the logged actions' values a state is worth."""
    temperature: NonNegativeFloat = 3.0
    """The weight of an advantage, measured in thousandths of the range of logged returns."""
    weight_cap: PositiveFloat = 100.0
    """The largest cloning weight."""
    target_rate: Share = 0.005
    """How far the target critics move in an update."""


class IQL(Learner):
    schema = IQLSettings
    settings: IQLSettings

    def build(self) -> None:
        self.actor, self.critic, self.value = self.make_actor(), self.make_critic(members=2), self.network(1)
        self.log_std = nn.ParameterList([] if self.discrete else [torch.zeros(self.codec.action_size)]).to(self.device)
        self.target = frozen_copy(self.critic)
        self.critic_optimiser = Adam(self.critic, self.value, lr=self.settings.lr)
        self.actor_optimiser = Adam(self.actor, self.log_std, lr=self.settings.lr, decay_steps=self.steps)
        returns = max(float(np.ptp(self.data.episode_returns)), self.units.scale)  # all episodes may be worth the same
        self.temperature = self.settings.temperature * 1000 * self.units.scale / returns

    def update(self, batch: Batch) -> Metrics:
        settings = self.settings
        advantages = self.target(batch.observations, batch.actions).amin(0) - self.value(batch.observations).view(-1)
        with torch.no_grad():
            targets = td_target(batch.rewards, batch.discounts, self.value(batch.next_observations).view(-1))
        value_loss = expectile_loss(advantages, settings.expectile)
        critic_loss = regression_loss(self.critic(batch.observations, batch.actions), targets)
        self.critic_optimiser.minimise(value_loss + critic_loss)
        track(self.target, self.critic, settings.target_rate)

        pi = self.actor(batch.observations)
        if isinstance(pi, Gaussian):
            pi = Gaussian(pi.mean, self.log_std[0].clamp(*LOG_STD).exp())
        loss = advantage_weighted_loss(pi.log_prob(batch.actions), advantages, self.temperature, settings.weight_cap)
        return {
            "loss/value": value_loss.detach(),
            "loss/critic": critic_loss.detach(),
            "loss/actor": self.actor_optimiser.minimise(loss),
        }
