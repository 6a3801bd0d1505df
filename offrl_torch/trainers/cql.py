"""Conservative Q-learning (Kumar and others, 2020): pushes down a soft maximum of q, and up at the logged action.

It rests on double Q-learning for discrete actions, and on SAC for continuous ones.
"""

import functools
import math
from collections.abc import Iterable

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from offrl_torch.base import Learner
from offrl_torch.data import Batch
from offrl_torch.engine import LearnerSettings, Metrics, Run, Share, TrainingProblem
from offrl_torch.function_classes import Networks
from offrl_torch.nets import Actor, soft_update
from offrl_torch.nets.distributions import LOG_STD
from offrl_torch.objectives.baselines import conservative_gap, squashed_gaussian
from offrl_torch.objectives.bellman import regression_loss, td_target
from offrl_torch.policies import NetworkPolicy

CPU_PAIRS = 4096  # states times actions that a CPU takes at once. More would leave its cache, and be faulted in anew
Part = tuple[float, Tensor, Tensor, Tensor, Tensor | float]  # a share of the batch, and its terms of the critic's loss


class CQLSettings(LearnerSettings):
    alpha: NonNegativeFloat
    """The weight of the conservative term, in root-mean-square rewards."""
    samples: PositiveInt
    """Continuous actions drawn from each of three proposals for the soft maximum."""
    lr: PositiveFloat
    """The critics' learning rate."""
    actor_lr: PositiveFloat
    """The learning rate of the continuous actor and its entropy weight."""
    target_rate: Share
    """How far the target critics move in an update."""


class CQL(Learner):
    algo, schema = "cql", CQLSettings

    def train(self, problem: TrainingProblem, networks: Networks, run: Run) -> None:
        agent = ConservativeAgent(networks)
        run.result = NetworkPolicy(problem, agent.actor, agent.critic)
        run.compile_from = run.compile_from if problem.discrete else 1_000
        run.update(agent.update_discrete if problem.discrete else agent.update, run.steps)


class ConservativeAgent:
    def __init__(self, networks: Networks) -> None:
        self.settings, discrete = networks.settings, networks.problem.discrete
        self.critic = networks.critic("critic", members=1 if discrete else 2, zero=False, layer_norm=False)
        self.target = networks.target("target", self.critic)
        self.critic_optimiser = networks.adam("critic_optimiser", self.critic, lr=self.settings.lr)
        if discrete:
            self.actor = Actor(self.critic.net, True, self.critic.net.shape.outputs)
        else:
            self.actor = networks.actor("actor", with_std=True)
            self.log_temperature = networks.parameter("log_temperature", torch.zeros(()))
            trained = self.actor, self.log_temperature
            self.actor_optimiser = networks.adam("actor_optimiser", *trained, lr=self.settings.actor_lr)

    def update_discrete(self, batch: Batch) -> Metrics:
        with torch.no_grad():
            next_values = self.target(batch.next_observations, self.actor(batch.next_observations).mode())
        every = self.critic.choices(batch.observations)
        targets = td_target(batch.rewards, batch.discounts, next_values)
        return self._fit_critic([(1.0, (every * batch.actions).sum(-1), targets, every.mT, 0.0)])

    def update(self, batch: Batch) -> Metrics:
        count, size = self.settings.samples, self.actor.action_size
        here, log_here = self._sample(batch.observations, 1 + count)
        with torch.no_grad():
            there, log_there = self._sample(batch.next_observations, 1 + count)
            next_values = self.target(batch.next_observations, there[0]).amin(0)
            uniform = 2 * torch.rand(there[1:].shape, device=there.device) - 1
            actions = torch.cat([batch.actions[None], here[1:], there[1:], uniform])
            log_uniform = torch.full_like(log_there[1:], -size * math.log(2))
            log_densities = torch.cat([log_here[1:], log_there[1:], log_uniform])
        targets = td_target(batch.rewards, batch.discounts, next_values)

        def part(rows: slice) -> Part:
            values = self.critic.each(batch.observations[rows], actions[None, :, rows])
            return values.shape[-1] / len(targets), values[:, 0], targets[rows], values[:, 1:], log_densities[:, rows]

        rows = max(CPU_PAIRS // len(actions), 1) if targets.device.type == "cpu" else len(targets)
        metrics = self._fit_critic(part(slice(at, at + rows)) for at in range(0, len(targets), rows))

        log_temperature = self.log_temperature
        values = self.critic(batch.observations, here[0]).amin(0)
        actor_loss = (log_temperature.detach().exp() * log_here[0] - values).mean()
        temperature_loss = log_temperature * (size - log_here[0].detach().mean())  # aims at an entropy of −size
        self.actor_optimiser.minimise(actor_loss + temperature_loss)
        return metrics | {"loss/actor": actor_loss.detach()}

    def _fit_critic(self, parts: Iterable[Part]) -> Metrics:
        """Each part is differentiated before the next is computed."""
        terms = []
        for share, logged, targets, proposed, log_densities in parts:
            bellman, gap = (
                share * regression_loss(logged, targets),
                share * conservative_gap(proposed, log_densities, logged),
            )
            terms.append(
                (bellman.detach(), gap.detach(), *self.critic_optimiser.gradients(bellman + self.settings.alpha * gap))
            )
        bellman, gap, *gradients = (functools.reduce(torch.add, each) for each in zip(*terms, strict=True))
        self.critic_optimiser.descend(gradients)
        soft_update(self.target, self.critic, self.settings.target_rate)
        return {"loss/critic": bellman, "loss/conservative": gap}

    def _sample(self, observations: Tensor, count: int) -> tuple[Tensor, Tensor]:
        mean, log_std = self.actor.net(observations).squeeze(0).chunk(2, -1)
        return squashed_gaussian(mean, log_std.clamp(*LOG_STD), torch.randn(count, *mean.shape, device=mean.device))
