"""LSTDQ, BRM, the model, MQL, MWL, DICE and the interval estimators."""

import dataclasses
import tracemalloc

import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete
from scipy import optimize
from tasks import (
    CLASSES,
    GAMMA,
    SMALL,
    always,
    as_box,
    follows,
    log_linear_quadratic,
    log_mdp,
    logs,
    one_hot,
    one_step,
    random_policy,
    table_of,
)

import offrl_torch as offrl
from offrl_torch.envs import LinearQuadratic, random_mdp
from offrl_torch.linear import dense
from offrl_torch.linear.detection import Detection
from offrl_torch.nets.fitted import FittedCritic
from offrl_torch.objectives.weights import kernel_loss
from offrl_torch.selection.stopping import chosen_among

POINTS = ["FQE", "LSTDQ", "BRMEstimator", "ModelEstimator", "MQL", "MWL", "DICE"]
INTERVALS = ["VersionSpace", "MinimaxInterval", "BiLevelInterval"]
MDP, GAIN = random_mdp(seed=0), np.array([[-0.5, -0.9]])
TARGET = 0.3 * random_policy(MDP, 2) + 0.7 * MDP.optimal_policy(GAMMA)
both_classes = pytest.mark.parametrize("settings", CLASSES.values(), ids=CLASSES)


def fit(name, data, target=TARGET, **settings):
    return getattr(offrl, name)(data, follows(target), **{"gamma": GAMMA, "device": "cpu", **settings}).fit()


def bounds(name, data, prefix="", **settings):
    facts = fit(name, data, **settings).diagnostics
    return facts[f"{prefix}lower"], facts[f"{prefix}upper"]


def quadratic(states, actions):
    x = np.hstack([np.ones((len(states), 1)), states, actions])
    return (x[:, :, None] * x[:, None]).reshape(len(x), -1)  # each cross term twice


@pytest.mark.parametrize("name", POINTS)
@both_classes
@pytest.mark.parametrize("seed", range(2))
def test_q_and_w_are_those_of_the_empirical_mdp(name, settings, seed):
    data, mdp, mu = logs(seed)
    critic, weights = fit(name, data, **settings), mdp.occupancy(TARGET, GAMMA)[:5] / mu[:5]
    np.testing.assert_allclose(table_of(critic.q), mdp.q(TARGET, GAMMA)[:5], atol=1e-5)
    np.testing.assert_allclose(table_of(critic.weights), weights, atol=1e-5)
    weighted = np.mean(critic.weights(data.observations, data.actions) * data.rewards) / (1 - GAMMA)
    assert critic.value == pytest.approx(mdp.value(TARGET, GAMMA), abs=1e-6) == pytest.approx(weighted, abs=1e-5)
    assert critic.diagnostics["mean_weight"] == pytest.approx((weights * mu[:5]).sum())
    assert critic.diagnostics["mean_weight"] < 0.9


@both_classes
def test_the_coverage_coefficients(settings):
    data, mdp, mu = logs(0)
    facts = offrl.evaluate(follows(TARGET), data, "lstdq", gamma=GAMMA, **settings).diagnostics
    mu, weights = mu[:5], mdp.occupancy(TARGET, GAMMA)[:5] / mu[:5]
    square, mean = (mu * weights**2).sum(), (mu * weights).sum()
    assert [facts["c_avg"], facts["c_sq"], facts["largest_weight"]] == pytest.approx(
        [square, *[weights.max()] * 2], rel=1e-5
    )
    assert facts["effective_size"] == pytest.approx(len(data) * mean**2 / square, rel=1e-5)
    system = np.eye(15) - GAMMA * np.einsum("sat,tb->satb", mdp.transitions[:5, :, :5], TARGET[:5]).reshape(15, 15)
    if not settings:  # the one-hot features of the terminal state are redundant, which makes it 0
        assert facts["sigma_min"] == pytest.approx(np.linalg.svd(mu.reshape(15, 1) * system)[1][-1], rel=1e-5)


