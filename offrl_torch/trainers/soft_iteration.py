"""Soft policy iteration: rounds of fitting a critic to the current policy and taking a mirror step against it."""

import math
from typing import Any, Literal

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from offrl_torch.data.dataset import Dataset
from offrl_torch.data.packed import Batch
from offrl_torch.engine import devices
from offrl_torch.engine.acceleration import Metrics
from offrl_torch.engine.optimiser import Adam
from offrl_torch.engine.settings import LearnerSettings
from offrl_torch.engine.trainer import Learner, Update
from offrl_torch.linear.pessimism import Penalty, pessimistic_critic
from offrl_torch.nets.ensembles import Coefficients, Table
from offrl_torch.nets.fitted import FittedCritic
from offrl_torch.nets.linear import thetas
from offrl_torch.nets.policy import Output, Policy
from offrl_torch.nets.roles import Critic
from offrl_torch.trainers.cloning import CLEAR_GAP, CLONING_LR, CLONING_SHARE, behaviour
from offrl_torch.trainers.distillation import distilled
from offrl_torch.trainers.linear_mirror import LinearMirror
from offrl_torch.trainers.mirror import ActorMirror, History, Mirror, SoftmaxMirror, TableMirror

ACTOR_SHARE = 0.2  # of each round, with continuous actions
ROUNDS, TABLE_ROUNDS = 30, 200


class SoftIterationSettings(LearnerSettings):
    rounds: PositiveInt | None = None
    """The number of mirror steps. By default 30, or 200 for tables. A closed form's round is one update."""
    eta: PositiveFloat = 0.15
    """The mirror step, in units of the critics' typical gap between actions."""
    start: Literal["logged", "best", "uniform"] = "logged"
    """The first iterate: a clone of the logs, a clone of their best episodes, or uniform as in the survey."""
    output: Output = "greedy"
    """The last iterate's most likely action (greedy), samples of it (last), or the survey's mixture of iterates."""
    distil: bool = True
    """Whether a greedy policy over discrete actions ends as one network, if one picks as the stored critics do."""
    regularisation: NonNegativeFloat = 0.0
    """The weight of KL(π ‖ the first iterate) in each step, in units of the critics' typical gap between actions."""
    lr: PositiveFloat = 5e-4
    """The critic's first learning rate. Every rate falls to 0, so that the last iterate is not a noisy one."""
    actor_lr: PositiveFloat | None = None
    """The first learning rate of the continuous actor. By default 0.3 over its number of updates, at most 0.003."""


