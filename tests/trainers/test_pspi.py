import numpy as np
import pytest
from gymnasium.spaces import Discrete
from scipy.special import softmax
from tasks import CLASSES, GAMMA, SMALL, STATES, WHOLE, detour, logs, one_step, table_of

import offrl_torch as offrl
from offrl_torch.nets.ensembles import MLP, Shape
from offrl_torch.policies.mirror import History

both_pessimisms = pytest.mark.parametrize("pessimism", ["absolute", "relative"])


def critic_table(trainer):
    return table_of(trainer.q)


def quadratic_programme(trainer, mdp, mu, policy):
    """The minimiser of β·cᵀf + ½·|f − r − γ·P^π·f|²_μ, from its dense normal equations. State 5 is terminal."""
    mu, policy, moves = mu[:5], policy[:5], mdp.transitions[:5, :, :5]
    system = np.eye(15) - GAMMA * np.einsum("sat,tb->satb", moves, policy).reshape(15, 15)
    rewards = (mdp.transitions * mdp.rewards).sum(-1)[:5].ravel()
    if trainer.settings.pessimism == "absolute":
        c = mdp.start[:5, None] * policy * (1 - GAMMA * (1 - trainer.data.terminations.mean()))
    else:
        c = mu.sum(1, keepdims=True) * policy - mu
    beta = trainer.settings.beta * trainer.problem.units.scale / np.sqrt(len(trainer.data))
    weighted = system.T * mu.ravel()
    return np.linalg.solve(weighted @ system, weighted @ rewards - beta * c.ravel()).reshape(5, 3)


def iterates(policy, observations):
    return policy.answers(observations).astype(float)


@both_pessimisms
@pytest.mark.parametrize("seed", range(3))
def test_each_round_solves_the_quadratic_programme_and_takes_the_mirror_step(pessimism, seed):
    data, mdp, mu = logs(seed)
    for rounds in (1, 4):
        settings = {"rounds": rounds, "beta": 3, "eta": 0.1, "start": "uniform", "output": "mixture", "device": "cpu"}
        trainer = offrl.PSPI(data, gamma=GAMMA, holdout=0, pessimism=pessimism, **settings)
        first, *_, before, after = iterates(trainer.fit(), STATES)[[0, -2, -1]]
        f = quadratic_programme(trainer, mdp, mu, before)
        np.testing.assert_allclose(first, 1 / 3, atol=1e-6)
        np.testing.assert_allclose(critic_table(trainer), f, atol=1e-4)
        eta = float(trainer.run.result.eta) / trainer.problem.units.scale
        np.testing.assert_allclose(after[:5], softmax(np.log(before[:5]) + eta * f, 1), atol=1e-5)


@pytest.mark.parametrize(("pessimism", "beta"), [("absolute", 3), ("relative", 20)])
def test_a_network_reaches_the_programme_and_td_learning_does_not(pessimism, beta):
    data, mdp, mu = logs(1, episodes=100)

    def error(correction):
        settings = {"rounds": 1, "beta": beta, "start": "uniform", "correction": correction, "batch_size": 512}
        trainer = offrl.PSPI(data, gamma=GAMMA, holdout=0, pessimism=pessimism, net="mlp", **{**SMALL, **settings})
        trainer.fit(1500)
        return np.abs(critic_table(trainer) - quadratic_programme(trainer, mdp, mu, np.full((6, 3), 1 / 3))).mean()

    assert error(1) < 0.05 < 0.1 < error(0)


def test_absolute_pessimism_is_below_the_empirical_value_by_the_coverage_penalty():
    data, mdp, mu = logs(0)
    trainer = offrl.PSPI(data, gamma=GAMMA, holdout=0, pessimism="absolute", rounds=1, start="uniform", device="cpu")
    trainer.fit()
    uniform = np.full((6, 3), 1 / 3)
    visits = mdp.occupancy(uniform, GAMMA)[:5] / (1 - GAMMA)
    penalty = (
        trainer.settings.beta
        / np.sqrt(len(data))
        * trainer.problem.units.scale
        * (visits**2 / mu[:5]).sum()
        / trainer.problem.effective_horizon
    )
    assert mdp.start[:5] @ critic_table(trainer).mean(1) == pytest.approx(mdp.value(uniform, GAMMA) - penalty, abs=1e-5)


def test_the_mixture_is_drawn_once_an_episode_and_is_worth_the_mean_of_its_members():
    data, mdp, _ = logs(2)
    policy = offrl.PSPI(data, gamma=GAMMA, holdout=0, output="mixture", rounds=4).fit()
    members, drawn = iterates(policy, STATES), []
    for _ in range(1000):
        policy.reset()
        probs = policy.probs(STATES)
        policy.act(0)
        np.testing.assert_array_equal(policy.probs(STATES), probs)
        drawn.append(np.abs(members - probs).sum((1, 2)).argmin())
    np.testing.assert_allclose(np.bincount(drawn) / 1000, np.full(5, 0.2), atol=0.04)
    mean = np.mean([mdp.value(member, GAMMA) for member in members])
    assert abs(mean - mdp.value(members.mean(0), GAMMA)) > 1e-3  # mixing at every step is another policy
    assert offrl.evaluate(policy, data, gamma=GAMMA).value == pytest.approx(mean, abs=1e-5)


