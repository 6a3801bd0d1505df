"""Bellman losses. Values have shape (E, B), for E critics and B transitions; rewards and discounts have (B,)."""

import torch
from torch import Tensor


def td_target(rewards: Tensor, discounts: Tensor, next_values: Tensor) -> Tensor:
    """r + γ·(1 − terminated)·f(s′, π)."""
    return rewards + discounts * next_values


def generalised_advantages(errors: Tensor, decays: Tensor) -> Tensor:
    """A_t = δ_t + decay_t·A_{t+1} along the first axis (Schulman et al., 2016). A decay is γ·λ, or 0 at an end."""
    later, sums = torch.zeros_like(decays[0]), []
    for error, decay in zip(errors.flip(0), decays.flip(0), strict=True):
        sums.append(later := torch.addcmul(error, decay, later))
    return torch.stack(sums[::-1])


def regression_loss(values: Tensor, targets: Tensor) -> Tensor:
    """Each member's mean squared distance from fixed targets, summed over members. It is FQE's loss."""
    return (values - targets.detach()).square().mean(-1).sum()


def minimax_bellman_loss(values: Tensor, targets: Tensor, backups: Tensor, expected_errors: Tensor) -> Tensor:
    """A loss with the gradient of the survey's Ê(f; π) = max_g L(f; f, π) − L(g; f, π), Eq 37.

    At the best helper, g = T^π f, Ê is the mean of h², where h = E[f(s, a) − backup | s, a], and its gradient is
    2·E[h·(∇f(s, a) − ∇backup)]. In the first term the sampled error can stand for h without bias, which makes it a
    regression on `targets` (the backups, or a target network's). Only the second needs an estimate of h,
    `expected_errors`: the sampled error there would be double sampling. The value returned is the regression's.
    """
    correction = -2 * expected_errors.detach() * (backups - backups.detach())
    return regression_loss(values, targets) + correction.mean(-1).sum()


def double_residual_loss(values: Tensor, targets: Tensor, backups: Tensor, residual_share: float) -> Tensor:
    """ATAC's Bellman term: a blend of the TD error to fixed targets and the residual, whose backups move too."""
    residual = (values - backups).square().mean(-1).sum()
    return (1 - residual_share) * regression_loss(values, targets) + residual_share * residual


def residual_loss(
    values: Tensor, g: Tensor, targets: Tensor, backups: Tensor, fenchel: bool, correction: float
) -> tuple[Tensor, dict[str, Tensor]]:
    """Both players' losses of minimax BRM in one, and what to log. `g` estimates the error, or else the backup."""
    auxiliary = regression_loss(g, values - targets if fenchel else targets)
    bellman = minimax_bellman_loss(values, targets, backups, correction * (g if fenchel else values - g))
    return bellman / 2 + auxiliary, {"loss/critic": bellman.detach(), "loss/helper": auxiliary.detach()}
