"""Mirror-descent policies: π_{k+1} ∝ π_k·exp(η·f_k), for any method that supplies the critics f_k."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor, nn

from offrl_torch.data.packed import Batch
from offrl_torch.engine.acceleration import Metrics
from offrl_torch.engine.optimiser import Adam
from offrl_torch.nets.distributions import Categorical, Distribution, Gaussian
from offrl_torch.nets.ensembles import Ensemble, Table, frozen_copy, track
from offrl_torch.nets.policy import anchored
from offrl_torch.nets.roles import Actor, Critic
from offrl_torch.objectives.pessimism import mirror_step_loss

ROWS_AT_ONCE = 2048


class History(nn.Module):
    """Copies of networks of one shape, kept as the members of a growing ensemble."""

    def __init__(self, like: Ensemble) -> None:
        super().__init__()
        self.shape = like.shape
        for name, weight in like.state_dict().items():
            self.register_buffer(name, weight[:0].clone())

    def __len__(self) -> int:
        return len(next(self.buffers()))

    def append(self, net: Ensemble) -> None:
        """Storage doubles when it is full, or copying would be quadratic in the rounds."""
        for name, weight in net.state_dict().items():
            kept = getattr(self, name)
            if kept.untyped_storage().nbytes() < kept.nbytes + weight.nbytes:
                kept = kept.new_empty(2 * len(kept) + 1, *weight.shape[1:])[: len(kept)].copy_(kept)
            setattr(self, name, kept.resize_(len(kept) + 1, *weight.shape[1:]))
            kept[-1:] = weight

    def members(self, which: slice = slice(None)) -> Ensemble:
        return Ensemble.of(self.shape, {name: weight[which] for name, weight in self.named_buffers()})


class Mirror(nn.Module):
    """The iterates so far. `actor` is trained by cloning, and `begin` makes it π_1.

    Every step also pays `anchor`·KL(π ‖ π_1), which is behaviour regularisation.
    """

    def __init__(self, actor: Actor, cloning: Adam, anchor: float) -> None:
        super().__init__()
        self.anchor = anchor
        actor.net.scale_outputs(0.0)  # uniform, or a wide Gaussian
        self.actor, self.history = actor, History(actor.net)
        self.cloning = cloning

    def begin(self) -> None:
        self.history.append(self.actor.net)
        self.restored()

    def iterates(self, every: bool) -> Ensemble:
        """The network of a Policy. `every` says that earlier iterates will act too."""
        return self.history.members() if len(self.history) else self.actor.net

    def at(self, rows: Tensor, observations: Tensor) -> Distribution:
        """π_k at logged states."""
        raise NotImplementedError

    def chances(self) -> np.ndarray:
        """π_k at every state of a Basis."""
        raise NotImplementedError

    def gap(self, critic: Critic, batch: Batch) -> Tensor:
        """How much the choice of action matters to the critic, as a root mean square."""
        raise NotImplementedError

    def step(self, critic: Ensemble, eta: Tensor) -> None:
        """From π_k to π_{k+1}."""
        raise NotImplementedError

    def restored(self) -> None:
        """Brings what is cached in line with the history."""


class SoftmaxMirror(Mirror):
    """For discrete actions the step is exact: π_k's logits are the sum of the stored networks.

    The sum is cached at `states`, so that a round costs one pass of the new critic, however many came before it.
    """

    def __init__(
        self, actor: Actor, cloning: Adam, anchor: float, count: int, states: Callable[[Tensor], Tensor]
    ) -> None:
        """`states` gives the observations of any of the first `count` rows."""
        super().__init__(actor, cloning, anchor)
        self.states = states
        self.first, self.total, self.logits = next(actor.parameters()).new_zeros(3, count, actor.action_size)

    def at(self, rows: Tensor, observations: Tensor) -> Categorical:
        return Categorical(self.actor.net.allowing(self.logits.index_select(0, rows), observations))

    def logits_at(self, batches: Iterable[Tensor]) -> Tensor:
        """At any states, by a pass of every stored network."""
        passes = map(self.history.members(), batches)
        return torch.cat([anchored(each[0], each[1:].sum(0), len(each) - 1, self.anchor) for each in passes])

    def gap(self, critic: Critic, batch: Batch) -> Tensor:
        return critic.net(batch.observations).var(-1, correction=0).mean().sqrt()

    def step(self, critic: Ensemble, eta: Tensor) -> None:
        self.history.append(frozen_copy(critic).scale_outputs(eta))
        self._add(len(self.history) - 1)

    def restored(self) -> None:
        self.total.zero_()
        for member in range(len(self.history)):
            self._add(member)

    def _add(self, member: int) -> None:
        net = self.history.members(slice(member, member + 1))
        sums = self.total if member else self.first.zero_()
        for rows in torch.arange(len(sums), device=sums.device).split(ROWS_AT_ONCE):
            sums[rows] += net(self.states(rows))[0]
        self.logits.copy_(anchored(self.first, self.total, member, self.anchor))


class TableMirror(SoftmaxMirror):
    """The critic is clipped to within 1/η of f(s, π_k), as mirror descent's guarantee needs |η·f| ≤ 1.

    Unlike a network's, an exact critic's penalty on a rarely logged action is steep enough to make steps overshoot.
    It can even sink below the value of an unlogged action, so those always take the lower limit.
    """

    def __init__(self, actor: Actor, cloning: Adam, anchor: float, mu: Tensor) -> None:
        """`mu` holds the logged frequency of each state and action."""
        super().__init__(actor, cloning, anchor, len(mu), lambda rows: rows[:, None].float())
        self.every = self.states(torch.arange(len(mu), device=mu.device))
        self.mu, self.pace = mu, 1.0  # a factor on the clipped step

    def at(self, rows: Tensor, observations: Tensor) -> Categorical:
        return super().at(observations[:, 0].long(), observations)

    def iterates(self, every: bool) -> Ensemble:
        """A sum of tables is one table."""
        return super().iterates(every) if every else Table(self.actor.net.shape).fill(self.logits)

    def chances(self) -> np.ndarray:
        return self.logits.cpu().double().softmax(-1).numpy()

    def gap(self, critic: Critic, batch: Batch) -> Tensor:
        """The median over the states that offer a choice: one catastrophe in the logs must not stall the others."""
        values, visits = critic.net(self.every)[0], self.mu.sum(1)
        logged = self.mu / visits[:, None].clamp(min=1e-30)
        gaps, order = (logged * (values - (logged * values).sum(1, keepdim=True)).square()).sum(1).sqrt().sort()
        shares = (visits * ((self.mu > 0).sum(1) > 1))[order].cumsum(0)
        return gaps[(shares < shares[-1] / 2).sum()]

    def step(self, critic: Ensemble, eta: Tensor) -> None:
        values, bounded = critic(self.every)[0], frozen_copy(critic)
        assert isinstance(bounded, Table)
        unlogged = (self.mu == 0) & (self.mu.sum(1, keepdim=True) > 0)
        probs = self.logits.masked_fill(unlogged, -torch.inf).softmax(-1)
        advantages = (values - (probs * values).sum(-1, keepdim=True)).masked_fill(unlogged, -torch.inf)
        bounded.fill(advantages.clamp(-1 / eta, 1 / eta))
        super().step(bounded, self.pace * eta)


class ActorMirror(Mirror):
    """For continuous actions a Gaussian actor takes the step, by descending the objective that the step minimises."""

    def __init__(self, actor: Actor, cloning: Adam, anchor: float, optimiser: Adam) -> None:
        super().__init__(actor, cloning, anchor)
        self.first = frozen_copy(actor) if anchor else None
        self.current = frozen_copy(actor)
        self.optimiser = optimiser

    def at(self, rows: Tensor, observations: Tensor) -> Gaussian:
        return self.current(observations)

    def gap(self, critic: Critic, batch: Batch) -> Tensor:
        pi = self.current(batch.observations)
        return critic.each(batch.observations, torch.stack([pi.draw(), pi.draw()])[None]).var(1).mean().sqrt()

    def improve(self, critic: Critic, eta: Tensor, batch: Batch) -> Metrics:
        pi = self.actor(batch.observations)
        kl = pi.kl(self.current(batch.observations))
        if self.first:
            kl = kl + self.anchor * pi.kl(self.first(batch.observations))
        loss = mirror_step_loss(critic(batch.observations, pi.draw(), members=1), kl, eta)
        return {"loss/actor": self.optimiser.minimise(loss)}

    def step(self, critic: Ensemble, eta: Tensor) -> None:
        self.begin()

    def begin(self) -> None:
        super().begin()
        track(self.current, self.actor, 1.0)
        if self.first and len(self.history) == 1:
            track(self.first, self.actor, 1.0)

    def iterates(self, every: bool) -> Ensemble:
        return super().iterates(every) if every or not len(self.history) else self.current.net
