"""The losses that set TD3+BC, ReBRAC, IQL and CQL apart. Values have shape (..., B), and actions (..., B, A)."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def regularised_actor_loss(values: Tensor, distances: Tensor, weight: float) -> Tensor:
    """weight·|π(s) − a|² − q(s, π)/mean|q|, of TD3+BC and ReBRAC. The division frees it from the reward scale."""
    return weight * distances.mean() - values.mean() / values.detach().abs().mean().clamp(min=1e-6)


def expectile_loss(errors: Tensor, expectile: float) -> Tensor:
    """IQL's asymmetric square of q − v, which is least where v is that expectile of q."""
    return (torch.where(errors > 0, expectile, 1 - expectile) * errors.square()).mean()


def advantage_weighted_loss(log_probs: Tensor, advantages: Tensor, temperature: float, cap: float) -> Tensor:
    """Cloning with weights min(exp(temperature·advantage), cap)."""
    weights = (temperature * advantages.detach()).clamp(max=math.log(cap)).exp()
    return -(weights * log_probs).mean()


def conservative_gap(values: Tensor, log_densities: Tensor | float, logged_values: Tensor) -> Tensor:
    """CQL's log Σ exp q(s, ·) − q(s, a), summed over members, from (E, K, B) values of importance-sampled actions."""
    return ((values - log_densities).logsumexp(1) - logged_values).mean(-1).sum()


def squashed_gaussian(mean: Tensor, log_std: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """tanh(mean + std·noise) and its log density, in a form that stays finite where tanh saturates."""
    raw = mean + log_std.exp() * noise
    log_slope = 2 * (math.log(2) - raw - functional.softplus(-2 * raw))
    return raw.tanh(), -(0.5 * noise.square() + log_std + 0.5 * math.log(2 * math.pi) + log_slope).sum(-1)