def test_lstdq_is_the_surveys_formula_and_its_weights_match_the_features_means(monkeypatch):
    monkeypatch.setattr(dense, "CHUNK", 333)
    monkeypatch.setattr(dense, "KEPT_BYTES", 200_000)  # some chunks are kept, and some are computed again
    data = log_linear_quadratic(40)
    critic = offrl.LSTDQ(data, lambda states: states @ GAIN.T, features=quadratic, gamma=GAMMA).fit()
    logged, following = (
        quadratic(data.observations, data.actions),
        quadratic(data.next_observations, data.next_observations @ GAIN.T),
    )
    system, starts = logged.T @ (logged - GAMMA * following) / len(data), data.observations[data.episode_starts]
    theta = np.linalg.pinv(system, 1e-10) @ logged.T @ data.rewards / len(data)
    np.testing.assert_allclose(critic.q(data.observations, data.actions), logged @ theta, rtol=1e-5)
    flow = critic.weights(data.observations, data.actions) @ (logged - GAMMA * following) / len(data)
    np.testing.assert_allclose(flow, (1 - GAMMA) * quadratic(starts, starts @ GAIN.T).mean(0), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("LSTDQ", {"net": "linear"}),
        *((name, {}) for name in POINTS[1:]),
        *((name, {"discriminator": "kernel"}) for name in ("MQL", "MWL")),
        ("DICE", {"form": "dp"}),
    ],
)
def test_within_10_percent_on_the_linear_quadratic_task(name, settings, tmp_path):
    data, task = log_linear_quadratic(400), LinearQuadratic()
    truth = task.value(GAIN, GAMMA, starts=data.observations[data.episode_starts])
    critic = getattr(offrl, name)(
        data, lambda states: states @ GAIN.T, gamma=GAMMA, **{**SMALL, "hidden": (64, 64)}, **settings
    ).fit(600)
    assert critic.value == pytest.approx(truth, rel=0.1)
    assert task.value(np.array([[-0.1, -0.3]]), GAMMA, 0.8) < 1.3 * truth
    critic.save(tmp_path / "critic")
    pairs = data.observations[:9], data.actions[:9]
    np.testing.assert_array_equal(offrl.load_critic(tmp_path / "critic").q(*pairs), critic.q(*pairs))


@pytest.mark.parametrize(
    ("name", "settings"), [("MWL", {}), ("MWL", {"discriminator": "kernel"}), ("DICE", {}), ("DICE", {"form": "dp"})]
)
def test_a_weight_network_itself_nears_the_true_weights(name, settings):
    """Before the closed form on its last layer, which would be exact here for any network."""
    data, mdp, mu = logs(0)
    trainer = getattr(offrl, name)(
        data, follows(TARGET), gamma=GAMMA, net="mlp", lr=3e-3, **{**SMALL, "batch_size": 512}, **settings
    )
    trainer.fit(1000)
    found = (
        (1 + table_of(FittedCritic(trainer.problem.codec, trainer.solver.objective.w.net, 0, 1, 0, {}).q))
        * trainer.problem.effective_horizon
        * (1 - GAMMA)
    )
    weights = mdp.occupancy(TARGET, GAMMA)[:5] / mu[:5]
    assert (mu[:5] * np.abs(found - weights)).sum() < 0.3 * (mu[:5] * np.abs(weights - weights.mean())).sum()


def test_a_trained_networks_last_layer_serves_as_features():
    data, mdp, _ = logs(0)
    boxed = as_box(data)
    network = offrl.BC(boxed, **SMALL).fit(5)
    critic = offrl.LSTDQ(boxed, lambda rows: rows @ TARGET, features=network, gamma=GAMMA).fit()
    assert critic.value == pytest.approx(mdp.value(TARGET, GAMMA), abs=1e-4)


def test_the_kernel_loss_is_the_explicit_maximum_less_its_diagonal():
    rng = np.random.default_rng(0)
    features, errors = rng.normal(size=(40, 5)), rng.normal(size=40)
    ball = {"type": "ineq", "fun": lambda u: 1 - u @ u}
    largest = -optimize.minimize(
        lambda u: -np.mean(features @ u * errors), np.zeros(5), constraints=ball, tol=1e-14
    ).fun
    diagonal = ((features**2).sum(1) * errors**2).sum() / 40**2
    assert float(kernel_loss(torch.tensor(features * errors[:, None]))) == pytest.approx(
        (largest**2 - diagonal) * 40 / 39, abs=1e-7
    )


@both_classes
@pytest.mark.parametrize("cap", [0.5, 100])
def test_clipped_weights_are_the_fixed_point_of_their_flow(settings, cap):
    data, mdp, mu = logs(0)
    weights = table_of(fit("DICE", data, form="dp", weight_cap=cap, **settings).weights)
    inflow = (1 - GAMMA) * mdp.start + GAMMA * np.einsum(
        "sa,sat->t", mu[:5] * weights.clip(max=cap), mdp.transitions[:5]
    )
    np.testing.assert_allclose(weights * mu[:5], inflow[:5, None] * TARGET[:5], atol=1e-6)
    assert (weights.max() > cap) == (cap < 1)


