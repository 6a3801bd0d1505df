"""Each loss against numbers worked by hand."""

import math

import numpy as np
import pytest
import torch
from torch import tensor

from offrl_torch.linear.pessimism import shift_budget
from offrl_torch.nets.distributions import action_distance
from offrl_torch.objectives import baselines, bellman, improvement, pessimism, weights


def test_td_regression():
    targets = bellman.td_target(tensor([1.0, -1]), tensor([0.5, 0]), tensor([[4.0, 9], [2, 9]]))
    assert targets.tolist() == [[3, -1], [2, -1]]
    assert bellman.regression_loss(torch.zeros(2, 2), targets) == (9 + 1) / 2 + (4 + 1) / 2


def test_the_minimax_gradient_is_that_of_the_expected_errors_square():
    """One pair moves to either of two states, so the sampled square would add the variance's gradient."""
    f = tensor([3.0, 0, 4], requires_grad=True)
    values, backups = f[0].expand(1, 2), 0.5 * f[1:][None]
    loss = bellman.minimax_bellman_loss(values, backups, backups, expected_errors=tensor(2.0))
    (true,) = torch.autograd.grad((f[0] - 0.5 * f[1:].mean()) ** 2, f)
    assert torch.autograd.grad(loss, f)[0].tolist() == true.tolist() == [4, -1, -1]


def test_pessimism_terms():
    assert pessimism.absolute_pessimism(tensor([[2.0, 6]]), horizon=8) == 0.5
    assert pessimism.relative_pessimism(tensor([[2.0, 6]]), tensor([[1.0, 1]])) == 3
    assert pessimism.mirror_step_loss(tensor([2.0, 6]), tensor([1.0, 0]), eta=0.5) == -1.5


def test_regularised_actor_loss_treats_its_scale_as_constant():
    values = tensor([-2.0, 6], requires_grad=True)
    distances = action_distance(tensor([[1.0, 2], [0, 1]]), torch.zeros(2, 2))
    loss = baselines.regularised_actor_loss(values, distances, weight=0.5)
    assert loss.item() == 0.5 * 3 - 2 / 4
    assert torch.autograd.grad(loss, values)[0].tolist() == [-1 / 8, -1 / 8]


def test_iql_losses():
    assert baselines.expectile_loss(tensor([2.0, -1]), 0.75) == (0.75 * 4 + 0.25) / 2
    loss = baselines.advantage_weighted_loss(tensor([-1.0, -2]), tensor([math.log(2), 1e9]), temperature=2, cap=10)
    assert loss.item() == pytest.approx((4 + 10 * 2) / 2)


def test_conservative_gap():
    values, densities = tensor([[[1.0], [3.0]]]).log(), tensor([[0.5], [0.25]]).log()
    assert baselines.conservative_gap(values, densities, tensor([[1.0]])).item() == pytest.approx(math.log(14) - 1)


def test_squashed_gaussian():
    mean, log_std, noise = tensor([0.3, -1.0]), tensor([-0.5, 0.2]), tensor([1.0, -0.4])
    action, log_density = baselines.squashed_gaussian(mean, log_std, noise)
    laws = torch.distributions
    reference = laws.TransformedDistribution(laws.Normal(mean, log_std.exp()), laws.TanhTransform())
    assert log_density.item() == pytest.approx(reference.log_prob(action).sum().item(), abs=1e-4)
    assert baselines.squashed_gaussian(tensor([99.0]), log_std[:1], noise[:1])[1].isfinite()


def test_atacs_bellman_term_moves_the_backup_only_through_the_residual():
    values, backups = (tensor([[x]], requires_grad=True) for x in (3.0, 1.0))
    loss = bellman.double_residual_loss(values, 2 * backups, backups, residual_share=0.25)
    assert loss.item() == 0.75 * 1 + 0.25 * 4
    assert [each.item() for each in torch.autograd.grad(loss, [values, backups])] == [0.75 * 2 + 0.25 * 4, -0.25 * 4]


@pytest.mark.parametrize(("fenchel", "g_slope"), [(True, -1), (False, 1)])
def test_both_forms_of_the_residual_loss(fenchel, g_slope):
    """The TD error is 2 and the target 1. Either way g = 1.5 says that the expected error is 1.5."""
    values, g, backups = (tensor([[x]], requires_grad=True) for x in (3.0, 1.5, 1.0))
    loss, _ = bellman.residual_loss(values, g, backups.detach(), backups, fenchel, correction=0.5)
    assert loss.item() == 4 / 2 + 0.25
    assert [each.item() for each in torch.autograd.grad(loss, [values, g, backups])] == [2, g_slope, -0.75]


def test_the_improvement_loss_is_in_root_mean_square_gaps():
    values = tensor([8.0, 0], requires_grad=True)
    loss = improvement.improvement_loss(values, tensor([1.0, 1]), least_gap=12)
    assert loss.item() == pytest.approx(-3 / 13)  # the gaps are 7 and −1, and 25 + 144 = 13²
    assert torch.autograd.grad(loss, values)[0].tolist() == pytest.approx([-1 / 26] * 2)


def test_the_elliptical_bonus():
    """Λ⁻¹ = [[1, 2], [2, 13]], and (1, 1)·Λ⁻¹·(1, 1) = 18."""
    bonuses = pessimism.elliptical_bonus(tensor([[1.0, 1], [0, 2]]), tensor([[1.0, 0], [2, 3]]))
    assert bonuses.square().tolist() == pytest.approx([18, 52])


def test_the_true_weights_violate_no_flow():
    """s0 → s1 → s1 at γ = ¾, with each logged once. The visits are 1 and 3, so over H = 4 the weights are ½ and 3/2."""
    f = tensor([5.0, -2])
    changes = 0.75 * f[1] - f
    assert weights.flow_violation(f[:1], tensor([0.5, 1.5]), changes, horizon=4) == 0
    assert weights.flow_violation(f[:1], tensor([1.0, 1]), changes, horizon=4) == 5 / 4 + (-6.5 + 0.5) / 2


def test_weight_iteration_rests_at_the_true_weights():
    """The same chain."""
    w = tensor([0.5, 1.5], requires_grad=True)
    loss = weights.weight_iteration_loss(w, w[:1], w.detach() * 0.75 * w[1], horizon=4)
    assert loss.item() == 1.25 / 2 - 0.125 - 1.125
    assert torch.autograd.grad(loss, w)[0].tolist() == [0, 0]


def test_the_bilevel_games_best_weights():
    """τ·δ − 2·(τ − 1)² peaks at 1 + δ/4, which is then kept within [0, 3]."""
    assert weights.best_weights(tensor([2.0, -8, 20]), centre=1.0, penalty=4.0, cap=3).tolist() == [1.5, 0, 3]


def test_the_bilevel_constraint():
    """In coordinates where the constant is (1, 0), the least w·e with |e₁| + 2·|e| ≤ 6."""
    lowering = shift_budget(np.array([1.0, 0]), budget=2, epsilon=6)
    assert lowering(np.array([5.0, 0])) == pytest.approx([2, 0])
    assert lowering(np.array([0.3, 1])) == pytest.approx([0, 3])
    assert lowering(np.array([2.2, 1.6])) == pytest.approx(np.array([0.6, 0.8]) * 6 / 2.6)


def test_the_effective_share():
    assert weights.effective_share(tensor([3.0, 1, 0, 0])) == pytest.approx(0.4)
