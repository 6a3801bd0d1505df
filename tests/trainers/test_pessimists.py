"""ATAC, the model-based learner, the weight games and PRO-RL."""

import numpy as np
import pytest
from gymnasium.spaces import Discrete
from scipy import optimize
from tasks import CLASSES, GAMMA, SMALL, STATES, WHOLE, always, log_mdp, logs, one_step, random_policy, table_of

import offrl_torch as offrl
from offrl_torch.envs import TabularMDP, lures, random_mdp
from offrl_torch.linear.models import tilt

UNIFORM = np.full((6, 3), 1 / 3)
both_classes = pytest.mark.parametrize("settings", CLASSES.values(), ids=CLASSES)


@pytest.mark.parametrize("seed", range(3))
def test_pessimists_take_the_best_covered_action_where_fqi_is_lured(seed):
    mdp = lures(np.array([0.5, 1, *[0.3] * 20, 2]))
    data = log_mdp(mdp, np.tile([0.726, 0.242, *[0.0016] * 20, 0], (4, 1)), 1000, seed, limit=100)

    def share(name):
        return mdp.value(getattr(offrl, name)(data).fit().probs(np.arange(4)), 0.99) / mdp.value(
            np.eye(23)[[1] * 4], 0.99
        )

    assert max(map(share, ["FQI", "BC"])) < 0.8
    assert min(map(share, ["PSPI", "PEVI", "ModelBased", "BiLevel", "MIS"])) > 0.95


@pytest.mark.parametrize("beta", [0, 1, 100, 1e4, 1e6])
def test_atac_is_no_worse_than_the_logged_policy_for_any_beta(beta):
    means = np.array([0, 1, 1.0])
    for mdp, behaviour in (
        (lures(means), np.tile([0.4, 0.3, 0.3], (4, 1))),
        (random_mdp(), random_policy(random_mdp(), 1)),
    ):
        policy = offrl.ATAC(log_mdp(mdp, behaviour, 3000), beta=beta, **WHOLE).fit()
        logged, best = mdp.value(behaviour, GAMMA), mdp.value(mdp.optimal_policy(GAMMA), GAMMA)
        assert mdp.value(policy.probs(np.arange(len(behaviour))), GAMMA) > logged - 0.03 * (best - logged)


def test_the_worst_moves_within_the_likelihood_bound():
    fit, costs = np.array([0.5, 0.3, 0.2, 1.0]), np.array([1.0, 2, 5, 3])
    found = tilt(fit, costs, np.array([4.0, 0]), np.array([0, 3]), np.array([0.05, 0.7]))
    limits = [
        {"type": "eq", "fun": lambda p: p.sum() - 1},
        {"type": "ineq", "fun": lambda p: 0.05 - fit[:3] @ np.log(fit[:3] / p)},
    ]
    solved = optimize.minimize(lambda p: p @ costs[:3], fit[:3], bounds=[(1e-6, 1)] * 3, constraints=limits, tol=1e-12)
    np.testing.assert_allclose(found, [*solved.x, np.exp(-0.7)], atol=1e-3)


def test_the_pessimistic_models_value_is_a_lower_bound_that_tightens():
    mdp, gaps = random_mdp(seed=1), {}
    for episodes, seed in [(3200, 0), *((200, seed) for seed in range(8))]:
        trainer = offrl.ModelBased(log_mdp(mdp, UNIFORM, episodes, seed), **WHOLE)
        gaps[episodes, seed] = mdp.value(trainer.fit(20).probs(STATES), GAMMA) - trainer.pessimistic_value
    assert min(gaps.values()) > 0
    assert gaps[3200, 0] == pytest.approx(np.mean([gaps[200, seed] for seed in range(8)]) / 4, rel=0.5)


def two_arms():
    """The survey's Figure 3: equal means, of which the second is known far less well."""
    actions = np.repeat([0, 1], [400, 16])
    return one_step(actions, np.resize([1.0, -1.0], len(actions)))


def test_return_and_regret_choose_differently():
    absolute, regret = (offrl.ModelBased(two_arms(), objective=name, holdout=0) for name in ("absolute", "regret"))
    margins = np.sqrt(2 * np.log(20) * (1 + 1 / np.array([400, 16])) / [400, 16])
    assert absolute.fit().probs(0) == pytest.approx([1, 0])
    assert absolute.pessimistic_value == pytest.approx(-margins[0], rel=1e-3)
    assert regret.fit().probs(0) == pytest.approx([0.5, 0.5], abs=0.03)
    assert regret.pessimistic_value == pytest.approx(-margins.sum() / 2, rel=0.06)