def test_doubly_robust_is_right_if_either_part_is():
    data, mdp, _ = logs(0)
    critic, truth = fit("MWL", data), mdp.value(TARGET, GAMMA)

    def wrong(states, actions):
        return np.cos(states + 2.0 * actions)

    def combined(q, weights):
        return offrl.doubly_robust(follows(TARGET), data, q, weights, GAMMA)

    assert [combined(critic.q, wrong), combined(wrong, critic.weights)] == pytest.approx([truth, truth], abs=1e-5)
    assert abs(combined(wrong, wrong) - truth) > 0.1


def test_a_one_step_version_space_is_the_bandit_confidence_bound():
    actions = np.repeat([0, 1], [90, 10])
    data = one_step(actions, actions + np.resize([2.0, -2.0], 100))
    found = bounds("VersionSpace", data, target=np.array([[0.0, 1]]), epsilon=0.04)
    assert found == pytest.approx(1 + np.array([-1, 1]) * np.sqrt(0.04 * 100 / 10))


def coarse(states, actions):
    """Too poor for Q^π and for d_π/μ alike."""
    return np.eye(4)[2 * (states % 2) + (actions > 0)]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in INTERVALS),
        ("BiLevelInterval", {"features": one_hot}),
        ("BiLevelInterval", {"features": one_hot, "weight_features": coarse}),
    ],
)
def test_the_interval_holds_the_truth_in_184_of_200_datasets(name, settings):
    found = np.array([bounds(name, log_mdp(MDP, random_policy(MDP, 1), 60, seed), **settings) for seed in range(200)])
    truth = MDP.value(TARGET, GAMMA)
    assert ((found[:, 0] <= truth) & (truth <= found[:, 1])).sum() >= 184
    assert np.ptp(found, axis=1).mean() < (32 if "weight_features" in settings else 5)  # the possible range is 33


@pytest.mark.parametrize("detection", ["quadratic", "kl", "renyi", "bhattacharyya"])
def test_the_bilevel_interval_narrows_like_root_n_and_widens_without_coverage(detection):
    def width(episodes, behaviour):
        return np.ptp(bounds("BiLevelInterval", log_mdp(MDP, behaviour, episodes), detection=detection))

    uniform, best = np.full((6, 3), 1 / 3), MDP.optimal_policy(GAMMA)
    widths = [width(300, share * uniform + (1 - share) * (1 - best) / 2) for share in (1, 0.1, 0)]
    assert widths[0] / width(4800, uniform) == pytest.approx(4, rel=0.25)
    assert 2 * widths[0] < widths[1] < widths[2]


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("quadratic", lambda x: (x - 1) ** 2 / 2),
        ("kl", lambda x: x * np.log(x) - x + 1),
        ("renyi", lambda x: (x**3 - 3 * x + 2) / 6),
        ("bhattacharyya", lambda x: (np.sqrt(x) - 1) ** 2),
    ],
)
def test_detection_functions_and_their_conjugates(name, formula):
    detection, x, y = Detection.named(name, 3), np.linspace(-150, 150, 300_001), np.linspace(-2, 0.7, 9)
    np.testing.assert_allclose(detection(np.linspace(0.1, 15, 9)), formula(np.linspace(0.1, 15, 9)))
    np.testing.assert_allclose(detection.conjugate(y), (np.outer(y, x) - detection(x)).max(1), atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("critic", "weights"), [(one_hot, coarse), (coarse, one_hot), (one_hot, one_hot)])
def test_the_minimax_interval_holds_if_either_class_is_right(seed, critic, weights):
    data, mdp, _ = logs(seed)
    lower, upper = bounds("MinimaxInterval", data, "bias_", features=critic, weight_features=weights, weight_bound=2)
    assert lower - 1e-4 <= mdp.value(TARGET, GAMMA) <= upper + 1e-4
    assert (upper - lower < 1e-3) == (critic is weights)


