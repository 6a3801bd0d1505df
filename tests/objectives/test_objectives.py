"""Each loss against numbers worked by hand."""

import math

import pytest
import torch
from torch import tensor

from offrl_torch.nets.distributions import action_distance
from offrl_torch.objectives import baselines, bellman, pessimism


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
