"""TD3+BC (Fujimoto and Gu, 2021): TD3 whose actor is also pulled towards the logged actions."""

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from offrl_torch.data.packed import Batch
from offrl_torch.engine.acceleration import Metrics
from offrl_torch.engine.optimiser import Adam
from offrl_torch.engine.settings import LearnerSettings, Share
from offrl_torch.engine.trainer import Learner, Update
from offrl_torch.nets.distributions import action_distance
from offrl_torch.nets.ensembles import frozen_copy, track
from offrl_torch.objectives.baselines import regularised_actor_loss
from offrl_torch.objectives.bellman import regression_loss, td_target


class TD3Settings(LearnerSettings):
    lr: PositiveFloat = 3e-4
    """The learning rate of the actor and the critics."""
    target_rate: Share = 0.005
    """How far the target networks move at each actor step."""
    target_noise: NonNegativeFloat = 0.2
    """The noise on continuous target actions, in half ranges."""
    noise_clip: NonNegativeFloat = 0.5
    """The limit of that noise."""
    actor_every: PositiveInt = 2
    """Critic steps for each actor step."""


class TD3(Learner):
    """Twin critics, a delayed actor and target networks. A subclass says how it keeps to the data."""

    settings: TD3Settings
    layer_norm = False

    def build(self) -> None:
        self.actor, self.critic = self.make_actor(), self.make_critic(members=2, layer_norm=self.layer_norm)
        self.target_actor, self.target = frozen_copy(self.actor), frozen_copy(self.critic)
        self.actor_optimiser = Adam(self.actor, lr=self.settings.lr)
        self.critic_optimiser = Adam(self.critic, lr=self.settings.lr)

    def stage(self, step: int) -> Update:
        return self.update_critic if (step + 1) % self.settings.actor_every else self.update

    def update_critic(self, batch: Batch) -> Metrics:
        settings = self.settings
        actions = self.target_actor(batch.next_observations).mean
        if not self.discrete:
            noise = settings.target_noise * torch.randn(actions.shape, device=actions.device)
            actions = (actions + noise.clamp(-settings.noise_clip, settings.noise_clip)).clamp(-1, 1)
        targets = td_target(batch.rewards, batch.discounts, self.next_values(batch, actions))
        loss = regression_loss(self.critic(batch.observations, batch.actions), targets)
        return {"loss/critic": self.critic_optimiser.minimise(loss)}

    def update(self, batch: Batch) -> Metrics:
        metrics = self.update_critic(batch)
        loss = self.actor_optimiser.minimise(self.actor_loss(batch, self.actor(batch.observations).mean))
        track(self.target, self.critic, self.settings.target_rate)
        track(self.target_actor, self.actor, self.settings.target_rate)
        return metrics | {"loss/actor": loss}

    def next_values(self, batch: Batch, actions: Tensor) -> Tensor:
        return self.target(batch.next_observations, actions).amin(0)

    def actor_loss(self, batch: Batch, actions: Tensor) -> Tensor:
        raise NotImplementedError


class TD3BCSettings(TD3Settings):
    alpha: PositiveFloat = 2.5
    """The weight of the critic against cloning."""


class TD3BC(TD3):
    schema = TD3BCSettings
    settings: TD3BCSettings
    matches_in_bf16 = True

    def actor_loss(self, batch: Batch, actions: Tensor) -> Tensor:
        values, alpha = self.critic(batch.observations, actions, members=1), self.settings.alpha
        weight = 1 / (alpha * self.codec.action_size)  # the paper averages the distance over dimensions
        return alpha * regularised_actor_loss(values, action_distance(actions, batch.actions), weight)
