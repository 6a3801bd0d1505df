"""The mirror step for networks: exact for discrete actions, and by a Gaussian actor for continuous ones."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from offrl_torch.data import Batch
from offrl_torch.engine import Metrics, Run
from offrl_torch.engine.devices import own_randomness
from offrl_torch.function_classes import Networks
from offrl_torch.nets import Categorical, Critic, Ensemble, Policy, anchored, frozen_copy, soft_update
from offrl_torch.objectives.pessimism import mirror_step_loss
from offrl_torch.policies.cloning import CLONING_LR, CLONING_SHARE, behaviour
from offrl_torch.policies.distillation import ROWS_AT_ONCE, distilled
from offrl_torch.policies.mirror import History, MirrorDescent
from offrl_torch.policies.trained import NetworkPolicy

ACTOR_SHARE = 0.2  # of each round, with continuous actions


class Schedule(NamedTuple):
    """How a run's updates are shared out."""

    cloning: int  # before the first round
    length: int  # of a round
    fitting: int  # the critic's part of a round
    steps: int

    @classmethod
    def of(cls, run: Run, rounds: int, earliest: int, absorb: bool) -> Schedule:
        """With `absorb`, updates that would not fill a round go to cloning."""
        updates = max(run.steps - earliest, 1)
        rounds = min(rounds, math.ceil(updates / 2))
        length = updates // rounds
        acting = 0 if run.problem.discrete else min(math.ceil(ACTOR_SHARE * length), length - 1)
        return cls(earliest + absorb * (updates % rounds), length, length - acting, run.steps)