class SoftIteration(Learner):
    """A subclass fits `critic` to the policy in `mirror`: by `update` for networks, and else by `programme`."""

    settings: SoftIterationSettings
    closed_forms = ("tabular", "linear")
    in_returns = True
    members = 1  # of the critic; the policy steps against the first
    mirror: Mirror
    eta: Tensor
    gaps: Tensor  # summed over the rounds so far
    plan: Tensor

    def __init__(self, data: Dataset, **settings: Any) -> None:
        super().__init__(data, **settings)
        if self.settings.regularisation and self.settings.start == "uniform":
            raise ValueError("regularisation draws the policy to its first iterate, so it needs start=logged or best")
        if self.features and not self.discrete and self.settings.output != "greedy":
            raise ValueError("a linear policy over continuous actions is greedy: use output=greedy, or net=mlp")

    def programme(self, policy: np.ndarray) -> tuple[np.ndarray, Penalty]:
        """For a table or a linear class: what the critic minimises, and what holds it to the data."""
        raise NotImplementedError

    def updates_for(self, budget: int) -> int:
        return min(budget, self.settings.rounds or (TABLE_ROUNDS if self.tabular else ROUNDS)) if self.exact else budget

    def build(self) -> None:
        settings = self.settings
        self.distils = settings.distil and settings.output == "greedy" and self.discrete and not self.exact
        clones = settings.start != "uniform"
        earliest = int(CLONING_SHARE[settings.start] * self.steps)
        self.register_buffer("plan", torch.tensor(self._plan(earliest, absorb=clones)))
        self.register_buffer("eta", torch.zeros((), device=self.device))
        self.register_buffer("gaps", torch.zeros((), device=self.device))
        self.cloning, self.length, self.fitting, _ = self.plan.tolist()
        self.critic_steps = math.ceil((self.steps - self.cloning) * self.fitting / self.length)
        if self.exact:
            self.basis, self.behaviour = self.make_basis(), behaviour(self, settings.start, None)
            first = self.basis.clone(self.behaviour.each) if clones else np.zeros(self.basis.size)
        anchor = settings.eta * settings.regularisation
        if self.features:
            self.critic = Critic(Coefficients.holding(np.zeros((1, self.basis.size))), self.discrete)
            self.mirror = LinearMirror(self.basis, first, self.units, anchor)
            return self.after(0)
        self.critic = self.blank_critic(members=self.members)
        actor = self.make_actor(with_std=True, layer_norm=True)
        if not self.exact:
            self.behaviour = behaviour(self, settings.start, actor)
        cloning = Adam(actor, self.behaviour, lr=CLONING_LR, decay_steps=self.cloning)
        if isinstance(actor.net, Table):
            mu = torch.from_numpy(self.basis.table(self.basis.constant)).float().to(self.device)
            self.mirror = TableMirror(actor, cloning, anchor, mu)
            actor.net.fill(self.basis.table(first))
        elif self.discrete:
            self.mirror = SoftmaxMirror(actor, cloning, anchor, len(self.packed), self.packed.states)
            self.student = History(actor.net)  # empty until the run ends
        else:
            updates = max(self.steps - self.cloning - self.critic_steps, 1)
            lr = settings.actor_lr or min(0.3 / updates, CLONING_LR)  # the way to go is the same for any budget
            self.mirror = ActorMirror(actor, cloning, anchor, Adam(actor, lr=lr, decay_steps=updates))
        return self.after(0)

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
        if self.distils and done < self.steps:
            self.student = History(self.mirror.actor.net)

    def stage(self, step: int) -> Update:
        if step < self.cloning:
            return self.clone
        if (step - self.cloning) % self.length >= self.fitting:
            return self.improve
        return self.solve if self.exact else self.update

    def clone(self, batch: Batch) -> Metrics:
        return {"loss/clone": self.mirror.cloning.minimise(self.behaviour.cloning_loss(self.mirror.actor, batch))}

    def solve(self, batch: Batch) -> Metrics:
        policy = self.mirror.chances()
        theta = pessimistic_critic(self.basis, policy, *self.programme(policy), self.floor)
        if isinstance(self.critic.net, Table):
            self.critic.net.fill(self.units.encode(self.basis.table(theta)))
        else:
            self.critic.net.get_parameter("entries").copy_(torch.from_numpy(theta))
        return {}

    def improve(self, batch: Batch) -> Metrics:
        assert isinstance(self.mirror, ActorMirror)
        return self.mirror.improve(self.critic, self.eta, self.behaviour.own(batch))

    def after(self, done: int) -> None:
        if done == self.cloning:
            self.mirror.begin()
        if done <= self.cloning:
            return
        position = (done - self.cloning - 1) % self.length
        if position + 1 == self.fitting:
            with torch.no_grad():
                self.gaps += self.mirror.gap(self.critic, self.packed.spread(self.packed.rows))
            noise = max(len(self.data) ** -0.5, CLEAR_GAP * (self.settings.start == "best"))
            self.eta.copy_(self.settings.eta / (self.gaps / len(self.mirror.history)).clamp(min=noise))
        if position + 1 == self.length:
            self.mirror.step(self.critic.net.member(0), self.eta)
        if done == self.steps and self.distils and len(self.mirror.history) > 1:
            assert isinstance(self.mirror, SoftmaxMirror)
            with devices.own_randomness(self.device):  # so that a longer run can go on from here as if it had not
                if student := distilled(self.mirror, self.steps):
                    self.student.append(student)

    def product(self) -> Policy:
        output, seed, anchor = self.settings.output, self.settings.seed, self.mirror.anchor
        net = self.student.members() if self.distils and self.student else self.mirror.iterates(output == "mixture")
        if self.features:
            return self.basis.policy(thetas(net), output=output, seed=seed, anchor=anchor)
        return Policy(self.codec, net, output, seed, anchor=anchor)

    def fitted_critic(self) -> FittedCritic:
        if self.features:
            return self.basis.critic(thetas(self.critic.net), value=math.nan, diagnostics={})
        return super().fitted_critic()

    def curves(self, product: Policy) -> dict[str, float]:
        """Of the current iterate, which is the policy that the critic is fitted to."""
        if self.features:
            return self.basis.curves(thetas(self.critic.net)[0], self.mirror.chances())
        return self.probe(self.draw, self.critic)

    def draw(self, rows: Tensor, observations: Tensor) -> Tensor:
        """The actions at which a critic gives q(s, π_k)."""
        return self.mirror.at(rows, observations).draw()