@pytest.mark.parametrize("reference", [None, always([0.0, 1]), always([0.3, 0.7])])
def test_the_relative_objective_keeps_a_reference_that_nothing_surely_beats(reference):
    trainer = offrl.ModelBased(two_arms(), reference, objective="relative", holdout=0)
    assert trainer.fit().probs(0) == pytest.approx(reference([0])[0] if reference else [400 / 416, 16 / 416], abs=1e-6)
    assert trainer.pessimistic_value == pytest.approx(0)


def test_the_relative_objective_is_a_sure_lead_where_there_is_one():
    mdp = random_mdp(seed=3)
    trainer = offrl.ModelBased(log_mdp(mdp, UNIFORM, 3000), always(UNIFORM[0]), objective="relative", **WHOLE)
    lead = mdp.value(trainer.fit().probs(STATES), GAMMA) - mdp.value(UNIFORM, GAMMA)
    assert lead / 2 < trainer.pessimistic_value < lead


def weights_of(mdp, mu):
    return mdp.occupancy(UNIFORM, GAMMA)[:5] / mu[:5]


def test_the_penalised_game_ends_at_the_true_weights_and_their_penalised_critic():
    data, mdp, mu = logs(1, episodes=100)
    settings = {
        "rounds": 1,
        "start": "uniform",
        "beta": 8,
        "shift_budget": 1e6,
        "correction": 1,
        "lr": 3e-3,
        "batch_size": 1024,
    }
    trainer = offrl.BiLevel(data, net="mlp", **{**SMALL, **WHOLE, **settings})
    trainer.fit(2500)
    weights = weights_of(mdp, mu)
    mean, penalty = (
        (weights * mu[:5]).sum(),
        float(trainer.game.multiplier) * trainer.problem.units.scale / trainer.game.occupancy_scale,
    )
    lowered = mdp.rewards - penalty * np.pad(weights - mean, ((0, 1), (0, 0)))[:, :, None]
    expected = TabularMDP(mdp.transitions, lowered, mdp.terminal, mdp.start).q(UNIFORM, GAMMA)[:5]
    assert mean < 0.7
    assert float(trainer.game.mean_weight) * trainer.game.occupancy_scale == pytest.approx(mean, rel=0.05)
    assert np.abs(table_of(trainer.weights) / weights - 1).mean() < 0.07
    assert (
        np.abs(table_of(trainer.q) - expected).mean()
        < 0.05
        < 0.15
        < np.abs(mdp.q(UNIFORM, GAMMA)[:5] - expected).mean()
    )


@both_classes
@pytest.mark.parametrize(("name", "budget"), [("BiLevel", 0.01), ("BiLevel", 2), ("MIS", None)])
def test_the_lower_level_is_the_constrained_programme(settings, name, budget):
    data, mdp, mu = logs(0)
    trainer = getattr(offrl, name)(
        data, rounds=1, start="uniform", **({"shift_budget": budget} if budget else {}), **WHOLE, **settings
    )
    trainer.fit()
    mu, rewards = mu[:5].ravel(), (mdp.transitions * mdp.rewards).sum(-1)[:5].ravel()
    system = np.eye(15) - GAMMA * np.einsum("sat,tb->satb", mdp.transitions[:5, :, :5], UNIFORM[:5]).reshape(15, 15)

    def worst_error(q, sign):
        """The largest E[τ·δ] over the weights that are allowed."""
        errors = sign * (rewards - system @ q)
        return mu @ errors + np.sqrt(2 * budget * mu @ errors**2) if budget else np.sqrt(mu @ errors**2)

    found = table_of(trainer.q).ravel()
    epsilon, start = max(worst_error(found, 1), worst_error(found, -1)), (mdp.start[:5, None] * UNIFORM[:5]).ravel()
    limits = [{"type": "ineq", "fun": lambda q, sign=sign: epsilon - worst_error(q, sign)} for sign in (1, -1)]
    solved = optimize.minimize(
        lambda q: start @ q, np.zeros(15), constraints=limits, tol=1e-12, options={"maxiter": 500}
    )
    assert start @ found == pytest.approx(solved.fun, abs=1e-4)
    assert start @ found < mdp.value(UNIFORM, GAMMA) - 0.1


