import numpy as np
import pytest
from gymnasium.spaces import Discrete
from tasks import SMALL, always, empirical, log_linear_quadratic, log_mdp, one_step, random_policy, table_of

import offrl_torch as offrl
from offrl_torch.envs import LinearQuadratic, random_mdp


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("gamma", [0, 0.9, 0.999])
def test_a_table_equals_the_empirical_mdp(seed, gamma):
    mdp = random_mdp(seed=seed)
    data, target = log_mdp(mdp, random_policy(mdp, 1), 300, seed, limit=5), random_policy(mdp, 2)
    truth, _ = empirical(data, mdp.terminal)
    critic = offrl.FQE(data, lambda states: target[states], gamma=gamma).fit()
    np.testing.assert_allclose(table_of(critic.q), truth.q(target, gamma)[:5], atol=1e-5)
    assert critic.value == pytest.approx(truth.value(target, gamma), abs=1e-6)


@pytest.mark.parametrize("gamma", [0.9, 1])
def test_a_network_nears_the_empirical_mdp(gamma):
    mdp = random_mdp(seed=1)
    data, target = log_mdp(mdp, random_policy(mdp, 1), 1000, limit=200), mdp.optimal_policy(0.9)
    estimate = offrl.evaluate(lambda states: target[states], data, "fqe", gamma=gamma, net="mlp", steps=2000, **SMALL)
    assert estimate.value == pytest.approx(empirical(data, mdp.terminal)[0].value(target, gamma), rel=0.03)


@pytest.mark.parametrize(("gamma", "settings"), [(0.99, {}), (0.9, {"steps": 3000})])
def test_a_network_is_within_3_percent_on_the_linear_quadratic_task(gamma, settings):
    data, gain = log_linear_quadratic(10_000), np.array([[-0.5, -0.9]])
    estimate = offrl.evaluate(lambda states: states @ gain.T, data, "fqe", gamma=gamma, **settings)
    assert estimate.value == pytest.approx(LinearQuadratic().value(gain, gamma), rel=0.03)


@pytest.mark.parametrize("net", ["tabular", "mlp"])
@pytest.mark.parametrize(("ends", "value"), [("truncations", 10), ("terminations", 1 / (1 - 0.9 * 0.8))])
def test_a_time_limit_bootstraps_and_a_terminal_does_not(net, ends, value):
    zeros = np.zeros(50, int)
    flags = {"terminations": zeros, ends: np.arange(50) % 5 == 4}
    data = offrl.Dataset.from_arrays(zeros, zeros, np.tile([0.9, 1.1], 25), zeros, **flags)
    estimate = offrl.evaluate(always([1.0]), data, "fqe", gamma=0.9, net=net, steps=500, **SMALL)
    assert estimate.value == pytest.approx(value, rel=0.03)


def test_the_default_budget_carries_a_value_across_a_long_horizon():
    """Two states that are never left pay 0 and 1, so the critic starts halfway between their values."""
    states = np.repeat([1, 0], [50, 50])
    data = offrl.Dataset.from_arrays(states, 0 * states, states, states, 0 * states, np.arange(100) == 49)
    critic = offrl.FQE(data, always([1.0]), gamma=0.997, net="mlp", compile=False, **SMALL).fit()
    assert critic.q([0, 1], [0, 0]) == pytest.approx([0, 333], abs=10)


def test_an_unlogged_action_counts_as_the_logged_ones_and_is_reported():
    data = one_step(np.array([0, 1, 1, 1]), np.array([-8.0, -4, -4, -4]), action_space=Discrete(3))
    estimate = offrl.evaluate(always([0.6, 0, 0.4]), data)
    assert estimate.value == pytest.approx(0.6 * -8 + 0.4 * -5)
    assert estimate.diagnostics["uncovered"] == pytest.approx(0.4)


def test_gamma_1_needs_an_end():
    with pytest.raises(ValueError, match="1 were cut"):
        offrl.evaluate(always([1.0]), offrl.Dataset.from_arrays([0], [0], [1], [0], [False]), gamma=1)
    looping = offrl.Dataset.from_arrays([0, 0], [0, 1], [1, 1], [0, 0], [False, True])
    with pytest.raises(ValueError, match="never terminates"):
        offrl.evaluate(always([1.0, 0]), looping, gamma=1)


@pytest.mark.parametrize("output", ["greedy", "last", "mixture"])
def test_the_policy_judged_is_the_one_that_acts_even_on_data_of_another_range(output):
    rng = np.random.default_rng(0)

    def logs(low, high):
        actions = rng.uniform(low, high, 4000)
        return one_step(actions, -((actions - 2) ** 2), rng.normal(low, 1, (4000, 1)))

    policy = offrl.PSPI(logs(0, 3), output=output, rounds=2, **SMALL).fit(300)
    data, rewards = logs(-1, 4), []
    for observations in np.split(data.observations, 1000):
        policy.reset()
        rewards.append(-((policy.act(observations) - 2) ** 2))
    assert offrl.evaluate(policy, data, "fqe", steps=1000, **SMALL).value == pytest.approx(np.mean(rewards), abs=0.06)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (lambda states: np.zeros((len(states), 3)), "probabilities of shape"),
        (lambda states: np.full(len(states), 7), "7 is not among 0, 1"),
        (always([0.5, 0.6]), "must be 1"),
        (always([-0.5, 1.5]), "negative"),
        (always([np.nan, 1]), "not a finite"),
        ("runs/a", "must be a Policy"),
    ],
)
def test_a_bad_policy_is_named(policy, message):
    with pytest.raises(ValueError, match=message):
        offrl.evaluate(policy, one_step(np.array([0, 1]), np.zeros(2)))
