"""Where a learner starts: a clone of the logged behaviour, or of the behaviour in the best episodes."""

import numpy as np
import torch
from torch import Tensor, nn

from offrl_torch.data import Batch
from offrl_torch.data.merit import shortfalls
from offrl_torch.engine import TrainingProblem
from offrl_torch.function_classes import Networks
from offrl_torch.nets import Actor, soft_update
from offrl_torch.nets.distributions import Categorical, Distribution, Gaussian

CLONING_SHARE = {"logged": 0.1, "best": 1 / 3, "uniform": 0.0}  # of the run
CLONING_LR = 3e-3
CLEAR_GAP = 0.04  # of the spread of returns. From the best behaviour, steps for a smaller gain are shorter
MEAN_WEIGHT = 10.0
GAIN = 2.0  # on a shortfall, as a network's input


class Behaviour:
    """The logs as they are. A learner starts from a clone of them, and its advantage is measured against them."""

    def __init__(self, networks: Networks) -> None:
        self.packed, self.rows, self.start_rows = networks.packed, networks.packed.rows, networks.packed.start_rows
        self.each = np.ones(len(self.rows))  # the weight of each transition

    def trained_with(self, actor: Actor) -> list[nn.Module | nn.Parameter]:
        return [actor]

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
            return pi.bc_loss(batch.actions).mean()
        losses = MEAN_WEIGHT * pi.bc_loss(batch.actions)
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

    def __init__(self, networks: Networks, actor: Actor) -> None:
        super().__init__(networks)
        problem, rows = networks.problem, self.rows
        below = np.resize(shortfalls(problem.data, problem.codec.without_clock()), len(rows))
        self.each = np.exp(-below)
        resampled = np.searchsorted(self.each.cumsum() / self.each.mean(), np.arange(len(rows)) + 0.5)
        self.rows = rows[torch.from_numpy(resampled)]
        self.start_rows = self.rows
        self.table = torch.zeros(len(self.packed), 2, device=rows.device)
        self.table[rows] = torch.from_numpy(np.stack([self.each, below], 1)).to(self.table)
        self.slopes = networks.parameter("shortfall_weights", torch.zeros_like(actor.get_parameter("net.bias0")))

    def trained_with(self, actor: Actor) -> list[nn.Module | nn.Parameter]:
        return [actor, self.slopes]

    def weights(self, batch: Batch) -> Tensor:
        return self.table.index_select(0, batch.rows)[:, 0]

    def own(self, batch: Batch) -> Batch:
        return self.packed.sample(len(batch.rows), self.rows)

    def _imitation(self, actor: Actor, batch: Batch) -> Distribution:
        """The shortfall is one more input of the first layer, with weights of its own."""
        shortfall = self.table.index_select(0, batch.rows)[:, 1:]
        bias = actor.get_parameter("net.bias0") + GAIN * shortfall * self.slopes
        return torch.func.functional_call(actor, {"net.bias0": bias}, batch.observations)


class TrustRegion:
    """A Gaussian about a finished clone, as wide as the logged actions lie from it."""

    def __init__(self, networks: Networks, actor: Actor) -> None:
        self.clone = networks.target("clone", actor)
        self.std = networks.run.keep("clone_std", torch.ones(actor.action_size, device=networks.problem.device))

    @torch.no_grad()
    def centre_on(self, actor: Actor, sample: Batch) -> None:
        soft_update(self.clone, actor, 1.0)
        self.std.copy_((actor(sample.observations).mean - sample.actions).square().mean(0).sqrt() + 1e-3)

    def kl(self, observations: Tensor, actions: Tensor) -> Tensor:
        """The mean divergence from it of a Gaussian of the same width about the actions."""
        return Gaussian(actions, self.std).kl(Gaussian(self.clone(observations).mean, self.std)).mean()


def behaviour(networks: Networks, start: str, actor: Actor) -> Behaviour:
    return BestBehaviour(networks, actor) if start == "best" else Behaviour(networks)


def start_weights(problem: TrainingProblem, start: str) -> np.ndarray:
    """Of each transition, in a closed form's clone."""
    return np.exp(-shortfalls(problem.data, problem.codec)) if start == "best" else np.ones(len(problem.data))
