"""Pessimistic soft policy iteration (survey, section 4.4).

Each round finds the critic that is least kind to the current policy among those that fit the data, by minimising
β·(pessimism term) + ½·(minimax Bellman loss), and then takes a mirror-descent step against it.
"""

import math
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from offrl_torch.data.packed import Batch
from offrl_torch.data.units import Units, horizon, value_range
from offrl_torch.engine.acceleration import Metrics
from offrl_torch.engine.optimiser import Adam
from offrl_torch.engine.settings import Settings, Share
from offrl_torch.engine.trainer import Learner, Update
from offrl_torch.linear.tabular import EmpiricalMDP
from offrl_torch.nets.ensembles import Table, frozen_copy, track
from offrl_torch.nets.policy import Output, Policy
from offrl_torch.objectives.bellman import minimax_bellman_loss, regression_loss, td_target
from offrl_torch.objectives.pessimism import absolute_pessimism, relative_pessimism
from offrl_torch.trainers.mirror import ActorMirror, Mirror, SoftmaxMirror

CLONING_SHARE = 0.1  # of the run
ACTOR_SHARE = 0.2  # of each round, with continuous actions


class PSPISettings(Settings):
    steps: PositiveInt = 15_000
    hidden: tuple[PositiveInt, ...] = (128, 128)
    pessimism: Literal["relative", "absolute"] = "relative"
    """What the critic minimises: the policy's lead over the logged one, or its value at the start states."""
    beta: NonNegativeFloat = 1.0
    """The weight of pessimism, in units of the spread of logged returns over the square root of the data's size."""
    rounds: PositiveInt | None = None
    """The number of mirror steps. By default 30, or 200 for tables, whose rounds are one update each."""
    eta: PositiveFloat = 0.5
    """The mirror step, in units of the critics' typical gap between actions."""
    start: Literal["logged", "uniform"] = "logged"
    """The first iterate: a clone of the logged behaviour, or uniform as in the survey."""
    output: Output = "greedy"
    """The most likely action of the last iterate, samples of it, or the survey's mixture of all iterates."""
    correction: Annotated[float, Field(ge=0, le=1)] = 1.0
    """The weight of the minimax gradient's term at the next state. 0 leaves TD learning."""
    lr: PositiveFloat = 1e-3
    """The learning rate of the critic and its helper, and of cloning."""
    actor_lr: PositiveFloat = 3e-4
    """The learning rate of the continuous actor's mirror step."""
    target_rate: Share = 0.05
    """How far the target critic moves to the critic in an update."""


