"""Implicit Q-learning (Kostrikov, Nair and Levine, 2022): it never asks a critic about an unlogged action."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat

from offrl_torch.base import Learner
from offrl_torch.data import Batch
from offrl_torch.engine import LearnerSettings, Metrics, Run, Share, TrainingProblem
from offrl_torch.function_classes import Networks
from offrl_torch.nets import soft_update
from offrl_torch.nets.distributions import LOG_STD, Gaussian
from offrl_torch.objectives.baselines import advantage_weighted_loss, expectile_loss
from offrl_torch.objectives.bellman import regression_loss, td_target
from offrl_torch.policies import NetworkPolicy


class IQLSettings(LearnerSettings):
    lr: PositiveFloat
    """The learning rate of every network. The actor's falls to 0."""
    expectile: Annotated[float, Field(gt=0, lt=1)]
    """Which expectile of the logged actions' values a state is worth."""
    temperature: NonNegativeFloat
    """The weight of an advantage, measured in thousandths of the range of logged returns."""
    weight_cap: PositiveFloat
    """The largest cloning weight."""
    target_rate: Share
    """How far the target critics move in an update."""


class IQL(Learner):
    algo, schema = "iql", IQLSettings

    def train(self, problem: TrainingProblem, networks: Networks, run: Run) -> None:
        settings, scale, actor = self.settings, problem.units.scale, networks.actor("actor")
        critic, v = networks.critic("critic", members=2, zero=False, layer_norm=False), networks.network("value", 1)
        log_std = [] if problem.discrete else [networks.parameter("log_std", torch.zeros(actor.action_size))]
        target = networks.target("target", critic)
        critic_optimiser = networks.adam("critic_optimiser", critic, v, lr=settings.lr)
        actor_optimiser = networks.adam("actor_optimiser", actor, *log_std, lr=settings.lr, decay_steps=run.steps)
        returns = max(float(np.ptp(problem.data.episode_returns)), scale)  # all episodes may be worth the same
        temperature = settings.temperature * 1000 * scale / returns

        def update(batch: Batch) -> Metrics:
            advantages = target(batch.observations, batch.actions).amin(0) - v(batch.observations).view(-1)
            with torch.no_grad():
                targets = td_target(batch.rewards, batch.discounts, v(batch.next_observations).view(-1))
            value_loss = expectile_loss(advantages, settings.expectile)
            critic_loss = regression_loss(critic(batch.observations, batch.actions), targets)
            critic_optimiser.minimise(value_loss + critic_loss)
            soft_update(target, critic, settings.target_rate)

            pi = actor(batch.observations)
            pi = Gaussian(pi.mean, log_std[0].clamp(*LOG_STD).exp()) if log_std else pi
            loss = advantage_weighted_loss(pi.log_prob(batch.actions), advantages, temperature, settings.weight_cap)
            losses = {"loss/value": value_loss.detach(), "loss/critic": critic_loss.detach()}
            return losses | {"loss/actor": actor_optimiser.minimise(loss)}

        run.result = NetworkPolicy(problem, actor, critic)
        run.update(update, run.steps)
