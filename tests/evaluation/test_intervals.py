"""Doubly robust scores and their intervals, against formulas."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from tasks import log_linear_quadratic, one_step

import offrl_torch as offrl
from offrl_torch.envs import LinearQuadratic
from offrl_torch.evaluation.intervals import student, tail
from offrl_torch.linear.noise import Influence


def test_one_step_is_as_good_as_aipw_with_the_true_nuisances():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 10))
    chances, means = 0.2 + 0.6 * (x[:, 0] > 0), 2 * x[:, 0] + x[:, 1] ** 2
    actions = 1 * (rng.random(4000) < chances)
    rewards = rng.normal(means + actions)
    scores = means + 1 + actions / chances * (rewards - means - 1)
    found = offrl.evaluate(offrl.always(1), one_step(actions, rewards, x))
    for interval, own in (((found.value, found.lower, found.upper), scores), (found.difference, scores - rewards)):
        assert interval[0] == pytest.approx(own.mean(), abs=0.4 * stats.sem(own))
        assert interval[2] - interval[1] == pytest.approx(3.92 * stats.sem(own), rel=0.07)


def test_marginal_weights_give_the_linear_quadratic_value():
    gain, held = np.array([[-0.5, -0.9]]), 0
    for seed in range(5):
        data = log_linear_quadratic(400, seed)
        noisy = replace(data, rewards=np.random.default_rng(seed).normal(data.rewards))
        found = offrl.evaluate(lambda x: x @ gain.T, noisy, gamma=0.95)
        held += found.lower < LinearQuadratic().value(gain, 0.95) < found.upper < found.lower + 3.5
    assert held >= 4 and "marginal" in found.estimates


def test_marginal_weights_are_the_ratio_of_occupancies():
    """The next state is the action. Under "always 1" the first step has the weight 2, and each later one 4 or 0."""
    rng, clock = np.random.default_rng(0), np.arange(12_000) % 20
    actions = rng.integers(2, size=12_000)
    states = np.where(clock, np.roll(actions, 1), rng.integers(2, size=12_000)) * 1.0
    data = offrl.Dataset.from_arrays(states, actions, rng.normal(states), 1.0 * actions, clock == 19)
    found, truth = offrl.evaluate(offrl.always(1), data, gamma=1), actions * np.where(clock, 4 * states, 2)
    assert np.sqrt(np.mean((found.weights - truth) ** 2)) < 0.25 * truth.std()
    assert found.lower < 19.5 < found.upper
    assert found.upper - found.lower == pytest.approx(3.92 * np.sqrt(20 * np.mean(truth**2) / 600), rel=0.2)


def test_symmetric_scores_get_students_interval_and_skewed_ones_lean():
    def margins(samples):
        return student(Influence((samples - samples.mean()) / 30, 0.0), np.arange(30), 0.95) / stats.sem(samples)

    quantiles = (np.arange(30) + 0.5) / 30
    assert margins(stats.norm.ppf(quantiles)) == pytest.approx([stats.t.ppf(0.975, 29)] * 2)
    below, above = margins(stats.expon.ppf(quantiles))
    assert below == pytest.approx(1.96, abs=0.01) and above > 2.4


@pytest.mark.parametrize("index", [0.3, 0.8])
def test_the_tail_index_of_a_pareto_sample(index):
    found = tail(np.append(np.zeros(60_000), np.random.default_rng(0).random(40_000) ** -index))[0]
    assert 0.75 * index < found < index * 1.03
