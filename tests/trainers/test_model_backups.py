"""The learners whose critics learn from a model's rollouts."""

import dataclasses
import signal

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from tasks import SMALL, detour, detour_progress, log_linear_quadratic, log_mdp, one_step, same_weights, state

import offrl_torch as offrl
from offrl_torch.engine.run import Hooks
from offrl_torch.envs import LinearQuadratic, random_mdp
from offrl_torch.objectives.bellman import generalised_advantages

MODEL = {**SMALL, "backups": "model", "holdout": 0, "compile": False}
UNIT = Box(-1, 1, (1,))


def transitions(states, actions, rewards, following, ends=None):
    """Each is an episode of its own."""
    ends = np.zeros(len(rewards), bool) if ends is None else ends
    return offrl.Dataset.from_arrays(states, actions, rewards, following, ends, ~ends, action_space=UNIT)


def learner(data, name="PSPI", **settings):
    settings = MODEL | settings
    if name == "ModelBased":  # which has no other backups
        del settings["backups"]
    return getattr(offrl, name)(data, **settings)


def fitted(data, steps, name="PSPI", **settings):
    return (trainer := learner(data, name, **settings)).fit(steps), trainer


def lure():
    """Larger actions pay more, and none was logged over 0.2 from its state's usual one."""
    rng = np.random.default_rng(0)
    states, departures = rng.normal(size=(8000, 1)), rng.uniform(-0.2, 0.2, (8000, 1))
    following = 0.8 * states + 0.5 * np.sin(8 * departures)
    return transitions(states, 0.8 * np.tanh(states) + departures, departures[:, 0], following)


def departure(policy):
    states = np.linspace(-1, 0, 20)[:, None]
    return (policy.act(states) - 0.8 * np.tanh(states)).mean()


def imagined(trainer, states, actions):
    """The models' step, with the next observations in the user's units."""
    codec = trainer.problem.codec
    encoded = codec.encode_observations(states), codec.encode_actions(actions)
    with torch.no_grad():
        step = trainer.run.result.evaluation.models.step(*(torch.from_numpy(part).float() for part in encoded))
    return step._replace(next_observations=codec.mean + codec.std * step.next_observations.numpy())


def test_generalised_advantages_by_hand():
    errors, decays = torch.tensor([[1.0, 1], [2, 2], [4, 4]]), torch.tensor([[0.5, 0.5], [0.5, 0], [0.5, 0.5]])
    assert generalised_advantages(errors, decays).tolist() == [[3, 2], [4, 2], [4, 4]]


def test_auto_takes_a_model_for_large_logs_of_continuous_control_only():
    large = log_linear_quadratic(200)
    doses = one_step(large.actions, large.rewards, large.observations)
    wide = dataclasses.replace(
        large,
        observations=np.tile(large.observations, 65),
        next_observations=np.tile(large.next_observations, 65),
        observation_space=Box(-np.inf, np.inf, (130,)),
    )
    others = log_linear_quadratic(199), doses, wide, detour(True, episodes=11_000)
    assert [offrl.PSPI(data).settings.backups for data in (large, *others)] == ["model", *["logged"] * 4]
    assert (offrl.PSPI(large).settings.eta, offrl.PSPI(large, backups="logged").settings.eta) == (3, 0.08)
    assert [getattr(offrl, name)(large).settings.backups for name in ("PEVI", "BiLevel")] == ["model"] * 2
    with pytest.raises(ValueError, match="needs a network"):
        offrl.PSPI(large, net="linear", backups="model")


def test_it_finds_the_linear_quadratic_optimum_and_its_values():
    task, gamma, logged = LinearQuadratic(), 0.9, np.array([[-0.1, -0.3]])
    cost = np.eye(2)
    for _ in range(500):  # the Riccati equation
        best = -np.linalg.solve(task.action_cost + gamma * task.B.T @ cost @ task.B, gamma * task.B.T @ cost @ task.A)
        cost = (
            np.eye(2)
            + task.action_cost * best.T @ best
            + gamma * (task.A + task.B @ best).T @ cost @ (task.A + task.B @ best)
        )
    data = log_linear_quadratic(600, length=20)
    policy, trainer = fitted(data, 7500, gamma=gamma, beta=0, start="logged")
    states, actions = data.observations[::20], data.actions[::20]
    gain = np.linalg.lstsq(states, policy.act(states), rcond=None)[0].T
    first, found, most = (task.value(each, gamma) for each in (logged, gain, best))
    assert found > most - 0.05 * (most - first)
    exact = task.q(states, actions, gain, gamma, std=0.2 * float(trainer.problem.codec.half_ranges[0]))
    assert np.abs(trainer.q(states, actions) - exact).mean() < 0.1 * np.abs(exact).mean()