def test_a_smaller_shift_budget_stays_closer_to_the_data():
    data, _, mu = logs(0, episodes=1000)
    behaviour = mu[:5] / mu[:5].sum(1, keepdims=True)
    policies = (offrl.BiLevel(data, shift_budget=budget, output="last", **WHOLE).fit() for budget in (1e-4, 1e-3, 2))
    near, middle, far = (np.abs(policy.probs(STATES[:5]) - behaviour).sum(1).mean() for policy in policies)
    assert near < 0.8 * middle < 0.8 * far


def linear_programme(trainer, mdp, mu):
    """The regularised occupancy LP, from a general solver. Returns w."""
    mu, rewards = mu[:5], (mdp.transitions * mdp.rewards).sum(-1)[:5]

    def flow(w):
        visits = mu * w.reshape(5, 3)
        return (
            visits.sum(1)
            - GAMMA * np.einsum("sa,sat->t", visits, mdp.transitions[:5, :, :5])
            - mdp.start[:5] / trainer.problem.effective_horizon
        )

    def loss(w):
        return -(mu.ravel() * (w * rewards.ravel() - trainer.objective.alpha * (w - 1) ** 2 / 2)).sum()

    return optimize.minimize(
        loss,
        np.ones(15),
        bounds=[(0, None)] * 15,
        constraints={"type": "eq", "fun": flow},
        tol=1e-14,
        options={"maxiter": 500},
    ).x.reshape(5, 3)


@pytest.mark.parametrize("alpha", [0.1, 1, 10])
@pytest.mark.parametrize("seed", range(2))
def test_prorl_solves_the_regularised_linear_programme(alpha, seed):
    data, mdp, mu = logs(seed)
    trainer = offrl.PRORL(data, alpha=alpha, output="last", **WHOLE)
    found, visits = trainer.fit().probs(STATES[:5]), mu[:5] * linear_programme(trainer, mdp, mu)
    np.testing.assert_allclose(found, visits / visits.sum(1, keepdims=True), atol=1e-4)


def test_prorl_with_networks_nears_the_programme():
    data, mdp, mu = logs(0)
    trainer = offrl.PRORL(
        data, alpha=0.7, output="last", net="mlp", correction=1, lr=3e-3, **{**SMALL, **WHOLE, "batch_size": 512}
    )
    found, visits = trainer.fit(1200).probs(STATES[:5]), mu[:5] * linear_programme(trainer, mdp, mu)
    np.testing.assert_allclose(found, visits / visits.sum(1, keepdims=True), atol=0.05)


def test_prorl_ignores_a_constant_reward():
    mdp = random_mdp(seed=0)
    endless = TabularMDP(mdp.transitions, mdp.rewards, np.zeros(6, bool), mdp.start, 0.3)
    columns = endless.log(UNIFORM, 100, 50)
    shifted = (offrl.Dataset.from_arrays(**columns | {"rewards": columns["rewards"] + shift}) for shift in (0, 100))
    np.testing.assert_allclose(*(offrl.PRORL(data, output="last").fit().probs(STATES) for data in shifted), atol=1e-3)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("ModelBased", {"objective": "regret", "net": "mlp"}, "needs a table"),
        ("ModelBased", {"reference": always([1.0, 0])}, "objective=relative"),
        ("MIS", {"beta": 0}, "greater than 0"),
        ("BiLevel", {"beta": 0}, "greater than 0"),
        ("FQI", {"regularisation": 1}, "needs an actor"),
        ("PSPI", {"regularisation": 1, "start": "uniform"}, "start=logged"),
        ("PSPI", {"features": "fourier"}, "must be a function"),
        ("PSPI", {"features": np.exp, "net": "mlp"}, "net=linear"),
        ("IQL", {"features": np.exp}, "no closed form"),
        ("FQI", {"features": lambda states: np.ones(1)}, "1 rows"),
        ("FQI", {"features": lambda states: states * np.nan}, "not a finite"),
    ],
)
def test_a_senseless_combination_is_named(name, settings, message):
    with pytest.raises(ValueError, match=message):
        getattr(offrl, name)(one_step(np.array([0, 1]), np.zeros(2), action_space=Discrete(2)), **settings).fit()
