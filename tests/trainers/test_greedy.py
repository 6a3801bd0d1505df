"""FQI, FPI, BRM and PEVI."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from tasks import (
    CLASSES,
    GAMMA,
    SMALL,
    STATES,
    WHOLE,
    always,
    follows,
    log_mdp,
    logs,
    one_step,
    random_policy,
    table_of,
)

import offrl_torch as offrl
from offrl_torch.envs import TabularMDP, random_mdp
from offrl_torch.nets.fitted import FittedCritic

both_classes = pytest.mark.parametrize("settings", CLASSES.values(), ids=CLASSES)


def optimal_q(mdp, gamma=GAMMA):
    return mdp.q(mdp.optimal_policy(gamma), gamma)[:5]


@pytest.mark.parametrize("name", ["FQI", "FPI", "BRM"])
@both_classes
@pytest.mark.parametrize("seed", range(3))
def test_the_critic_is_the_empirical_q_star(name, settings, seed):
    data, mdp, _ = logs(seed)
    trainer = getattr(offrl, name)(data, **WHOLE, **settings)
    assert trainer.fit().act(STATES[:5]).tolist() == optimal_q(mdp).argmax(1).tolist()
    np.testing.assert_allclose(table_of(trainer.q), optimal_q(mdp), atol=2e-4)


def squared_td_minimiser(data, policy):
    rows = np.eye(18)[3 * data.observations + data.actions]
    following = (np.eye(6)[data.next_observations][:, :, None] * policy).reshape(len(data), 18)
    design = rows - GAMMA * ~data.terminations[:, None] * following
    return np.linalg.lstsq(design, data.rewards)[0].reshape(6, 3)[:5]


@pytest.mark.parametrize("form", ["fenchel", "helper"])
@pytest.mark.parametrize("control", [True, False], ids=["control", "evaluation"])
def test_both_forms_of_brm_reach_what_the_squared_td_error_misses(form, control):
    data, mdp, _ = logs(3, episodes=200)
    policy, settings = (
        mdp.optimal_policy(GAMMA),
        {**SMALL, "net": "mlp", "form": form, "correction": 1, "lr": 3e-3, "batch_size": 512},
    )
    if control:
        trainer = offrl.BRM(data, **{**WHOLE, **settings})
        trainer.fit(2000)
        found = table_of(trainer.q)
    else:  # the network itself, before the closed form on its last layer
        trainer = offrl.BRMEstimator(data, follows(policy), gamma=GAMMA, **settings)
        trainer.fit(2000)
        found = table_of(network_q(trainer))
    assert (
        np.abs(found - optimal_q(mdp)).mean()
        < 0.1
        < 0.3
        < np.abs(squared_td_minimiser(data, policy) - optimal_q(mdp)).mean()
    )


def network_q(trainer):
    return FittedCritic(
        trainer.problem.codec,
        trainer.solver.critic.net,
        trainer.problem.units.centre,
        trainer.problem.units.scale,
        0,
        {},
    ).q


def proposition_1(reward=0.0):
    """s1 → s2 → s2, with features 1 and 2."""
    data = offrl.Dataset.from_arrays([0, 1], [0, 0], [reward, 0], [1, 1], [False, False], [False, True])
    return data, {"features": lambda states: states + 1.0}


@pytest.mark.parametrize("rounds", [1, 4])
def test_a_round_of_fqe_multiplies_theta_by_six_fifths_of_gamma(rounds):
    data, settings = proposition_1()
    critic = offrl.FQE(data, always([1.0]), gamma=0.5, initial=1, **settings).fit(rounds)
    assert critic.q([0, 1], [0, 0]) == pytest.approx(np.array([1, 2]) * 0.6**rounds)


def test_fqe_and_fqi_report_divergence_where_brm_is_stable():
    data, settings = proposition_1()
    with pytest.raises(ValueError, match=r"diverged.* by 1\.188"):
        offrl.FQE(data, always([1.0]), initial=1, **settings).fit()
    assert offrl.BRMEstimator(data, always([1.0]), **settings).fit().q([0, 1], [0, 0]) == pytest.approx([0, 0])
    data, settings = proposition_1(reward=1)
    with pytest.raises(ValueError, match="FQI diverged"):
        offrl.FQI(data, **settings).fit()


def test_an_abstraction_that_preserves_q_star_gives_the_optimal_policy():
    """States 1 and 2 earn the same in different ways, so they are not bisimilar. State 0 has to wait for it."""
    moves, rewards = np.zeros((5, 2, 5)), np.array([[1.0, -0.5], [3, -1], [1.2, -1], [2, -2], [0, 0]])
    moves[:, :, 4] = 1
    moves[0, 1], moves[2, 0] = [0, 0.5, 0.5, 0, 0], [0, 0, 0, 1, 0]
    mdp = TabularMDP(moves, rewards[:, :, None].repeat(5, 2), np.arange(5) == 4, np.eye(5)[0], 0.1)
    trainer = offrl.FQI(
        log_mdp(mdp, np.full((5, 2), 0.5), 4000), features=lambda s: np.eye(4)[np.array([0, 1, 1, 2, 3])[s]], **WHOLE
    )
    policy = trainer.fit()
    assert policy.act(np.arange(4)).tolist() == [1, 0, 0, 0]
    np.testing.assert_allclose(table_of(trainer.q, 4, 2), mdp.q(mdp.optimal_policy(GAMMA), GAMMA)[:4], atol=0.03)


@both_classes
def test_pevi_is_value_iteration_less_beta_over_root_count_plus_one(settings):
    data, mdp, mu = logs(0)
    trainer = offrl.PEVI(data, beta=1, **WHOLE, **settings)
    policy, bonus = trainer.fit(), trainer.objective.beta / np.sqrt(mu * len(data) + 1)
    lowered = TabularMDP(mdp.transitions, mdp.rewards - bonus[:, :, None], mdp.terminal, mdp.start)
    np.testing.assert_allclose(table_of(trainer.bonus, 6), bonus, rtol=1e-9)
    np.testing.assert_allclose(table_of(trainer.q) - bonus[:5], optimal_q(lowered), atol=2e-4)
    assert policy.act(STATES[:5]).tolist() == optimal_q(lowered).argmax(1).tolist()


def test_the_linear_bonus_is_equation_47():
    rng = np.random.default_rng(0)
    states, actions = rng.normal(size=(50, 2)), rng.normal(size=(50, 1))

    def features(states, actions):
        return np.hstack([states, states * actions, actions])

    trainer = offrl.PEVI(one_step(actions, rng.normal(size=50), states), features=features, holdout=0)
    trainer.fit()
    logged, asked = features(states, actions), features(3 * states, -actions)
    squares = np.einsum("ij,jk,ik->i", asked, np.linalg.inv(logged.T @ logged + np.eye(5)), asked)
    np.testing.assert_allclose(trainer.bonus(3 * states, -actions), trainer.objective.beta * np.sqrt(squares))


def test_pevi_is_pessimistic_at_every_state():
    mdp, held = random_mdp(seed=2), []
    for seed in range(40):
        trainer = offrl.PEVI(log_mdp(mdp, random_policy(mdp, 1), 100, seed), **WHOLE)
        truth = mdp.q(trainer.fit().probs(STATES), GAMMA)[:5]
        held.append((table_of(trainer.q) - table_of(trainer.bonus) <= truth).all())
    assert sum(held) >= 38


def harvest():
    """Action 0 pays 1. Action 1 pays nothing, but leads to a state that pays 4: worth it only with a step to spare."""
    moves, rewards = np.zeros((2, 2, 2)), np.array([[1.0, 0], [4, 4]])
    moves[:, :, 0], moves[0, 1] = 1, [0, 1]
    mdp = TabularMDP(moves, rewards[:, :, None].repeat(2, 2), np.zeros(2, bool), np.eye(2)[0], 0.1)
    return log_mdp(mdp, np.full((2, 2), 0.5), 400, limit=6)


@pytest.mark.parametrize(
    "settings",
    [{}, {"features": lambda s: np.eye(2)[s]}, {"net": "mlp", "steps": 600, "hidden": (32, 32)}],
    ids=["table", "linear", "mlp"],
)
def test_with_a_horizon_the_policy_counts_steps(settings, tmp_path):
    data = harvest()
    offrl.PEVI(data, gamma=1, horizon=4, device="cpu", **settings).fit().save(tmp_path / "policy")
    policy = offrl.load_policy(tmp_path / "policy")
    for _ in range(2):
        policy.reset()
        assert [policy.act(0) for _ in range(4)][::2] == [1, 1]
        assert policy.probs(0).tolist() == [1, 0]  # on the last step
    for method in ("fqe", "wpdis", "model"):
        assert offrl.evaluate(policy, data, method, gamma=1, **settings).value == pytest.approx(8, abs=0.4)


@pytest.mark.parametrize("method", ["fqe", "lstdq", "mwl"])
def test_a_policy_that_counts_steps_is_valued_step_by_step(method):
    """It invests at the first step and takes the 1 at the third. Investing again would give 3.6."""
    data = harvest()
    policy = offrl.PEVI(data, gamma=0.9, horizon=3, device="cpu").fit()
    assert offrl.evaluate(policy, data, method, gamma=0.9).value == pytest.approx(0.9 * 4 + 0.81, abs=0.05)


def test_pevis_bonus_does_not_grow_with_a_constant_reward():
    zeros, noise = np.zeros(1000, int), np.random.default_rng(0).normal(size=1000)
    cut = np.arange(1000) % 10 == 9
    shifted = (offrl.Dataset.from_arrays(zeros, zeros, noise + shift, zeros, zeros, cut) for shift in (0, 100))
    trainers = [offrl.PEVI(data, gamma=1, horizon=10) for data in shifted]
    betas = [trainer.fit() and trainer.bonus(0, 0) for trainer in trainers]
    assert betas[0] == pytest.approx(betas[1])


@pytest.mark.parametrize("discrete", [True, False], ids=["discrete", "continuous"])
def test_a_networks_bonus_is_larger_on_actions_that_the_data_lack(discrete):
    rng = np.random.default_rng(0)
    states = rng.uniform(-1, 1, (3000, 1))
    actions = (states[:, 0] > 0) * 1 if discrete else np.sign(states) * rng.uniform(0.5, 1, states.shape)
    space = Discrete(2) if discrete else Box(-1, 1, (1,))
    trainer = offrl.PEVI(one_step(actions, rng.normal(size=3000), states, action_space=space), **SMALL)
    trainer.fit(300)
    lacking = 1 - actions if discrete else -actions
    assert trainer.bonus(states, lacking).mean() > 3 * trainer.bonus(states, actions).mean()


def test_pevis_networks_earn_nothing_for_staying_where_the_logs_are_dense():
    states = np.random.default_rng(0).normal(size=(2000, 1))
    (trainer := offrl.PEVI(one_step(np.arange(2000) % 2, states[:, 0] ** 3, states), **SMALL)).fit(20)
    critic, observations = trainer.run.result.critic, trainer.problem.packed.sample(500).observations
    penalties = critic.choices(observations) - trainer.objective.scores(critic, observations, None)
    assert penalties.min() == 0 < penalties.max()


@pytest.mark.parametrize("name", ["FQI", "ModelBased", "ATAC"])
def test_regularisation_keeps_an_actor_near_the_logs(name):
    actions = np.random.default_rng(0).uniform(-1, 1, 2000)
    data = one_step(actions, actions, np.zeros((2000, 1)))
    settings = SMALL | ({"objective": "relative", "steps": 1440} if name == "ModelBased" else {"steps": 400})
    free, held = (
        getattr(offrl, name)(data, regularisation=weight, **settings).fit().act(np.zeros(1))[0] for weight in (0, 10)
    )
    assert abs(held) < 0.2 < 0.5 < free