def test_rollouts_have_the_logged_noise_and_keep_a_repeated_column_a_copy():
    rng = np.random.default_rng(0)
    states, actions = rng.normal(size=(8000, 2)), rng.uniform(-1, 1, (8000, 1))
    following = states + np.hstack([actions + 0.5 * rng.normal(size=(8000, 1)), np.tanh(states[:, :1])])
    trainer = fitted(transitions(states[:, [0, 1, 0]], actions, states[:, 0], following[:, [0, 1, 0]]), 3000)[1]
    drawn = imagined(trainer, np.zeros((2000, 3)), np.full((2000, 1), 0.5)).next_observations
    assert drawn.mean(0) == pytest.approx([0.5, 0, 0.5], abs=0.1)
    assert drawn.std(0) == pytest.approx([0.5, 0, 0.5], abs=0.06)
    np.testing.assert_allclose(drawn[:, 0], drawn[:, 2], atol=1e-3)


def test_a_gap_in_the_logs_is_novel_and_their_tails_are_not():
    rng = np.random.default_rng(0)
    states = rng.normal(size=(12_000, 2))
    states = states[np.abs(states[:, 0]) > 0.4]
    actions = rng.uniform(-1, 1, (len(states), 1))
    trainer = fitted(transitions(states, actions, actions[:, 0], states), 3000, hidden=(64, 64))[1]
    gap, usual, tail = imagined(trainer, np.array([[0.0, 0], [1, 0], [1, 3.5]]), np.zeros((3, 1))).novelty
    assert gap > 0.5 > 0.02 > max(usual, tail)


@pytest.mark.parametrize("name", ["PSPI", "PEVI", "BiLevel", "ModelBased"])
def test_pessimism_alone_keeps_it_from_unlogged_actions_that_lure(name):
    assert 0 < departure(fitted(lure(), 2000, name, gamma=0.8)[0]) < 0.35
    if name in ("PSPI", "ModelBased"):  # without pessimism, the others are PSPI
        off = {"beta" if name == "PSPI" else "caution": 0}
        assert departure(fitted(lure(), 2000, name, gamma=0.8, **off)[0]) > 0.6


def test_pevis_bonus_is_the_ellipse_of_the_models_features_and_sees_unlogged_actions():
    trainer, states = fitted(data := lure(), 1000, "PEVI")[1], np.zeros((2, 1))
    models, codec, actions = trainer.run.result.evaluation.models, trainer.problem.codec, np.array([[0.0], [0.8]])

    def features(observations, actions):
        encoded = codec.encode_observations(observations), codec.encode_actions(actions)
        found = models.features(*(torch.from_numpy(part).float() for part in encoded)).detach().double().numpy()
        return np.pad(found, ((0, 0), (0, 0), (0, 1)), constant_values=1)

    logged, asked = features(data.observations, data.actions), features(states, actions)
    covariance = logged.mT @ logged + np.eye(logged.shape[-1])
    exact = np.sqrt((asked.mT * np.linalg.solve(covariance, asked.mT)).sum(1)).mean(0)
    inside, outside = trainer.bonus(states, actions)
    assert outside / inside == pytest.approx(exact[1] / exact[0], rel=0.01)
    assert outside > 5 * inside
    assert trainer.bonus(data.observations, data.actions).mean() == pytest.approx(1, rel=0.2)


def test_pevis_bonus_takes_discrete_actions():
    data = detour(True, episodes=100)
    bonuses = fitted(data, 200, "PEVI")[1].bonus(data.observations, data.actions)
    assert bonuses.shape == (len(data),) and bonuses.mean() == pytest.approx(1, rel=0.05)


def test_the_shift_budget_binds_and_its_weights_turn_the_logs_into_the_policys_actions():
    rng = np.random.default_rng(0)
    states, actions = rng.normal(size=(8000, 1)), rng.normal(-0.3, 0.2, (8000, 1)).clip(-1, 1)
    data, moves = transitions(states, actions, actions[:, 0], rng.normal(size=(8000, 1))), []
    for budget in (0.5, 1.5):
        policy, trainer = fitted(data, 3000, "BiLevel", gamma=0.5, start="logged", shift_budget=budget)
        moves.append(policy.act(states).mean() + 0.3)
        shift = trainer.run.result.more_curves()["weights/shift"]
        assert shift == pytest.approx(budget, rel=0.4)
        # The weights' class can see no more than half the χ² divergence of the two Gaussians.
        assert 0.4 < shift / (np.expm1((moves[-1] / 0.2) ** 2) / 2) < 1.2
        weighted = np.average(actions[:, 0], weights=trainer.weights(states, actions))
        assert weighted + 0.3 == pytest.approx(moves[-1], rel=0.25)


