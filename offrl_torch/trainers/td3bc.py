"""TD3+BC (Fujimoto and Gu, 2021): TD3 whose actor is also pulled towards the logged actions."""

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from offrl_torch.base import Learner
from offrl_torch.data import Batch
from offrl_torch.engine import LearnerSettings, Metrics, Run, Share, TrainingProblem
from offrl_torch.function_classes import Networks
from offrl_torch.nets import action_distance, soft_update
from offrl_torch.objectives.baselines import regularised_actor_loss
from offrl_torch.objectives.bellman import regression_loss, td_target
from offrl_torch.policies import NetworkPolicy


class TD3Settings(LearnerSettings):
    lr: PositiveFloat
    """The learning rate of the actor and the critics."""
    target_rate: Share
    """How far the target networks move at each actor step."""
    target_noise: NonNegativeFloat
    """The noise on continuous target actions, in half ranges."""
    noise_clip: NonNegativeFloat
    """The limit of that noise."""
    actor_every: PositiveInt
    """Critic steps for each actor step."""


class TD3BCSettings(TD3Settings):
    alpha: PositiveFloat
    """The weight of the critic against cloning."""


class TD3BC(Learner):
    algo, schema, matches_in_bf16 = "td3bc", TD3BCSettings, True

    def train(self, problem: TrainingProblem, networks: Networks, run: Run) -> None:
        TD3(networks, layer_norm=False).fit(run)


class TD3:
    """Twin critics, a delayed actor and target networks."""

    def __init__(self, networks: Networks, layer_norm: bool) -> None:
        self.problem, self.settings, self.actor = networks.problem, networks.settings, networks.actor("actor")
        self.critic = networks.critic("critic", members=2, zero=False, layer_norm=layer_norm)
        self.target_actor = networks.target("target_actor", self.actor)
        self.target = networks.target("target", self.critic)
        self.actor_optimiser = networks.adam("actor_optimiser", self.actor, lr=self.settings.lr)
        self.critic_optimiser = networks.adam("critic_optimiser", self.critic, lr=self.settings.lr)

    def fit(self, run: Run) -> None:
        run.result, every = NetworkPolicy(self.problem, self.actor, self.critic), self.settings.actor_every
        while run.done < run.steps:
            run.update(self.update_critic, every - 1, total=run.steps - run.steps // every)
            run.update(self.update, total=run.steps // every)

    def update_critic(self, batch: Batch) -> Metrics:
        settings, actions = self.settings, self.target_actor(batch.next_observations).mean
        if not self.problem.discrete:
            noise = settings.target_noise * torch.randn(actions.shape, device=actions.device)
            actions = (actions + noise.clamp(-settings.noise_clip, settings.noise_clip)).clamp(-1, 1)
        targets = td_target(batch.rewards, batch.discounts, self.next_values(batch, actions))
        loss = regression_loss(self.critic(batch.observations, batch.actions), targets)
        return {"loss/critic": self.critic_optimiser.minimise(loss)}

    def update(self, batch: Batch) -> Metrics:
        metrics = self.update_critic(batch)
        loss = self.actor_optimiser.minimise(self.actor_loss(batch, self.actor(batch.observations).mean))
        soft_update(self.target, self.critic, self.settings.target_rate)
        soft_update(self.target_actor, self.actor, self.settings.target_rate)
        return metrics | {"loss/actor": loss}

    def next_values(self, batch: Batch, actions: Tensor) -> Tensor:
        return self.target(batch.next_observations, actions).amin(0)

    def actor_loss(self, batch: Batch, actions: Tensor) -> Tensor:
        values, alpha = self.critic(batch.observations, actions, members=1), self.settings.alpha
        weight = 1 / (alpha * actions.shape[-1])  # the paper averages the distance over dimensions
        return alpha * regularised_actor_loss(values, action_distance(actions, batch.actions), weight)