@both_pessimisms
def test_it_takes_the_best_covered_action_where_greed_is_lured_and_cloning_is_poor(pessimism):
    means = np.array([-1.7, -1.3, *[-2] * 20, -9])  # common and poor; covered and best; rare; never logged
    for seed in range(5):
        rng = np.random.default_rng(seed)
        actions = np.repeat(np.arange(22), [1600, 400, *rng.integers(1, 3, 20)])
        data = one_step(actions, rng.normal(means[actions]), action_space=Discrete(23))
        assert (np.bincount(actions, data.rewards) / np.bincount(actions)).argmax() > 1  # FQI's choice
        assert offrl.PSPI(data, holdout=0, pessimism=pessimism, beta=0).fit().act(0) > 1
        assert offrl.BC(data).fit().act(0) == 0
        assert offrl.PSPI(data, holdout=0, pessimism=pessimism).fit().act(0) == 1


def test_one_catastrophe_in_the_logs_does_not_stall_learning_elsewhere():
    """Along a chain, action 1 pays 0.1 more and is logged a fifth of the time. One more row falls off a cliff."""
    states, actions = np.arange(10_000) % 10, (np.random.default_rng(0).random(10_000) < 0.2) * 1
    chain = states, actions, 0.1 * actions, (states + 1) % 10, states == 9, states < 0
    cliff = 11, 0, -100, 12, False, True
    data = offrl.Dataset.from_arrays(*map(np.append, chain, cliff, strict=True))
    assert offrl.PSPI(data, holdout=0).fit().act(np.arange(10)).tolist() == [1] * 10


@both_pessimisms
def test_an_unlogged_action_is_never_preferred_even_to_the_worst_logged_one(pessimism):
    states = np.arange(300) % 3
    data = one_step(np.arange(300) % 2 + 1, states == 2, states, action_space=Discrete(3))
    policy = offrl.PSPI(data, start="uniform", pessimism=pessimism, output="last").fit()
    assert policy.probs(np.arange(3))[:, 0].max() < 1e-6


def test_the_cached_policy_is_the_lazily_evaluated_one():
    trainer = offrl.PSPI(detour(discrete=True), output="last", rounds=5, **SMALL)
    policy = trainer.fit(100)
    cached = trainer.run.result.draw(trainer.problem.packed.rows, None)
    np.testing.assert_allclose(cached, policy.probs(trainer.problem.data.observations), atol=1e-5)


def test_work_is_linear_in_rounds(monkeypatch):
    def rows_through_networks(rounds):
        work, forward = [], MLP.forward

        def counted(self, observations, *others):
            work.append(self.shape.members * len(observations))
            return forward(self, observations, *others)

        with monkeypatch.context() as patch:
            patch.setattr(MLP, "forward", counted)
            offrl.PSPI(detour(discrete=True), rounds=rounds, start="uniform", distil=False, **SMALL).fit(2 * rounds)
        return sum(work)

    few, more, most = map(rows_through_networks, (5, 10, 15))
    assert most - more == more - few > 0


def test_the_history_keeps_every_member_and_is_seldom_copied():
    table, moves = Shape("tabular", 3, 3, 2).build(), 0
    history = History(table)
    for member in range(100):
        before = history.entries.data_ptr()
        history.append(table.fill(np.full((3, 2), member)))
        moves += history.entries.data_ptr() != before
    np.testing.assert_array_equal(history.members().infer(np.ones((1, 1), "f"))[:, 0, 0], np.arange(100))
    assert moves <= 7


def test_the_actor_takes_the_gaussian_mirror_step():
    """For f = a, N(m, σ²)·exp(η·f) is N(m + η·σ², σ²)."""
    actions = np.random.default_rng(0).normal(0, 1, 20_000)
    data = one_step(actions, actions, np.zeros((20_000, 1)))
    trainer = offrl.PSPI(
        data, start="logged", rounds=1, beta=0, eta=1, output="mixture", lr=3e-3, actor_lr=1e-3, **SMALL
    )
    half = np.ptp(actions) / 2
    (before, std), (after, new_std) = half * iterates(trainer.fit(2500), np.zeros((1, 1)))[:, 0]
    assert std == pytest.approx(1, rel=0.1)
    assert after - before == pytest.approx(
        float(trainer.run.result.eta) / trainer.problem.units.scale * std**2, rel=0.15
    )
    assert new_std == pytest.approx(std, rel=0.15)


@both_pessimisms
def test_redundant_features_solve_the_same_programme(pessimism):
    data, mdp, mu = logs(0)

    def features(states, actions):
        pairs = np.eye(18)[3 * states + actions]
        return np.hstack([1e3 * pairs, pairs[:, :4] / 3, np.ones((len(pairs), 1))])

    trainer = offrl.PSPI(data, features=features, pessimism=pessimism, beta=3, rounds=1, start="uniform", **WHOLE)
    trainer.fit()
    np.testing.assert_allclose(
        critic_table(trainer), quadratic_programme(trainer, mdp, mu, np.full((6, 3), 1 / 3)), atol=1e-6
    )


@pytest.mark.parametrize("settings", CLASSES.values(), ids=CLASSES)
def test_behaviour_regularisation_ends_at_the_tilted_logged_policy(settings):
    """The best π for E[r] − c·KL(π ‖ π_D) is π_D·exp(r/c), where c is `regularisation` in gaps."""
    actions = np.repeat([0, 1, 2], [700, 200, 100])
    data = one_step(actions, actions * 0.5)
    trainer = offrl.PSPI(data, beta=0, regularisation=2, eta=0.2, rounds=400, output="last", holdout=0, **settings)
    found = trainer.fit().probs(0)
    cost = 2 * 0.2 / float(trainer.run.result.eta) * trainer.problem.units.scale
    np.testing.assert_allclose(found, softmax(np.log([0.7, 0.2, 0.1]) + np.array([0, 0.5, 1]) / cost), atol=0.005)
