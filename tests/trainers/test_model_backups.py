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
from offrl_torch.solvers.gaps import Gaps
from offrl_torch.solvers.models import Models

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


def depths(logged, asked, predicted=None):
    logged, asked = torch.tensor(logged).float(), torch.tensor(asked).float()
    return Gaps(logged, logged if predicted is None else torch.tensor(predicted).float()).depth(asked).tolist()


@pytest.mark.parametrize("angle", [0, 0.5, np.pi / 4, 2])
def test_a_pillars_depth_is_its_radius_in_cells_in_whichever_columns_and_units(angle):
    points = np.random.default_rng(0).uniform(-1, 1, (80_000, 3))
    centre = 0.3 * np.array([np.cos(angle), np.sin(angle)])
    points = points[np.linalg.norm(points[:, ::2] - centre, axis=1) > 0.3][:64_000]  # so 60 cells span the range of 2
    asked = np.array([[centre[0], 0, centre[1]], [-2 * centre[0], 0, -2 * centre[1]], [3, 0, 0]])
    inside, *outside = depths(points * [1e3, 1, 0.01], asked * [1e3, 1, 0.01])
    assert 9 - 2**0.5 <= inside + 1 <= 9 and outside == [0, 0]


def test_the_inside_of_a_bend_is_a_gap():
    points = np.random.default_rng(0).uniform(0, 1, (40_000, 2))
    for flip in ([1, 1], [1, -1]):
        inside, beyond = depths(points[points.min(1) < 0.2] * flip, np.array([[0.4, 0.4], [0.9, 0.9]]) * flip)
        assert inside > 5 and beyond == 0


@pytest.mark.parametrize("seed", range(3))
def test_tails_counts_and_constants_have_no_gaps(seed):
    rng = np.random.default_rng(seed)
    normal = rng.normal(size=(20_000, 3)) @ rng.normal(size=(3, 3))
    points = np.column_stack([normal, rng.poisson(1, 20_000), np.ones(20_000)])
    assert max(depths(points, rng.uniform(points.min(0) - 1, points.max(0) + 1, (2000, 5)))) == 0


def test_a_gap_that_the_models_own_predictions_fall_in_does_not_count():
    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, 10_000)
    circle = np.column_stack([np.sin(angles), np.cos(angles)])
    assert depths(circle, [[0, 0]])[0] > 10
    assert depths(circle, [[0, 0]], np.vstack([circle, 0.5 * circle[:10]])) == [0]


def test_rollouts_know_a_wall_that_the_logs_never_touched_even_after_resuming(tmp_path):
    rng = np.random.default_rng(0)
    states, actions = rng.uniform(-1, 1, (12_000, 2)), rng.uniform(-1, 1, (12_000, 1))
    free = np.abs(states).max(1) > 0.4
    data = transitions(states[free], actions[free], actions[free, 0], states[free] + 0.02 * actions[free])
    learner(data).fit(900, out=tmp_path)
    (resumed := learner(data)).fit(940, out=tmp_path, resume=True)
    inside, outside = imagined(resumed, np.array([[0.0, 0], [0.7, 0]]), np.zeros((2, 1))).gap_depth
    assert inside > 3 and outside == 0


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
    policy = fitted(data, 1800, "ModelBased", gamma=0.8, objective="relative", reference=reference)[0]
    assert departure(policy) > 0.5


@pytest.mark.parametrize("name", ["PSPI", "ModelBased"])
def test_discrete_states_and_actions_reach_the_exact_optimum(name):
    mdp, uniform = random_mdp(seed=3), np.full((6, 3), 1 / 3)
    policy = fitted(log_mdp(mdp, uniform, 4000), 1800, name, gamma=0.9, net="mlp", actor_lr=0.01)[0]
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


@pytest.mark.parametrize(
    ("ends", "misfit", "distrust"), [(40, 0.005, 0.001), (40, 0.05, 1), (1, 0.025, 8), (1, 0.3, 64), (0, 0.05, 1)]
)
def test_distrust_grows_with_the_misfit_and_where_the_behaviour_seldom_failed(ends, misfit, distrust):
    states = np.linspace(-1, 1, 4000)[:, None]
    data = transitions(states, 0 * states, np.ones(4000), states, np.arange(4000) < ends)
    critic = fitted(data, 1, start="logged")[1].run.result.evaluation
    critic.models.misfit = lambda: misfit
    assert critic._distrust() == pytest.approx(distrust)