def test_the_relative_objective_trusts_its_reference_where_the_absolute_one_retreats():
    data = lure()
    reference = offrl.BC(dataclasses.replace(data, actions=0.8 * np.tanh(data.observations) + 0.6), **SMALL).fit(300)
    policy = fitted(data, 1500, "ModelBased", gamma=0.8, objective="relative", reference=reference)[0]
    assert departure(policy) > 0.5


@pytest.mark.parametrize("name", ["PSPI", "ModelBased"])
def test_discrete_states_and_actions_reach_the_exact_optimum(name):
    mdp, uniform = random_mdp(seed=3), np.full((6, 3), 1 / 3)
    policy = fitted(log_mdp(mdp, uniform, 4000), 1500, name, gamma=0.9, net="mlp", actor_lr=0.01)[0]
    best, logged = mdp.value(mdp.optimal_policy(0.9), 0.9), mdp.value(uniform, 0.9)
    assert mdp.value(policy.probs(np.arange(6)), 0.9) > best - 0.05 * (best - logged)


def test_images_need_no_matrix_of_their_pixels():
    images = np.random.default_rng(0).integers(256, size=(40, 24, 24), dtype=np.uint8)
    policy, trainer = fitted(one_step(np.arange(40) % 2, np.arange(40.0), images), 100, "ModelBased", batch_size=8)
    assert policy.act(images[0]) in (0, 1)
    assert state(trainer)["model_noise"].shape == (24 * 24,)


@pytest.mark.parametrize("name", ["PSPI", "ModelBased"])
def test_single_decisions_have_the_values_of_their_rewards(name):
    doses = np.random.default_rng(0).uniform(-1, 1, 2000)
    policy, trainer = fitted(one_step(doses, -((doses - 0.4) ** 2), np.zeros((2000, 1))), 1500, name)
    assert trainer.q(np.zeros((3, 1)), [[-0.6], [0], [0.4]]) == pytest.approx([-1, -0.16, 0], abs=0.06)
    assert policy.act(np.zeros(1)) == pytest.approx(0.4, abs=0.1)


def test_no_imagined_reward_exceeds_a_goals():
    states = np.random.default_rng(0).uniform(-1, 1, (4000, 1))
    trainer = fitted(transitions(states, 0 * states, 1.0 * (np.abs(states[:, 0]) < 0.3), states), 1000)[1]
    rewards = trainer.problem.units.scale * imagined(trainer, 3 * states, 0 * states).rewards
    assert (float(rewards.min()), float(rewards.max())) == pytest.approx((0, 1), abs=1e-5)


@pytest.mark.parametrize(("ends", "noise", "distrust"), [(40, 0, 1), (2, 0, 4), (0, 0, 10), (0, 0.5**0.5, 10**0.5)])
def test_the_actor_stays_nearer_to_a_behaviour_that_seldom_failed_unless_by_luck(ends, noise, distrust):
    states = np.linspace(-1, 1, 4000)[:, None]
    data = transitions(states, 0 * states, np.ones(4000), states, np.arange(4000) < ends)
    critic = fitted(data, 1, start="logged")[1].run.result.evaluation
    critic.models.next.noise.fill_(noise)
    assert critic._distrust() == pytest.approx(distrust)


def test_the_pessimistic_backup_by_hand():
    states = np.linspace(-1, 1, 200)[:, None]
    trainer = fitted(transitions(states, 0 * states, np.ones(200), states, np.arange(200) < 10), 1, gamma=0.9)[1]
    critic, ones = trainer.run.result.evaluation, torch.ones(4)
    critic.values, critic.floor, critic.last_reward = lambda observations: observations[:, 0], -2.0, 1.0
    critic.typical.fill_(5), critic.end_rate.fill_(0.01), critic.multiplier.fill_(0.5)
    step = imagined(trainer, states[:4], 0 * states[:4])._replace(
        rewards=ones,
        reward_std=torch.tensor([0, 0.25, 0, 0]),
        continuing=torch.tensor([1, 1, 0.5, 1]),
        next_observations=torch.full((4, 1), 10.0),
        disagreement=torch.tensor([0.5, 3, 1, 25]),
        novelty=torch.tensor([0, 2.0, 0, 0]),
    )
    share = (1 - 0.9 * 0.99) * (8 + 2)  # one step's, of the value above the floor
    expected = [10, 10 - 0.25 - (0.25 * 2 + 3 * 2) * share, 5.5 - 2 * 0.5 * (5 - 1), -2 - 0.25 * 20 * share - 2 * 5]
    assert critic._backups(torch.full((4, 1), 8.0), ones[:, None], step)[1].tolist() == pytest.approx(
        expected, abs=1e-4
    )


