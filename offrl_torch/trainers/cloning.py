"""Where a learner starts: a clone of the logged behaviour, or of the behaviour in the best episodes."""

import numpy as np
import torch
from torch import Tensor, nn

from offrl_torch.data.merit import shortfalls
from offrl_torch.data.packed import Batch
from offrl_torch.engine.trainer import Learner
from offrl_torch.nets.distributions import Categorical, Distribution, Gaussian
from offrl_torch.nets.ensembles import frozen_copy, track
from offrl_torch.nets.roles import Actor

CLONING_SHARE = {"logged": 0.1, "best": 1 / 3, "uniform": 0.0}  # of the run
CLONING_LR = 3e-3
CLEAR_GAP = 0.04  # of the spread of returns. From the best behaviour, steps for a smaller gain are shorter
MEAN_WEIGHT = 10.0
GAIN = 2.0  # on a shortfall, as a network's input


class Behaviour(nn.Module):
    """The logs as they are. A learner starts from a clone of them, and its lead is measured against them."""

    def __init__(self, learner: Learner) -> None:
        super().__init__()
        self.packed, self.rows = learner.packed, learner.packed.rows
        self.start_rows = self.packed.start_rows
        self.each = np.ones(len(learner.logs))  # the weight of each transition

    def weights(self, batch: Batch) -> Tensor | float:
        """How far each of a batch of the logs counts as this behaviour's, from 0 to 1."""
        return 1.0

    def own(self, batch: Batch) -> Batch:
        """A batch of this behaviour, in place of one of the logs."""
        return batch

    def cloning_loss(self, actor: Actor, batch: Batch) -> Tensor:
        batch = self.own(batch)
        pi = self._imitation(actor, batch)
        if isinstance(pi, Categorical):
            return pi.miss(batch.actions).mean()
        losses = MEAN_WEIGHT * pi.miss(batch.actions)
        if actor.has_std:  # the plain likelihood would neglect the mean wherever the logs vary most
            losses = losses - pi._replace(mean=pi.mean.detach()).log_prob(batch.actions)
        return losses.mean()

    def _imitation(self, actor: Actor, batch: Batch) -> Distribution:
        return actor(batch.observations)


class BestBehaviour(Behaviour):
    """The logs with each episode weighted by exp(−its shortfall from the best).

    The clone is also told the shortfall, which tells apart policies that met the same states, and is deployed at a
    shortfall of 0. Where returns differ by luck alone it learns to ignore that, and so loses few data.
    No critic is fitted to these weights: they favour lucky outcomes.
    """

    def __init__(self, learner: Learner, actor: Actor | None) -> None:
        super().__init__(learner)
        below, rows = shortfalls(learner.logs, learner.codec), self.packed.rows
        self.each = np.exp(-below)
        self.rows = rows[np.searchsorted(self.each.cumsum() / self.each.mean(), np.arange(len(rows)) + 0.5)]
        self.start_rows = self.rows
        self.table = torch.zeros(len(self.packed), 2, device=rows.device)
        self.table[rows] = torch.from_numpy(np.stack([self.each, below], 1)).to(self.table)
        if actor:
            self.lever = nn.Parameter(torch.zeros_like(actor.get_parameter("net.bias0")))

    def weights(self, batch: Batch) -> Tensor:
        return self.table.index_select(0, batch.rows)[:, 0]

    def own(self, batch: Batch) -> Batch:
        return self.packed.sample(len(batch.rows), self.rows)

    def _imitation(self, actor: Actor, batch: Batch) -> Distribution:
        """The shortfall is one more input of the first layer, whose weights `lever` holds."""
        bias = actor.get_parameter("net.bias0") + GAIN * self.table.index_select(0, batch.rows)[:, 1:] * self.lever
        return torch.func.functional_call(actor, {"net.bias0": bias}, batch.observations)


class TrustRegion(nn.Module):
    """A Gaussian about a finished clone, as wide as the logged actions lie from it."""

    std: Tensor

    def __init__(self, actor: Actor) -> None:
        super().__init__()
        self.clone = frozen_copy(actor)
        self.register_buffer("std", next(actor.parameters()).new_ones(actor.action_size))

    @torch.no_grad()
    def centre_on(self, actor: Actor, sample: Batch) -> None:
        track(self.clone, actor, 1.0)
        self.std.copy_((actor(sample.observations).mean - sample.actions).square().mean(0).sqrt() + 1e-3)

    def kl(self, observations: Tensor, actions: Tensor) -> Tensor:
        """The mean divergence from it of a Gaussian of the same width about the actions."""
        return Gaussian(actions, self.std).kl(Gaussian(self.clone(observations).mean, self.std)).mean()


def behaviour(learner: Learner, start: str, actor: Actor | None) -> Behaviour:
    """`actor` is the network that will be cloned. A closed form has none."""
    return BestBehaviour(learner, actor) if start == "best" else Behaviour(learner)