def test_the_misfit_is_the_variance_that_the_models_miss_other_than_noise():
    rng = np.random.default_rng(0)
    states, actions = rng.normal(size=(20_000, 2)), rng.uniform(-1, 1, (20_000, 1))
    following = states + 0.1 * np.column_stack([actions, rng.normal(size=20_000)])
    models = fitted(transitions(states, actions, actions[:, 0], following), 1500)[1].run.result.evaluation.models
    assert models.misfit() < 0.03
    with torch.no_grad():  # errors in the first column, with a mean of 0.5, about which the members disagree
        models.dynamics.net.bias4[:, 0, 2] += torch.tensor([-1.5, 0.5, 0.5, 2.5])
    assert models.misfit() == pytest.approx(0.5**2 / 2, abs=0.03)
    models.going_on.next_observations[0, 0] += 1000  # one jump, as at a wall
    assert models.misfit() == pytest.approx(0.5**2 / 2, abs=0.03)


def test_the_actor_stays_at_the_clone_beside_models_that_predict_badly(monkeypatch):
    monkeypatch.setattr(Models, "misfit", lambda self: 0.3)
    rng = np.random.default_rng(0)
    states, actions = rng.normal(size=(4000, 1)), rng.normal(0, 0.3, (4000, 1)).clip(-1, 1)
    data = transitions(states, actions, actions[:, 0], states)
    wary, bold = (fitted(data, 1500, gamma=0.5, start="logged", beta=beta)[0].act(states).mean() for beta in (20, 0))
    assert abs(wary) < 0.1 < 0.6 < bold


def test_the_pessimistic_backup_by_hand():
    states = np.linspace(-1, 1, 200)[:, None]
    trainer = fitted(transitions(states, 0 * states, np.ones(200), states, np.arange(200) < 10), 1, gamma=0.9)[1]
    critic, ones = trainer.run.result.evaluation, torch.ones(5)
    critic.values, critic.floor, critic.last_reward = lambda observations: observations[:, 0], -2.0, 1.0
    critic.typical.fill_(5), critic.end_rate.fill_(0.01), critic.multiplier.fill_(0.5)
    step = imagined(trainer, states[:5], 0 * states[:5])._replace(
        rewards=ones,
        reward_std=torch.tensor([0, 0.25, 0, 0, 0]),
        continuing=torch.tensor([1, 1, 0.5, 1, 1]),
        next_observations=torch.full((5, 1), 10.0),
        disagreement=torch.tensor([0.5, 3, 1, 25, 1]),
        gap_depth=torch.tensor([0, 1.0, 0, 0, 3]),
    )
    share = (1 - 0.9 * 0.99) * (8 + 2)  # one step's, of the value above the floor
    expected = [10, 10 - 0.25 - (0.25 * 2 + 10) * share, 5.5 - 2 * 0.5 * (5 - 1), -2 - 0.25 * 20 * share - 2 * 5]
    expected.append(-2 - 10 * 2 * share - 2 * 5)
    assert critic._backups(torch.full((5, 1), 8.0), ones[:, None], step)[1].tolist() == pytest.approx(
        expected, abs=1e-4
    )


def test_it_takes_the_detour_in_any_units():
    policy = fitted(detour(False, observation_scale=1000, reward_scale=1e-3), 2500)[0]
    assert (detour_progress(policy, 1000) > 0.5).all()


def test_with_a_horizon_it_invests_only_with_a_step_to_spare():
    rng = np.random.default_rng(0)
    states, actions = rng.uniform(-1, 1, (2, 5000, 1))
    policy = fitted(transitions(states, actions, (3 * states - actions)[:, 0], actions), 3000, gamma=1, horizon=2)[0]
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


@pytest.mark.parametrize("stop", [90, 115, 200, 319])
@pytest.mark.parametrize("name", ["PEVI", "BiLevel", "ModelBased"])
def test_the_others_resume_with_their_penalties(name, stop, tmp_path):
    data = detour(False, episodes=100)
    interrupt = Hooks(updated=lambda done: done == stop and signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        learner(data, name, gamma=0.5).fit(320, out=tmp_path, hooks=interrupt)
    (resumed := learner(data, name, gamma=0.5)).fit(320, out=tmp_path, resume=True)
    assert same_weights(resumed, fitted(data, 320, name, gamma=0.5)[1])
    assert len(resumed.run.result.evaluation.iterates.actors) > 1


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


@pytest.mark.parametrize(("name", "off"), [("PEVI", "beta"), ("ModelBased", "caution")])
def test_without_pessimism_it_is_pspi_bit_for_bit(name, off):
    data = detour(False, episodes=100)
    own, pspi = (fitted(data, 500, each, gamma=0.5, **{key: 0})[0] for each, key in ((name, off), ("PSPI", "beta")))
    assert same_weights(own.net, pspi.net)
