"""What a pessimistic critic minimises beside its Bellman loss, and the policy's step against it."""

from torch import Tensor


def absolute_pessimism(start_values: Tensor, horizon: float) -> Tensor:
    """J_f(π) = E_d0[f(s, π)] of the survey's Eq 39, per step of the horizon."""
    return start_values.mean(-1).sum() / horizon


def relative_pessimism(policy_values: Tensor, logged_values: Tensor) -> Tensor:
    """E_μ[f(s, π) − f(s, a)]: the policy's advantage over the logged actions, per step, according to f."""
    return (policy_values - logged_values).mean(-1).sum()


def mirror_step_loss(policy_values: Tensor, kl: Tensor, eta: float | Tensor) -> Tensor:
    """E[KL(π ‖ π_k) − η·f(s, π)], which over all policies is least at π ∝ π_k·exp(η·f)."""
    return (kl - eta * policy_values).mean()


def elliptical_bonus(features: Tensor, root: Tensor) -> Tensor:
    """PEVI's sqrt(φᵀ·Λ⁻¹·φ), for (..., B, d) features and a (..., d, d) root with Λ⁻¹ = root·rootᵀ."""
    return ((features @ root).square().sum(-1) + 1e-12).sqrt()
