"""An actor's step against a critic."""

from torch import Tensor


def improvement_loss(policy_values: Tensor, logged_values: Tensor, least_gap: float = 1e-5) -> Tensor:
    """−E[f(s, π)], in units of the root mean square gap to the logged actions, which frees it from the reward scale."""
    gaps = policy_values - logged_values.detach()
    return -gaps.mean() / (gaps.detach().square().mean() + least_gap**2).sqrt()
