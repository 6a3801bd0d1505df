"""What a policy answers at a batch of states.

An action is a vector in both cases: one-hot when discrete, in [−1, 1] when continuous. A critic is linear in a
one-hot action, so at a vector of probabilities it gives q(s, π) exactly. That lets a method be written once.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from offrl_torch.nets.arrays import Array, library

LOG_STD = (-5.0, 1.0)


def action_distance(actions: Tensor, logged: Tensor) -> Tensor:
    """|a − a_logged|², for each row."""
    return (actions - logged).square().sum(-1)


def gumbel(shape: torch.Size, device: torch.device) -> Tensor:
    return -(-torch.rand(shape, device=device).clamp(min=1e-20).log()).log()


class Categorical(NamedTuple):
    logits: Tensor  # (..., A)

    @property
    def mean(self) -> Tensor:
        return library(self.logits).softmax(self.logits)

    def mode(self) -> Tensor:
        return library(self.logits).one_hot_max(self.logits)

    def draw(self) -> Tensor:
        """The action at which a critic gives q(s, π)."""
        return self.mean

    def log_prob(self, actions: Tensor) -> Tensor:
        return (self.logits.log_softmax(-1) * actions).sum(-1)

    def bc_loss(self, actions: Tensor, mean: bool = False) -> Tensor:
        """What cloning minimises, for each state."""
        return -self.log_prob(actions)

    def sample(self) -> Tensor:
        """One-hot."""
        return Categorical(self.logits + gumbel(self.logits.shape, self.logits.device)).mode()

    def kl(self, other: Categorical) -> Tensor:
        """KL(self ‖ other)."""
        return (self.mean * (self.logits.log_softmax(-1) - other.logits.log_softmax(-1))).sum(-1)


class Gaussian(NamedTuple):
    """Its samples are clipped to [−1, 1]. The density is that before clipping, and so is finite at the bounds."""

    mean: Tensor  # (..., A)
    std: Tensor

    def mode(self) -> Tensor:
        return self.mean

    def draw(self) -> Tensor:
        """An action at which a critic gives q(s, π) on average."""
        return self.sample().clamp(-1, 1)

    def sample(self) -> Tensor:
        """Before clipping."""
        return self.mean + self.std * torch.randn(self.mean.shape, device=self.mean.device)

    def log_prob(self, actions: Tensor) -> Tensor:
        z = (actions - self.mean) / self.std
        return -(0.5 * z.square() + self.std.log() + 0.5 * math.log(2 * math.pi)).sum(-1)

    def bc_loss(self, actions: Tensor, mean: bool = False) -> Tensor:
        """The squared distance, summed over an action's dimensions or as their `mean`."""
        return action_distance(self.mean, actions) / (actions.shape[-1] if mean else 1)

    def kl(self, other: Gaussian) -> Tensor:
        """KL(self ‖ other)."""
        ratio, shift = self.std / other.std, (self.mean - other.mean) / other.std
        return (0.5 * (ratio.square() + shift.square() - 1) - ratio.log()).sum(-1)


class Deterministic(Gaussian):
    def log_prob(self, actions: Tensor) -> Tensor:
        raise ValueError("an actor over continuous actions has a density only if it is made with with_std=True")


Distribution = Categorical | Gaussian


def distribution(outputs: Array, discrete: bool, size: int) -> Distribution:
    """Reads a network's outputs: logits, or a mean before tanh and then, if there are more, a spread."""
    if discrete:
        return Categorical(outputs)
    xp, mean = library(outputs), mean_action(outputs, size)
    if outputs.shape[-1] == size:
        return Deterministic(mean, xp.zeros_like(mean))
    low, high = LOG_STD
    return Gaussian(mean, xp.exp(low + (high - low) * xp.sigmoid(outputs[..., size:] + 1)))


def mean_action(outputs: Array, size: int) -> Array:
    return library(outputs).tanh(outputs[..., :size])