def test_it_takes_the_detour_in_any_units():
    policy = fitted(detour(False, observation_scale=1000, reward_scale=1e-3), 2500)[0]
    assert (detour_progress(policy, 1000) > 0.5).all()


def test_with_a_horizon_it_invests_only_with_a_step_to_spare():
    rng = np.random.default_rng(0)
    states, actions = rng.uniform(-1, 1, (2, 5000, 1))
    policy = fitted(transitions(states, actions, (3 * states - actions)[:, 0], actions), 2500, gamma=1, horizon=2)[0]
    policy.reset()
    assert policy.act([0.0]) > 0.7 > -0.7 > policy.act([0.0])


@pytest.mark.parametrize("stop", [10, 40, 90, 112, 115, 200, 270])
def test_it_resumes_in_every_phase(stop, tmp_path):
    data, settings = detour(False, episodes=100), MODEL | {"output": "mixture", "rounds": 2}
    policy, whole = fitted(data, 320, **settings)
    interrupt = Hooks(updated=lambda done: done == stop and signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        offrl.PSPI(data, **settings).fit(320, out=tmp_path, hooks=interrupt)
    (resumed := offrl.PSPI(data, **settings)).fit(320, out=tmp_path, resume=True)
    assert same_weights(resumed, whole) and same_weights(offrl.load_policy(tmp_path).net, policy.net)
    assert policy.members == 3
    np.testing.assert_allclose(policy.answers(data.observations)[..., 1], 0.2, atol=1e-5)


@pytest.mark.parametrize("stop", [90, 115, 200])
@pytest.mark.parametrize("name", ["PEVI", "BiLevel", "ModelBased"])
def test_the_others_resume_with_their_penalties(name, stop, tmp_path):
    data = detour(False, episodes=100)
    interrupt = Hooks(updated=lambda done: done == stop and signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        learner(data, name).fit(320, out=tmp_path, hooks=interrupt)
    (resumed := learner(data, name)).fit(320, out=tmp_path, resume=True)
    assert same_weights(resumed, fitted(data, 320, name)[1])


def test_more_steps_are_more_rounds_with_the_same_models(tmp_path):
    data = detour(False, episodes=100)
    (short := offrl.PSPI(data, **MODEL)).fit(200, out=tmp_path)
    (longer := offrl.PSPI(data, **MODEL)).fit(333, out=tmp_path, resume=True)
    assert torch.equal(state(longer)["dynamics.weight0"], state(short)["dynamics.weight0"])
    assert int(state(longer)["rollout_cursor"]) == int(state(short)["rollout_cursor"]) + 133


def test_a_run_that_had_no_model_says_how_to_go_on(tmp_path):
    data = log_linear_quadratic(200)
    offrl.PSPI(data, backups="logged", **SMALL).fit(4, out=tmp_path)
    with pytest.raises(ValueError, match="Pass backups=logged"):
        offrl.PSPI(data, **SMALL).fit(8, out=tmp_path, resume=True)


@pytest.mark.parametrize("steps", [1, 7, 100])
@pytest.mark.parametrize("ends", [True, False])
def test_one_transition_is_enough_to_run(steps, ends):
    data = transitions(np.ones((1, 2)), np.array([[0.25]]), np.zeros(1), np.ones((1, 2)), np.array([ends]))
    assert UNIT.contains(fitted(data, steps)[0].act(np.ones(2)))


@pytest.mark.parametrize("name", ["PSPI", "PEVI", "BiLevel", "ModelBased"])
def test_every_update_can_be_traced(monkeypatch, name):
    monkeypatch.setattr("torch._inductor.compile", lambda graph, *others: graph)
    data = detour(False, episodes=100)
    traced, plain = (fitted(data, 150, name, compile=compile, precision="fp32")[0] for compile in (True, False))
    np.testing.assert_allclose(traced.act(data.observations), plain.act(data.observations), atol=0.01)
