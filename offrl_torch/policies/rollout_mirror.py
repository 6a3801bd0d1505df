"""The mirror step on a model's rollouts: an actor moves towards the sampled actions that did best."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from offrl_torch.data import Batch
from offrl_torch.engine import Metrics
from offrl_torch.function_classes import Networks
from offrl_torch.nets import Categorical, Gaussian, Policy, soft_update
from offrl_torch.nets.distributions import LOG_STD
from offrl_torch.objectives.pessimism import mirror_step_loss
from offrl_torch.policies.cloning import CLONING_LR, behaviour
from offrl_torch.policies.mirror import MirrorDescent
from offrl_torch.policies.trained import ActionValues, NetworkPolicy

ROLLOUT, MINIBATCHES = 32, 8  # the updates of a round: steps of the model, and then gradient steps on them
ROUND = ROLLOUT + MINIBATCHES
CLONING_SHARE, MODEL_SHARE = 0.28, 1 / 6  # of the run
WARM_UP = 0.03  # the share of rounds in which only the critic learns
ETA = 3.0  # for the methods that have no such setting
STD = 0.2  # of every iterate's continuous actions, in half ranges
LEAST_STD, LEAST_PROBABILITY = 0.1, 0.01  # that the clone counts as having, in the divergence from it


class Samples(NamedTuple):
    """A minibatch of the latest rollouts."""

    observations: Tensor
    actions: Tensor
    acted: Tensor  # π_k's logits or mean
    clone: list[Tensor]  # the clone's logits, or its mean and spread
    advantages: Tensor  # in units of their standard deviation
    pulls: Tensor  # pessimism's weights on the divergence from the clone, in the same units


class Evaluation(ActionValues, Protocol):
    """What the step needs of the critic."""

    def fit_minibatch(self) -> tuple[Samples, Metrics]: ...


class RolloutActor(NetworkPolicy):
    """A run clones, fits the models, makes as many rounds as its budget allows, and keeps the best iterate."""

    evaluation: Evaluation  # the critic sets these three
    fit_models: Callable[[], None]
    choose_iterate: Callable[[], None]

    def __init__(self, networks: Networks, start: str, step_size: float = ETA) -> None:
        run, settings = networks.run, networks.settings
        self.run, self.settings, self.step_size = run, settings, step_size
        networks.choose_precision(suits_bf16=not networks.problem.discrete)
        actor = networks.actor("actor", with_std=True, layer_norm=True, zero=True)
        NetworkPolicy.__init__(self, networks.problem, actor)
        cloning = int(CLONING_SHARE * run.steps) * (start != "uniform")
        count = int((1 - MODEL_SHARE) * run.steps - cloning) // ROUND
        phases = run.keep(
            "phases", torch.tensor([cloning, run.steps - cloning - count * ROUND, WARM_UP * count]).long()
        )
        self.cloning_updates, self.model_updates, self.warm_up = phases.tolist()  # a new budget does not move them
        self.count = max(math.ceil((run.steps - self.cloning_updates - self.model_updates) / ROUND), 1)

        self.behaviour, self.clone = behaviour(networks, start, actor), networks.target("clone", actor)
        cloned = self.behaviour.trained_with(actor)
        self.cloning = networks.adam("cloning_optimiser", *cloned, lr=CLONING_LR, decay_steps=self.cloning_updates)
        self.updates = MINIBATCHES * max(self.count - self.warm_up, 1)
        schedule = {"decay_steps": self.updates, "warm_up": 10 * MINIBATCHES, "beta2": 0.99}
        self.optimiser = networks.adam("actor_optimiser", actor, lr=settings.actor_lr, **schedule)

    def rounds(self) -> Iterator[int]:
        run = self.run
        run.update(self.fit_clone, self.cloning_updates, total=self.cloning_updates)
        if not run.replaying:
            self._start_from_clone()
        self.fit_models()
        for index in range(self.count):
            self.round = index
            yield index
        if not run.replaying:
            self.choose_iterate()

    def step(self, critic: Evaluation, decay: float = 1.0) -> None:
        if self.round < self.warm_up:
            self.run.update(self.fit_critic, MINIBATCHES, total=MINIBATCHES * self.warm_up)
        else:
            self.run.update(self.improve, MINIBATCHES, total=self.updates)

    def fit_clone(self, batch: Batch) -> Metrics:
        return {"loss/clone": self.cloning.minimise(self.behaviour.cloning_loss(self.actor, batch))}

    def fit_critic(self, batch: Batch) -> Metrics:
        return self.evaluation.fit_minibatch()[1]

    def improve(self, batch: Batch) -> Metrics:
        """Importance weights turn π_k's sampled advantages into an estimate of f(s, π) − f(s, π_k)."""
        (samples, metrics), eta = self.evaluation.fit_minibatch(), self.step_size
        pi, acted = self.at(samples.observations), self.about(samples.acted)
        ratios = (pi.log_prob(samples.actions) - acted.log_prob(samples.actions)).clamp(max=math.log(5)).exp()
        clone = type(pi)(*samples.clone)
        kl = pi.kl(acted) + eta * (self.settings.regularisation + samples.pulls) * pi.kl(clone)
        loss = mirror_step_loss(ratios * samples.advantages, kl, eta)
        if not self.problem.discrete:  # keeps tanh alive
            loss = loss + 0.01 * eta * (pi.mean.abs().clamp(max=1 - 1e-6).atanh() - 2).clamp(min=0).square().mean()
        return metrics | {"loss/actor": self.optimiser.minimise(loss)}

    def at(self, observations: Tensor) -> Any:
        return self.about(self.actor(observations)[0])

    def about(self, first: Tensor) -> Any:
        """The distribution with the given logits or mean."""
        return Categorical(first) if self.problem.discrete else Gaussian(first, first.new_full((), STD))

    def clone_at(self, observations: Tensor) -> Categorical | Gaussian:
        if isinstance(clone := self.clone(observations), Categorical):
            return Categorical((clone.mean + LEAST_PROBABILITY).log())
        return clone._replace(std=clone.std.clamp(min=LEAST_STD))

    def fitted_critic(self) -> ActionValues:
        return self.evaluation

    @torch.no_grad()
    def _start_from_clone(self) -> None:
        """A Gaussian actor's spread becomes STD, so that a sampled policy is the one that was evaluated."""
        soft_update(self.clone, self.actor, 1.0)
        *_, weight, bias = self.actor.parameters()
        share, size = (math.log(STD) - LOG_STD[0]) / (LOG_STD[1] - LOG_STD[0]), self.actor.action_size
        weight[..., size:], bias[..., size:] = 0, math.log(share / (1 - share)) - 1


class RolloutMirror(RolloutActor, MirrorDescent):
    """With the mirror settings: it can give its last iterate's samples, or a mixture of its iterates."""

    def __init__(self, networks: Networks) -> None:
        RolloutActor.__init__(self, networks, networks.settings.start, networks.settings.eta)
        MirrorDescent.__init__(self, networks.run, self.actor.net)

    def step(self, critic: Evaluation, decay: float = 1.0) -> None:
        run, kept, end = self.run, self.settings.rounds, self.run.done + MINIBATCHES
        super().step(critic)
        due = (self.round + 1) * kept // self.count > self.round * kept // self.count
        if due and self.round >= self.warm_up and not run.replaying and run.done == end:
            self._keep_iterate()

    def output(self) -> Policy:
        net, settings = self.history.members() if self.history else self.actor.net, self.settings
        return Policy(self.problem.codec, net, settings.output, settings.seed, self.problem.horizon)

    def _start_from_clone(self) -> None:
        super()._start_from_clone()
        self._keep_iterate()

    def _keep_iterate(self) -> None:
        if self.settings.output == "mixture":
            self.history.append(self.actor.net)
