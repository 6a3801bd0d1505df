"""An ensemble of learned models of one step: its reward, whether it ends the episode, and the next observation."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from offrl_torch.data import Batch, Codec, Units
from offrl_torch.nets.distributions import gumbel
from offrl_torch.nets.ensembles import MLP, Shape

LOG_STD = (-7.0, 0.5)  # of a change, in units of the changes' own spread


class Step(NamedTuple):
    """Each has shape (E, B, ...), in the units of a Batch. The reward and the discount are expectations."""

    rewards: Tensor
    discounts: Tensor
    next_observations: Tensor  # a draw, given that the episode goes on


class Dynamics(nn.Module):
    """A discrete next observation is categorical. Any other changes by a Gaussian, within the logged range."""

    moments: Tensor  # of the reward and the changes: mean, spread
    limits: Tensor  # of the reward and the observations: least, most

    def __init__(
        self,
        states: int,
        sample: Batch,
        hidden: tuple[int, ...],
        members: int,
        gamma: float,
        units: Units,
        net: Callable[[Shape], MLP],
    ) -> None:
        super().__init__()
        self.states, self.centre = states, units.centre / units.scale
        self.gamma = gamma if sample.discounts.any() else 0.0  # where every step is terminal, that is certain
        self.can_end, width = bool((sample.discounts == 0).any()), sample.observations.shape[1]
        inputs, outputs = (states or width) + sample.actions.shape[1], 2 + (states or 2 * width)
        self.net = net(Shape("mlp", states, inputs, outputs, hidden, members=members)).to(sample.rewards.device)
        targets = self._targets(sample)
        spreads = targets.std(0, correction=0)
        self.register_buffer("moments", torch.stack([targets.mean(0), spreads.clamp(min=1e-6)]))
        seen = torch.cat([sample.observations, sample.next_observations])
        ends = (torch.cat([end(targets[:, :1], 0), end(seen, 0)]) for end in (torch.amin, torch.amax))
        self.register_buffer("limits", torch.stack(list(ends)))

    def loss(self, batch: Batch) -> Tensor:
        """The negative log-likelihood, summed over members.

        A Gaussian mean has the same optimum under any weighting of the rows. Its own likelihood would neglect the rows
        that are still fitted badly, so it is fitted by least squares.
        """
        reward, end, following = self.predict(batch.observations, batch.actions[None])
        targets, going_on = self.standardised(batch), (batch.discounts > 0).float()
        losses = (reward - targets[:, 0]).square() + functional.softplus(end) - (1 - going_on) * end
        if self.states:
            taken = batch.next_observations == torch.arange(self.states, device=end.device)
            misses = -(following.log_softmax(-1) * taken).sum(-1)
        else:
            mean, log_std = self.gaussian(following)
            errors = (mean - targets[:, 1:]).square()
            misses = (errors + 1e-3 * (errors.detach() * (-2 * log_std).exp() / 2 + log_std)).sum(-1)
        return (losses + going_on * misses).mean(-1).sum()

    def forward(self, observations: Tensor, actions: Tensor) -> Step:
        """From (1 or E, B, A) actions, and (E, B, O) observations or (B, O) ones, whose noise is then shared too."""
        reward, end, following = self.predict(observations, actions)
        (centre, spread), (least, most) = self.moments, self.limits
        discounts = self.gamma * (1 - self.can_end * end.sigmoid())
        rewards = (centre[0] + spread[0] * reward).clamp(least[0], most[0]) - (1 - discounts) * self.centre
        if self.states:
            noise = gumbel(following.shape[-observations.dim() :], end.device)
            return Step(rewards, discounts, (following + noise).argmax(-1, keepdim=True).float())
        mean, log_std = self.gaussian(following)
        change = centre[1:] + spread[1:] * (
            mean + log_std.exp() * torch.randn(mean.shape[-observations.dim() :], device=end.device)
        )
        return Step(rewards, discounts, (observations + change).clamp(least[1:], most[1:]))

    def predict(self, observations: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each member's standardised reward, its log odds of an end, and its outputs for the next observation."""
        return self.head(self.features(observations, actions))

    def features(self, observations: Tensor, actions: Tensor) -> Tensor:
        """Each member's last hidden layer."""
        return self.net.features(observations, actions[:, None])

    def head(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        outputs = self.net.head(features)
        return outputs[..., 0], outputs[..., 1], outputs[..., 2:]

    def standardised(self, batch: Batch) -> Tensor:
        """What the members regress on: the reward, and then the changes."""
        return (self._targets(batch) - self.moments[0]) / self.moments[1]

    def _targets(self, batch: Batch) -> Tensor:
        """A Batch's reward includes the units' centre, which jumps at a terminal step. This one does not."""
        rewards = batch.rewards + (1 - batch.discounts) * self.centre
        return torch.cat([rewards[:, None], batch.next_observations - batch.observations], 1)

    @staticmethod
    def gaussian(outputs: Tensor) -> tuple[Tensor, Tensor]:
        (mean, raw), (low, high) = outputs.chunk(2, -1), LOG_STD
        return mean, low + (high - low) * (raw + 1).sigmoid()


def next_clock(observations: Tensor, codec: Codec) -> tuple[Tensor, Tensor]:
    """The last column of the next observations under a horizon, and whether the horizon is then reached."""
    assert codec.horizon
    clock = observations[:, -1] + 1 / float(codec.std[-1])
    return clock, clock > float((codec.horizon - 0.5 - codec.mean[-1]) / codec.std[-1])