class PSPI(Learner):
    schema = PSPISettings
    settings: PSPISettings
    mirror: Mirror
    eta: Tensor
    gaps: Tensor
    plan: Tensor

    def updates_for(self, budget: int) -> int:
        return min(budget, self.settings.rounds or 200) if self.tabular else budget

    def choose_units(self) -> Units:
        return Units.of_returns(self.data, self.settings.gamma)

    def build(self) -> None:
        settings, self.exact = self.settings, self.tabular
        self.beta = settings.beta / math.sqrt(len(self.data))
        self.low, self.high = map(self.units.encode, value_range(self.data, settings.gamma))
        self.horizon = horizon(self.data, settings.gamma)
        self.critic = self.make_critic(layer_norm=True)
        self.critic.net.scale_outputs(0.0)
        actor = self.make_actor(with_std=True, layer_norm=True)
        if not self.discrete:
            self.mirror = ActorMirror(actor, settings.lr, settings.actor_lr)
        else:
            every_state = torch.arange(self.codec.states, device=self.device)[:, None].float()
            self.mirror = SoftmaxMirror(actor, settings.lr, every_state if self.exact else self.packed.states)
        cloning, length = 0, 1
        if self.exact:
            self.mdp = EmpiricalMDP(self.data, self.codec, settings.gamma)
            if settings.start == "logged":
                actor.net.load_state_dict(Table.holding(torch.from_numpy(self.mdp.behaviour).log()[None].clamp(min=-1e9)).state_dict())
        else:
            self.target = frozen_copy(self.critic)
            self.helper = self.make_critic(hidden=(64, 64))
            self.helper.net.scale_outputs(0.0)
            self.optimiser = Adam(self.critic, *[self.helper] * bool(settings.correction), lr=settings.lr)
            cloning = int(CLONING_SHARE * self.steps) if settings.start == "logged" else 0
            length = max(1, (self.steps - cloning) // (settings.rounds or 30))
            cloning += (self.steps - cloning) % length * bool(cloning)
        # The plan is saved, so that a run that is resumed with more steps gains rounds of the same length.
        self.register_buffer("plan", torch.tensor([cloning, length]))
        self.register_buffer("eta", torch.zeros((), device=self.device))
        self.register_buffer("gaps", torch.zeros((), device=self.device))
        if not cloning:
            self.mirror.begin()
        self.restored()

    def restored(self) -> None:
        self.cloning, self.length = self.plan.tolist()
        self.fitting = self.length - (0 if self.discrete else int(ACTOR_SHARE * self.length))
        self.mirror.restored()

    def stage(self, step: int) -> Update:
        if self.exact:
            return self.solve
        if step < self.cloning:
            return self.mirror.clone
        return self.update if (step - self.cloning) % self.length < self.fitting else self.improve

    def update(self, batch: Batch) -> Metrics:
        settings = self.settings
        here = self.mirror.at(batch.rows, batch.observations).draw()
        there = self.mirror.at(batch.rows + 1, batch.next_observations).draw()
        if settings.pessimism == "relative":
            values, policy_values = self.critic.each(batch.observations, torch.stack([batch.actions, here])[None]).unbind(1)
            pessimism = relative_pessimism(policy_values, values)
        else:
            values, starts = self.critic(batch.observations, batch.actions), self.packed.sample_starts(64)
            first = self.mirror.at(starts.rows, starts.observations).draw()
            pessimism = absolute_pessimism(self.critic(starts.observations, first).clamp(min=self.low), self.horizon)
        next_values = self.target(batch.next_observations, there).clamp(self.low, self.high)
        targets = td_target(batch.rewards, batch.discounts, next_values)
        if settings.correction:
            backups = td_target(batch.rewards, batch.discounts, self.critic(batch.next_observations, there))
            expected = self.helper(batch.observations, batch.actions)
            bellman = minimax_bellman_loss(values, targets, backups, settings.correction * expected)
            extra = regression_loss(expected, values - targets)
        else:
            bellman, extra = regression_loss(values, targets), 0
        self.optimiser.minimise(self.beta * pessimism + bellman / 2 + extra)
        track(self.target, self.critic, settings.target_rate)
        return {"loss/bellman": bellman.detach(), "loss/pessimism": pessimism.detach()}

    def improve(self, batch: Batch) -> Metrics:
        assert isinstance(self.mirror, ActorMirror)
        return self.mirror.improve(self.critic, self.eta, batch)

    def solve(self, batch: Batch) -> Metrics:
        assert isinstance(self.mirror, SoftmaxMirror)
        policy = self.mirror.logits.cpu().double().softmax(-1).numpy()
        floor = min(self.units.decode(self.low), 0.0)
        relative = self.settings.pessimism == "relative"
        q = self.mdp.pessimistic_critic(policy, self.beta * self.units.scale, relative, floor)
        self.critic.net.load_state_dict(Table.holding(torch.from_numpy(self.units.encode(q))[None]).state_dict())
        return {}

    @torch.no_grad()
    def after(self, done: int) -> None:
        if done == self.cloning:
            self.mirror.begin()
        if done <= self.cloning:
            return
        rounds, position = divmod(done - self.cloning - 1, self.length)
        if position + 1 == self.fitting:
            self.gaps += self.mirror.gap(self.critic, self.packed.spread(self.packed.rows))
            self.eta.copy_(self.settings.eta / (self.gaps / (rounds + 1)).clamp(min=1e-6))
        if position + 1 == self.length:
            self.mirror.step(self.critic.net, self.eta)

    def product(self) -> Policy:
        output = self.settings.output
        return Policy(self.codec, self.mirror.iterates(every=output == "mixture"), output, self.settings.seed)