def test_the_game_finds_the_saddle_of_equation_3():
    """Against a general solver, for a weight class of four functions, with the critics' ball maximised out by hand."""
    data, mdp, mu = logs(0)
    trainer = offrl.VersionSpace(
        data, follows(TARGET), gamma=GAMMA, features=one_hot, weight_features=coarse, epsilon=1e-3, level=1e-9
    )
    found, radius = trainer.fit().diagnostics["lower"], max(map(abs, trainer.problem.range))
    mu, rewards, tests = (
        mu[:5].ravel(),
        (mdp.transitions * mdp.rewards).sum(-1)[:5].ravel(),
        coarse(np.arange(15) // 3, np.arange(15) % 3),
    )
    system = np.eye(15) - GAMMA * np.einsum("sat,tb->satb", mdp.transitions[:5, :, :5], TARGET[:5]).reshape(15, 15)

    def loss(q):
        means = tests.T @ (mu * (rewards - system @ q))
        return means @ np.linalg.solve(tests.T * mu @ tests, means)

    limits = [
        {"type": "ineq", "fun": lambda q: 1e-3 - loss(q)},
        {"type": "ineq", "fun": lambda q: 1 - mu @ q**2 / radius**2},
    ]
    start = (mdp.start[:5, None] * TARGET[:5]).ravel()
    solved = optimize.minimize(
        lambda q: start @ q, mdp.q(TARGET, GAMMA)[:5].ravel(), constraints=limits, tol=1e-12, options={"maxiter": 1000}
    )
    assert found == pytest.approx(max(solved.fun, trainer.problem.range[0]), abs=2e-3)


@pytest.mark.parametrize("name", INTERVALS)
def test_an_interval_never_collapses_for_a_wrong_critic_class_or_off_the_data(name):
    data = log_mdp(MDP, random_policy(MDP, 1), 500)
    lower, upper = bounds(name, data, features=lambda s, a: np.ones(len(s)), weight_features=one_hot)
    assert lower < MDP.value(TARGET, GAMMA) < upper
    costly, unlogged = dataclasses.replace(MDP, rewards=MDP.rewards - 3), np.tile([0, 0, 1.0], (6, 1))
    lower, upper = bounds(name, log_mdp(costly, np.tile([0.5, 0.5, 0], (6, 1)), 200), target=unlogged, features=one_hot)
    assert lower < costly.value(unlogged, GAMMA) < upper


@pytest.mark.parametrize("name", ["VersionSpace", "MinimaxInterval", "BiLevelInterval"])
def test_an_interval_allows_for_its_policy_having_been_chosen_on_the_same_episodes(name):
    data, *_ = logs(0, episodes=1000)
    policy = offrl.BC(data).fit()

    def lower(**settings):
        return getattr(offrl, name)(data, policy, gamma=GAMMA, **settings).fit().diagnostics["lower"]

    alone, stricter = lower(), lower(level=0.99)
    chosen_among(policy, 5)
    assert lower() == pytest.approx(stricter)
    assert stricter < alone


def test_100_000_states_need_no_dense_matrix():
    rng, rows = np.random.default_rng(0), 500_000
    states, following, ends = np.arange(rows) % 100_000, rng.integers(100_000, size=rows), np.zeros(rows, bool)
    data = offrl.Dataset.from_arrays(states, 0 * states, states % 2, following, ends, ~ends, action_space=Discrete(1))
    q = offrl.LSTDQ(data, always([1.0]), gamma=GAMMA).fit().q(np.arange(100_000), np.zeros(100_000, int))
    np.testing.assert_allclose(q, np.bincount(states, data.rewards + GAMMA * q[following]) / 5, atol=1e-5)


def test_features_are_never_held_for_all_transitions(monkeypatch):
    monkeypatch.setattr(dense, "KEPT_BYTES", 0)
    data = log_linear_quadratic(2000)
    tracemalloc.start()
    offrl.LSTDQ(data, lambda states: states @ GAIN.T, features=lambda s, a: np.tile(quadratic(s, a), 8)).fit()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(data) * 128 * 8 / 3


def test_the_bootstrap_passes_over_the_features_no_more_often_on_more_data(monkeypatch):
    """One action and one feature make it the normal interval of a mean, also once episodes have to be merged."""
    monkeypatch.setattr(dense, "KEPT_BYTES", 0)

    def passes(count):
        rows, rewards = [], np.random.default_rng(0).normal(size=count)
        data = one_step(np.zeros(count, int), rewards)

        def features(states):
            rows.append(len(states))
            return np.ones((len(states), 1))

        found = offrl.VersionSpace(data, always([1.0]), features=features).fit().diagnostics
        assert (found["upper"] - found["lower"]) / 2 == pytest.approx(2.5 / count**0.5, rel=0.15)
        return sum(rows) / count

    assert passes(48_000) < 1.05 * passes(12_000)
