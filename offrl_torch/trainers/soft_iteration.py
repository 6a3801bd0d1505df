"""Soft policy iteration: rounds of fitting a critic to the current policy and taking a mirror step against it."""

import math
from typing import Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from offrl_torch.data.packed import Batch
from offrl_torch.data.units import Units
from offrl_torch.engine.acceleration import Metrics
from offrl_torch.engine.optimiser import Adam
from offrl_torch.engine.settings import Settings
from offrl_torch.engine.trainer import Learner, Update
from offrl_torch.linear.tabular import EmpiricalMDP
from offrl_torch.nets.policy import Output, Policy
from offrl_torch.trainers.mirror import ActorMirror, Mirror, SoftmaxMirror, TableMirror

CLONING_SHARE = 0.1  # of the run
ACTOR_SHARE = 0.2  # of each round, with continuous actions
CLONING_LR = 3e-3
ROUNDS, TABLE_ROUNDS = 30, 200


class SoftIterationSettings(Settings):
    rounds: PositiveInt | None = None
    """The number of mirror steps. By default 30, or 200 for tables, whose rounds are one update each."""
    eta: PositiveFloat = 0.15
    """The mirror step, in units of the critics' typical gap between actions."""
    start: Literal["logged", "uniform"] = "logged"
    """The first iterate: a clone of the logged behaviour, or uniform as in the survey."""
    output: Output = "greedy"
    """The last iterate's most likely action (greedy), samples of it (last), or the survey's mixture of iterates."""
    lr: PositiveFloat = 5e-4
    """The critic's first learning rate. Every rate falls to 0, so that the last iterate is not a noisy one."""
    actor_lr: PositiveFloat | None = None
    """The first learning rate of the continuous actor. By default 0.3 over its number of updates, at most 0.003."""


class SoftIteration(Learner):
    """A subclass fits `critic` to the policy in `mirror`: by `update` for networks, and by `solve` for tables."""

    settings: SoftIterationSettings
    mirror: Mirror
    eta: Tensor
    gaps: Tensor  # summed over the rounds so far
    plan: Tensor

    def updates_for(self, budget: int) -> int:
        return min(budget, self.settings.rounds or TABLE_ROUNDS) if self.tabular else budget

    def choose_units(self) -> Units:
        return Units.of_returns(self.data, self.settings.gamma)

    def build(self) -> None:
        settings, self.exact = self.settings, self.tabular
        self.critic, actor = self.make_critic(layer_norm=True), self.make_actor(with_std=True, layer_norm=True)
        self.critic.net.scale_outputs(0.0)
        clones = settings.start == "logged"
        self.register_buffer("plan", torch.tensor(self._plan(clones * int(CLONING_SHARE * self.steps), absorb=clones)))
        self.register_buffer("eta", torch.zeros((), device=self.device))
        self.register_buffer("gaps", torch.zeros((), device=self.device))
        self.cloning, self.length, self.fitting, _ = self.plan.tolist()
        self.critic_steps = math.ceil((self.steps - self.cloning) * self.fitting / self.length)
        cloning = Adam(actor, lr=CLONING_LR, decay_steps=self.cloning)
        if self.exact:
            self.mdp = EmpiricalMDP(self.data, self.codec, settings.gamma)
            self.mirror = TableMirror(actor, cloning, torch.from_numpy(self.mdp.mu).float().to(self.device))
            if settings.start == "logged":
                actor.net.fill(self.mdp.behaviour_logits)
        elif self.discrete:
            self.mirror = SoftmaxMirror(actor, cloning, self.packed.states)
        else:
            updates = max(self.steps - self.cloning - self.critic_steps, 1)
            lr = settings.actor_lr or min(0.3 / updates, CLONING_LR)  # the way to go is the same for any budget
            self.mirror = ActorMirror(actor, cloning, Adam(actor, lr=lr, decay_steps=updates))
        self.after(0)

    def _plan(self, earliest: int, absorb: bool) -> list[int]:
        """The step at which rounds begin, the updates in a round, the critic's share of them, and the budget.

        With `absorb`, updates that would not fill a round go to cloning.
        """
        if self.exact:
            return [0, 1, 1, self.steps]
        updates = max(self.steps - earliest, 1)
        rounds = min(self.settings.rounds or ROUNDS, math.ceil(updates / 2))
        length = updates // rounds
        acting = 0 if self.discrete else min(math.ceil(ACTOR_SHARE * length), length - 1)
        return [earliest + absorb * (updates % rounds), length, length - acting, self.steps]

    def restored(self, done: int) -> None:
        cloning, *_, budget = self.plan.tolist()
        if budget != self.steps:  # what is left of the new budget makes a fresh set of rounds
            self.plan.copy_(torch.tensor(self._plan(max(done, cloning), absorb=False)))
        self.cloning, self.length, self.fitting, _ = self.plan.tolist()
        self.mirror.restored()

    def stage(self, step: int) -> Update:
        if step < self.cloning:
            return self.mirror.clone
        if (step - self.cloning) % self.length >= self.fitting:
            return self.improve
        return self.solve if self.exact else self.update

    def solve(self, batch: Batch) -> Metrics:
        raise NotImplementedError

    def improve(self, batch: Batch) -> Metrics:
        assert isinstance(self.mirror, ActorMirror)
        return self.mirror.improve(self.critic, self.eta, batch)

    def after(self, done: int) -> None:
        if done == self.cloning:
            self.mirror.begin()
        if done <= self.cloning:
            return
        position = (done - self.cloning - 1) % self.length
        if position + 1 == self.fitting:
            with torch.no_grad():
                self.gaps += self.mirror.gap(self.critic, self.packed.spread(self.packed.rows))
            gap = (self.gaps / len(self.mirror.history)).clamp(min=len(self.data) ** -0.5)  # less is sampling noise
            self.eta.copy_(self.settings.eta / gap)
        if position + 1 == self.length:
            self.mirror.step(self.critic.net, self.eta)

    def product(self) -> Policy:
        output = self.settings.output
        return Policy(self.codec, self.mirror.iterates(every=output == "mixture"), output, self.settings.seed)

    def curves(self, product: Policy) -> dict[str, float]:
        """Of the current iterate, which is the policy that the critic is fitted to."""
        return self.probe(lambda rows, observations: self.mirror.at(rows, observations).draw(), self.critic)