class NetworkMirror(MirrorDescent, NetworkPolicy):
    """`actor` is trained by cloning, and is then π_1."""

    critic: Critic

    def __init__(self, networks: Networks, critic: Critic) -> None:
        run, settings = networks.run, networks.settings
        actor = networks.actor("actor", with_std=True, layer_norm=True, zero=True)  # uniform, or a wide Gaussian
        NetworkPolicy.__init__(self, networks.problem, actor, critic)
        MirrorDescent.__init__(self, run, actor.net)
        earliest = int(CLONING_SHARE[settings.start] * run.steps)
        self.schedule = fresh = Schedule.of(run, settings.rounds, earliest, absorb=settings.start != "uniform")
        self.critic_updates = math.ceil((run.steps - fresh.cloning) * fresh.fitting / fresh.length)
        self.actor_updates = max(run.steps - fresh.cloning - self.critic_updates, 1)
        if run.replaying:
            self.schedule = before = Schedule(*run.state.stored["schedule"].tolist())
            if before.steps != run.steps:  # what is left of the new budget makes a fresh set of rounds
                self.schedule = Schedule.of(run, settings.rounds, max(run.state.step, before.cloning), absorb=False)
        run.state.recorded["schedule"] = torch.tensor(self.schedule)
        self.behaviour = behaviour(networks, settings.start, actor)
        trained = self.behaviour.trained_with(actor)
        self.cloning = networks.adam("cloning_optimiser", *trained, lr=CLONING_LR, decay_steps=fresh.cloning)

    def rounds(self) -> Iterator[int]:
        run, (cloning, length, *_) = self.run, self.schedule
        run.update(self.clone, cloning, total=cloning)
        if not run.replaying and run.done == cloning:
            self._append(self.actor.net)
        yield from range(math.ceil((run.steps - cloning) / length))
        if not run.replaying:
            self._finish()

    def step(self, critic: Critic, decay: float = 1.0) -> None:
        run, (cloning, length, fitting, _) = self.run, self.schedule
        if (cloning - run.done) % length != length - fitting:  # the run ended within the critic's part
            return
        if not run.replaying:
            with torch.no_grad():
                self._scale_eta(self._gap(self.problem.packed.spread(self.problem.packed.rows)), len(self.history))
            self.eta *= decay
        self._step()

    def clone(self, batch: Batch) -> Metrics:
        return {"loss/clone": self.cloning.minimise(self.behaviour.cloning_loss(self.actor, batch))}

    def output(self) -> Policy:
        net, settings = self._iterates() if self.history else self.actor.net, self.settings
        return Policy(self.problem.codec, net, settings.output, settings.seed, self.problem.horizon, self.anchor)

    def _gap(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def _step(self) -> None:
        raise NotImplementedError

    def _append(self, net: Ensemble) -> None:
        raise NotImplementedError

    def _iterates(self) -> Ensemble:
        raise NotImplementedError

    def _finish(self) -> None:
        pass


class SoftmaxMirror(NetworkMirror):
    """π_k's logits are the sum of the stored networks.

    The sum is cached at the logged states, so that a round costs one pass of the new critic, however many came before.
    """

    def __init__(self, networks: Networks, critic: Critic) -> None:
        super().__init__(networks, critic)
        shape = 3, len(networks.packed), self.actor.action_size
        self.first, self.total, self.logits = torch.zeros(shape, device=self.problem.device)
        self.student = self.run.keep("student", History(self.actor.net))  # empty until the run ends
        for member in range(len(self.history)):
            self._add(member)

    def draw(self, rows: Tensor, observations: Tensor) -> Tensor:
        return Categorical(self.actor.net.allowing(self.logits.index_select(0, rows), observations)).draw()

    def logits_at(self, batches: Iterable[Tensor]) -> Tensor:
        """At any states, by a pass of every stored network."""
        passes = map(self.history.members(), batches)
        return torch.cat([anchored(each[0], each[1:].sum(0), len(each) - 1, self.anchor) for each in passes])

    def _gap(self, batch: Batch) -> Tensor:
        return self.critic.net(batch.observations).var(-1, correction=0).mean().sqrt()

    def _step(self) -> None:
        if not self.run.replaying:
            self._append(frozen_copy(self.critic.net.member(0)).scale_outputs(self.eta))

    def _append(self, net: Ensemble) -> None:
        self.history.append(net)
        self._add(len(self.history) - 1)

    def _add(self, member: int) -> None:
        net, sums = self.history.members(slice(member, member + 1)), self.total if member else self.first
        for rows in torch.arange(len(sums), device=sums.device).split(ROWS_AT_ONCE):
            sums[rows] += net(self.problem.packed.states(rows))[0]
        self.logits.copy_(anchored(self.first, self.total, member, self.anchor))

    def _iterates(self) -> Ensemble:
        return (self.student if self.student and self.run.done == self.run.steps else self.history).members()

    def _finish(self) -> None:
        if self.settings.distil and self.settings.output == "greedy" and len(self.history) > 1:
            for kept in self.student.buffers():  # a shorter run's
                kept.data = kept[:0]
            start = self.history.members(slice(-1, None))
            with own_randomness(self.problem.device):  # so that a longer run can go on as if this had not happened
                if student := distilled(start, self.problem.packed, self.logits, self.logits_at, self.run.steps):
                    self.student.append(student)


class GaussianMirror(NetworkMirror):
    """The actor descends the objective that the mirror step minimises."""

    def __init__(self, networks: Networks, critic: Critic) -> None:
        super().__init__(networks, critic)
        self.first = networks.target("first_iterate", self.actor) if self.anchor else None
        self.current = networks.target("iterate", self.actor)
        lr = self.settings.actor_lr or min(0.3 / self.actor_updates, CLONING_LR)  # so any budget goes as far
        self.optimiser = networks.adam("actor_optimiser", self.actor, lr=lr, decay_steps=self.actor_updates)

    def draw(self, rows: Tensor, observations: Tensor) -> Tensor:
        return self.current(observations).draw()

    def improve(self, batch: Batch) -> Metrics:
        states = self.behaviour.own(batch).observations
        pi = self.actor(states)
        kl = pi.kl(self.current(states))
        if self.first:
            kl = kl + self.anchor * pi.kl(self.first(states))
        loss = mirror_step_loss(self.critic(states, pi.draw(), members=1), kl, self.eta)
        return {"loss/actor": self.optimiser.minimise(loss)}

    def _gap(self, batch: Batch) -> Tensor:
        pi = self.current(batch.observations)
        return self.critic.each(batch.observations, torch.stack([pi.draw(), pi.draw()])[None]).var(1).mean().sqrt()

    def _step(self) -> None:
        run, (cloning, length, fitting, _) = self.run, self.schedule
        run.update(self.improve, length - fitting, total=self.actor_updates)
        if not run.replaying and (run.done - cloning) % length == 0:
            self._append(self.actor.net)

    def _append(self, net: Ensemble) -> None:
        self.history.append(net)
        soft_update(self.current, self.actor, 1.0)
        if self.first and len(self.history) == 1:
            soft_update(self.first, self.actor, 1.0)

    def _iterates(self) -> Ensemble:
        return self.history.members() if self.settings.output == "mixture" else self.current.net
