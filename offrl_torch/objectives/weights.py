"""The losses of marginalised importance sampling (survey, section 6) and of Zhou's game.

Everything has shape (B,). `horizon` is the effective one: 1/(1 − γ) without terminals.
"""

import torch
from torch import Tensor


def flow_violation(start_values: Tensor, weights: Tensor, changes: Tensor, horizon: float) -> Tensor:
    """MWL's signed L_w, per step: E_d0[f(s, π)]/horizon + E[w·change], for changes γ·f(s′, π) − f(s, a).

    With the Bellman errors δ as the changes it is H/horizon, the doubly robust value of a weight function and a critic.
    """
    return start_values.mean() / horizon + (weights * changes).mean()


def kernel_loss(moments: Tensor) -> Tensor:
    """|E[m]|² without bias, from (B, d) samples of m.

    For m = ψ·δ it is the squared maximum of E[w·δ] over the unit ball of the kernel ψ·ψ′, at a cost linear in B.
    """
    size = len(moments)
    return (moments.sum(0).square().sum() - moments.square().sum()) / max(size * (size - 1), 1)


def weight_iteration_loss(weights: Tensor, start_weights: Tensor, inflows: Tensor, horizon: float) -> Tensor:
    """½·E[w²] − E_d0[w(s, π)]/horizon − E[inflow], where inflow = min(w_k, C)·γ·w(s′, π)."""
    return weights.square().mean() / 2 - start_weights.mean() / horizon - inflows.mean()


def best_weights(expected_errors: Tensor, centre: Tensor | float, penalty: Tensor | float, cap: float) -> Tensor:
    """The τ in [0, cap] that maximises τ·E[δ | s, a] − penalty·(τ − centre)²/2."""
    return (centre + expected_errors / penalty).clamp(0, cap)


def effective_share(weights: Tensor) -> Tensor:
    """The effective sample size, as a share of the transitions."""
    return weights.abs().mean().square() / weights.square().mean().clamp(min=torch.finfo(weights.dtype).tiny)


def weight_curves(weights: Tensor, errors: Tensor) -> dict[str, float]:
    """The curves of a game between weights and a critic."""
    weights, errors = weights.detach(), errors.detach()
    return {
        "weights/mean": float(weights.mean()),
        "weights/largest": float(weights.max()),
        "weights/effective_share": float(effective_share(weights)),
        "bellman/weighted_error": float((weights * errors).mean()),
    }
