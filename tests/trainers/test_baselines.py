"""Each baseline against its closed-form optimum on a tiny task."""

import numpy as np
import pytest
import torch
from scipy.optimize import brentq
from tasks import SMALL, detour, one_step, state

import offrl_torch as offrl

QUICK = {**SMALL, "lr": 1e-3, "target_rate": 0.1}
STATE, STATES = np.zeros(1), np.random.default_rng(0).normal(size=(1001, 1))


def values(trainer, observation, actions):
    encoded = torch.from_numpy(trainer.problem.codec.encode_observations(np.array([observation] * len(actions))))
    return trainer.problem.units.decode(
        trainer.run.result.critic(encoded, torch.tensor(actions)).detach().mean(0).numpy()
    )


@pytest.fixture(scope="module")
def slope():
    """Uniform actions in [−1, 1], with reward 2 + a."""
    actions = np.linspace(-1, 1, 1001)
    return one_step(actions, 2 + actions, STATES)


def test_bc_gives_the_commonest_action_or_the_mean():
    assert offrl.BC(one_step(np.array([0, 3, 3, 2]), np.zeros(4))).fit().probs(0).tolist() == [0, 0, 1]
    data = one_step(np.array([0.0, 0, 0, 4]), np.zeros(4), np.zeros((4, 1)))
    assert offrl.BC(data, **SMALL).fit(300).act(STATE) == pytest.approx(1, abs=0.1)


def test_td3bc_balances_the_critic_and_cloning(slope):
    """α·q′/|q| = 2·(a − mean logged action), so a·(2 + a) = α/2."""
    assert offrl.TD3BC(slope, **QUICK).fit(800).act(STATE) == pytest.approx(0.5, abs=0.06)


def test_rebrac_balances_the_critic_and_cloning(slope):
    """a·(2 + a) = 1/(2·penalty)."""
    policy = offrl.ReBRAC(slope, actor_penalty=0.4, **QUICK).fit(1000)
    assert policy.act(STATES).mean() == pytest.approx(0.5, abs=0.06)


def test_rebrac_charges_for_leaving_the_next_logged_action():
    """In the second state the actor takes action 1, and the logs take action 0, at distance 2, half of the time."""
    data = offrl.Dataset.from_arrays([0, 1, 0, 1], [0, 0, 0, 1], [0, 0, 0, 2], [1, 1, 1, 1], [0, 1, 0, 1])
    trainer = offrl.ReBRAC(data, gamma=0.5, critic_penalty=0.5, actor_penalty=0, **{**QUICK, "lr": 3e-4})
    trainer.fit(1500)
    assert values(trainer, 0, [[1.0, 0]]) == pytest.approx(0.5 * (2 - 0.5 * 1), abs=0.03)


def test_iql_backs_up_the_expectile():
    """The 0.7-expectile of equally likely values 0 and 1 is 0.7."""
    data = offrl.Dataset.from_arrays([0, 1, 0, 1], [0, 0, 0, 1], [0, 0, 0, 1], [1, 1, 1, 1], [0, 1, 0, 1])
    trainer = offrl.IQL(data, gamma=0.5, **{**QUICK, "lr": 1e-4})
    trainer.fit(1000)
    assert values(trainer, 0, [[1.0, 0]]) == pytest.approx(0.35, abs=0.02)


def test_iql_tilts_the_logged_actions(slope):
    """The returns span 2, so the weights are exp(2·a), and the tilted uniform has mean coth(2) − 1/2."""
    policy = offrl.IQL(slope, temperature=0.004, **QUICK).fit(1000)
    assert policy.act(STATE) == pytest.approx(1 / np.tanh(2) - 0.5, abs=0.05)


def test_discrete_cql_reaches_its_fixed_point():
    """2·μ·(q − r) + α·(softmax(q) − μ) = 0, for μ = (0.8, 0.2) and r = (1, 1)."""
    trainer = offrl.CQL(one_step(np.array([0, 0, 0, 0, 1]), np.ones(5)), **{**QUICK, "lr": 1e-4})
    trainer.fit(1000)
    excess = brentq(lambda e: 0.2 + e - 1 / (1 + np.exp(e / 1.6 + e / 0.4)), 0, 1)
    assert values(trainer, 0, [[1.0, 0], [0, 1]]) == pytest.approx([1 + excess / 1.6, 1 - excess / 0.4], abs=0.03)


def test_continuous_cql_learns_the_log_density_of_the_data_when_conservatism_rules():
    """With a large α, softmax(q) must be the logged density: here three times higher on the right."""
    actions = np.concatenate([np.linspace(-1, 0, 250), np.linspace(0, 1, 750)])
    trainer = offrl.CQL(one_step(actions, np.ones(1000), np.zeros((1000, 1))), alpha=100, **QUICK)
    trainer.fit(600)
    left, right = values(trainer, STATE, [[-0.5], [0.5]])
    assert right - left == pytest.approx(np.log(3), abs=0.25)


def test_cql_takes_the_same_step_whether_or_not_its_batch_is_split(monkeypatch):
    moments = []
    for pairs in (10**6, 31 * 50):  # parts of 50, 50 and 28 states
        monkeypatch.setattr("offrl_torch.trainers.cql.CPU_PAIRS", pairs)
        (trainer := offrl.CQL(detour(False, episodes=100), **SMALL)).fit(1)
        moments.append(
            {name: part for name, part in state(trainer).items() if name.startswith("critic_optimiser.mean")}
        )
    assert moments[0]
    torch.testing.assert_close(*moments)
