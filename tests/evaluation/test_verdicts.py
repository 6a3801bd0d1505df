"""Logs as organisations keep them: driven by rules, small, drifting, or with ids that rows share."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Discrete
from scipy import stats
from tasks import SMALL, one_step

import offrl_torch as offrl
from offrl_torch.envs import LinearQuadratic
from offrl_torch.evaluation.estimate import METHODS


def by_rule(rows=2000, seed=0, treats=lambda x: x[:, 0] > 0, **more):
    """Treatment pays 1 where the rule gives it, and would pay −1 elsewhere."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 30))
    return one_step(treats(x) * 1, treats(x) + 0.5 * rng.normal(size=rows), x, **more)


def table(frame, **columns):
    return offrl.load_dataset(pd.DataFrame(frame), ends="terminated", columns=columns)


@pytest.mark.parametrize(
    "data",
    [by_rule(), by_rule(propensities=np.ones(2000)), by_rule(treats=lambda x: x.sum(1) > 0)],
    ids=["one column", "propensities", "oblique"],
)
def test_treating_all_where_a_rule_treated_half(data):
    found = offrl.evaluate(offrl.always(1), data)
    assert (found.verdict, found.lower, found.upper) == ("cannot tell", -np.inf, np.inf)
    assert found.diagnostics["uncovered"] == pytest.approx(0.5, abs=0.04)
    assert "poorly" in found.coverage and "open" in " ".join(found.assumptions)
    bounded = offrl.evaluate(offrl.always(1), data, reward_range=(-3, 4))  # Manski's bounds
    assert (bounded.lower, bounded.upper) == pytest.approx((0.5 - 1.5, 0.5 + 2), abs=0.25)


@pytest.mark.parametrize("method", ["fqe", "lstdq", "model", "wis", "dr", "version_space"])
def test_every_estimator_knows_where_the_rule_ends(method):
    found = offrl.evaluate(offrl.always(1), by_rule(600), method, steps=30, **SMALL)
    assert (found.verdict, found.lower) == ("cannot tell", -np.inf)


def test_one_end_may_be_stated():
    found = offrl.evaluate(offrl.always(1), by_rule(600), reward_range=(-3, None))
    assert -1.3 < found.lower < -0.7 and found.upper == np.inf
    with pytest.raises(ValueError, match="does not hold the logged rewards"):
        offrl.evaluate(offrl.always(1), by_rule(600), reward_range=(0, 1))


def test_a_learned_policy_does_not_beat_the_rule_and_knows_what_is_supported(tmp_path):
    data = by_rule(5000)
    offrl.PSPI(data, **SMALL).fit(600).save(tmp_path / "policy")
    policy, x = offrl.load_policy(tmp_path / "policy"), np.random.default_rng(1).normal(size=(1000, 30))
    assert offrl.evaluate(policy, data).verdict != "better"
    assert np.mean(policy.supported(x, np.ones(1000, int)) == (x[:, 0] > 0)) > 0.97
    assert not policy.supported(x + 8 * np.eye(30)[5], 1 * (x[:, 0] > 0)).any()


def test_a_small_region_where_an_action_is_forbidden_is_bounded_by_the_logged_range():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 30))
    actions = rng.integers(2, size=4000) * (x[:, 7] < 1.9)
    rewards = rng.uniform(-1, 1, 4000) + 0.5 * actions
    found = offrl.evaluate(offrl.always(1), one_step(actions, rewards, x))
    assert found.diagnostics["uncovered"] == pytest.approx(np.mean(x[:, 7] > 1.9), abs=0.003)
    assert 0.35 < found.lower < 0.5 * 0.971 - 0.029 and found.verdict == "better"
    assert "range of returns" in " ".join(found.assumptions)


@pytest.mark.parametrize("space", [None, Box(-1, 1)])
@pytest.mark.parametrize(("dose", "outside"), [(2, 1), (0, 1), (0.7, 0)])
def test_doses_beyond_the_logged_ones_or_in_a_gap(dose, outside, space):
    rng = np.random.default_rng(0)
    doses = rng.uniform(0.4, 1, 2000) * rng.choice([-1, 1], 2000)
    found = offrl.evaluate(offrl.always(dose), one_step(doses, doses, rng.normal(size=(2000, 30)), action_space=space))
    assert found.diagnostics["uncovered"] == pytest.approx(outside, abs=0.01)
    assert found.verdict == ("cannot tell" if outside else "better")
    assert found.lower <= dose <= found.upper


def trial(rows, seed=0, arms=4):
    rng = np.random.default_rng(seed)
    x, actions = rng.normal(size=(rows, 12)), rng.integers(arms, size=rows)
    return one_step(actions, 350 + 54 * (actions == 1) + 80 * x[:, 0] + 120 * rng.normal(size=rows), x)


def test_a_small_trial_is_no_wider_than_the_arms_mean():
    ratios, held = [], 0
    for seed in range(20):
        found = offrl.evaluate(offrl.always(1), data := trial(200, seed))
        arm, held = data.rewards[data.actions == 1], held + (found.lower < 404 < found.upper)
        ratios.append((found.upper - found.lower) / (2 * stats.t.ppf(0.975, len(arm) - 1) * stats.sem(arm)))
    assert held >= 18 and np.mean(ratios) < 1


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("settings", [{}, {"steps": 40, "hidden": (16,)}], ids=["chosen", "network"])
def test_an_estimate_moves_with_the_rewards(method, settings):
    data = trial(200)
    plain, moved = (
        offrl.evaluate(offrl.always(1), each, method, **settings)
        for each in (data, replace(data, rewards=data.rewards / 50 + 1000))
    )
    ends = [(each - 1000) * 50 for each in (moved.value, moved.lower, moved.upper)]
    assert ends == pytest.approx([plain.value, plain.lower, plain.upper], abs=2)
    assert plain.lower < 404 < plain.upper and (
        settings or method in ("version_space", "bilevel") or plain.upper < plain.lower + 130
    )


@pytest.mark.parametrize("logged", [True, False])
def test_a_micro_randomised_trial_judges_its_own_randomisation(logged):
    rng = np.random.default_rng(0)
    people, available = np.arange(37).repeat(210), rng.random(7770) < 0.8
    actions, home = available * (rng.random(7770) < 0.6), rng.integers(2, size=7770)
    rewards = 2.6 + 0.15 * rng.normal(size=37)[people] + 0.2 * actions + 2 * rng.normal(size=7770)
    frame = {"episode": people, "step": np.arange(7770) % 210, "action": 1 * actions, "reward": rewards}
    frame |= {"available": 1 * available, "home": home, "day": frame["step"] // 5, "before": np.roll(rewards, 1)}
    frame |= {"propensity": np.where(available, np.where(actions, 0.6, 0.4), 1)} if logged else {}
    policy = offrl.rule(lambda rows: {1: 0.6 * rows["available"], 0: 1 - 0.6 * rows["available"]})
    found, returns = offrl.evaluate(policy, data := table(frame), gamma=1), data.episode_returns
    assert found.value == pytest.approx(returns.mean(), abs=4)
    assert found.upper - found.lower == pytest.approx(2 * 2.03 * stats.sem(returns), rel=0.25)
    assert (found.diagnostics["uncovered"], found.verdict) == (0, "cannot tell")


@pytest.mark.parametrize("method", ["auto", "wis", "lstdq"])
def test_the_weights_of_one_arm_of_three(method):
    actions = np.arange(3000) % 3
    data = one_step(actions, np.random.default_rng(0).normal(size=3000))
    facts = offrl.evaluate(offrl.always(2), data, method).diagnostics
    found = [facts[name] for name in ("mean_weight", "largest_weight", "effective_size")]
    assert found == pytest.approx([1, 3, 1000], rel=0.06)


def drifting(rows, seed, logged):
    """Sales rise by 1 over the year, and so does the use of an action that costs 0.1."""
    rng = np.random.default_rng(seed)
    year = rng.random(rows)
    actions = rng.random(rows) < (chance := 0.1 + 0.8 * year)
    frame = {"timestamp": pd.Timestamp("2024-01-01") + pd.to_timedelta(365 * year, "D"), "action": 1 * actions}
    frame["reward"] = year - 0.1 * actions + 0.5 * rng.normal(size=rows)
    return table(frame | ({"propensity": np.where(actions, chance, 1 - chance)} if logged else {}))


@pytest.mark.parametrize(("rows", "logged"), [(4000, False), (4000, True), (800, True)])
def test_drift_is_adjusted_for(rows, logged):
    found = [offrl.evaluate(offrl.always(1), drifting(rows, seed, logged)) for seed in range(10)]
    assert "better" not in [each.verdict for each in found]
    assert sum(each.lower < 0.4 < each.upper for each in found) >= 9
    assert "adjusted for time" in " ".join(found[0].assumptions)


def test_an_effect_that_has_worn_off_gets_no_verdict():
    rng, year = np.random.default_rng(0), np.linspace(0, 1, 3000)
    actions, noise = rng.integers(2, size=3000), rng.normal(size=3000)
    worn, lasting = (
        offrl.evaluate(offrl.always(1), one_step(actions, actions * (2 - loss * year) + noise, timestamps=year))
        for loss in (3, 1)
    )
    assert worn.difference.lower > 0 and "drifts over time" in worn.withheld[0]
    assert (worn.verdict, lasting.verdict) == ("cannot tell", "better")


@pytest.mark.parametrize(("name", "count"), [("customer_id", 10), ("CustomerID", 40), ("userid", 25)])
def test_customers_with_a_level_and_a_usual_action(name, count):
    """The higher a customer's level, the more often they get action 1, which changes nothing."""
    verdicts = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        who, levels = rng.integers(count, size=1000), rng.normal(size=count)
        actions = rng.random(1000) < np.where(levels + rng.normal(size=count) > 0, 0.85, 0.15)[who]
        frame = {"episode": np.arange(1000), name: who + 1000, "action": 1 * actions}
        verdicts.append(offrl.evaluate(offrl.always(1), table(frame | {"reward": rng.normal(levels[who])})).verdict)
    assert verdicts.count("cannot tell") >= 36


def discounts(steps, episodes, seed=0, boxed=False):
    """A discount earns 1 now and costs 2 at the next step, and the state does not record it."""
    rng = np.random.default_rng(seed)
    actions, clock = rng.integers(2, size=steps * episodes), np.arange(steps * episodes) % steps
    rewards = actions - 2 * np.roll(actions, 1) * (clock > 0) + 0.5 * rng.normal(size=len(clock))
    states = rng.normal(size=(len(clock), 3)) if boxed else 0 * clock
    return offrl.Dataset.from_arrays(states, actions, rewards, np.roll(states, -1, 0), clock == steps - 1)


@pytest.mark.parametrize("boxed", [False, True])
@pytest.mark.parametrize(("steps", "episodes"), [(2, 1000), (40, 100)])
def test_a_cost_that_comes_a_step_later(steps, episodes, boxed):
    found = offrl.evaluate(offrl.always(1), discounts(steps, episodes, boxed=boxed), gamma=1)
    assert found.lower < 2 - steps < found.upper
    assert found.verdict != "better"
    assert steps == 2 or "Earlier actions predict the residuals" in " ".join(found.assumptions)


@pytest.mark.parametrize("method", ["fqe", "mwl", "model"])
def test_a_markov_estimator_does_not_call_that_better_either(method):
    assert offrl.evaluate(offrl.always(1), discounts(2, 1000), method, gamma=1).verdict == "cannot tell"


def test_a_better_says_how_rare_and_large_a_loss_would_overturn_it():
    actions = np.repeat([0, 1], [1800, 200])
    found = offrl.evaluate(offrl.always(1), one_step(actions, actions + np.random.default_rng(0).normal(0, 0.1, 2000)))
    chance, loss = found.diagnostics["unseen_loss_chance"], found.diagnostics["unseen_loss"]
    assert (found.verdict, chance) == ("better", pytest.approx(3 / 200, rel=0.03))
    assert chance * loss == pytest.approx(found.difference.lower)
    assert f"One of {loss:.3g}, once in {1 / chance:.0f} of" in found.assumptions[-1]


def test_a_tail_without_a_mean_gets_no_verdict():
    rng, actions = np.random.default_rng(0), np.arange(4000) % 2
    wild, tame = (offrl.evaluate(offrl.always(1), one_step(actions, actions - rng.pareto(a, 4000))) for a in (0.5, 5))
    assert "heavy a tail" in wild.withheld[0] and (wild.verdict, tame.verdict) == ("cannot tell", "better")


@pytest.mark.parametrize("method", ["auto", "wis", "lstdq"])
def test_no_interval_only_looks_bounded_and_none_has_no_width(method):
    actions = np.arange(600) % 2
    clicks, nothing = (one_step(actions, rewards, action_space=Discrete(3)) for rewards in (actions, 0 * actions))
    for policy, data in ((offrl.always(2), clicks), (offrl.always(1), nothing)):
        found = offrl.evaluate(policy, data, method)
        assert (found.lower, found.upper, found.verdict) == (-np.inf, np.inf, "cannot tell")
    stated = offrl.evaluate(offrl.always(1), nothing, method, reward_range=(0, 1))
    assert (stated.lower, stated.upper) == pytest.approx((0, 1 - 0.025 ** (1 / 300)), abs=1e-3)  # Clopper-Pearson
    assert offrl.evaluate(offrl.always(0), clicks, method).upper > 0.005


def test_a_policy_that_walks_beyond_the_logged_states_is_not_extrapolated():
    """Every action is logged everywhere, but random steps never get far, and a cliff may lie there."""
    rng = np.random.default_rng(0)
    actions = rng.integers(2, size=(100, 60))
    later = np.cumsum(2.0 * actions - 1 + 0.1 * rng.normal(size=(100, 60)), 1)
    places, last = np.hstack([np.zeros((100, 1)), later[:, :-1]]).ravel(), np.arange(6000) % 60 == 59
    data = offrl.Dataset.from_arrays(places, actions.ravel(), rng.normal(places), later.ravel(), last)
    far, near = (offrl.evaluate(offrl.rule(lambda x, goal=goal: 1 * (x[:, 0] < goal)), data) for goal in (100, 3))
    assert (far.lower, far.verdict) == (-np.inf, "cannot tell")
    assert near.diagnostics["uncovered"] == 0 and -np.inf < near.lower < 2.5 * 43 < near.upper


@pytest.mark.parametrize("boxed", [False, True])
def test_a_deadline_that_the_state_does_not_show(boxed):
    rng, clock = np.random.default_rng(0), np.arange(8000) % 20
    states, actions = rng.integers(3, size=8000), rng.integers(2, size=8000)
    rewards, states = rng.normal(5 + actions), states * (1.0 if boxed else 1)
    data = offrl.Dataset.from_arrays(states, actions, rewards, np.roll(states, -1), clock == 19)
    found = offrl.evaluate(offrl.always(1), data, gamma=0.95)
    assert found.upper - 1.5 < found.lower < 6 * (1 - 0.95**20) / 0.05 < found.upper


@pytest.mark.parametrize("boxed", [False, True])
def test_logged_propensities_are_used_over_long_episodes(boxed):
    """Something outside the state raises both the reward and the chance of action 1, which costs 0.2."""
    rng = np.random.default_rng(0)
    busy, states = rng.integers(2, size=8000), rng.integers(2, size=8001) * (1.0 if boxed else 1)
    actions = rng.random(8000) < (chance := 0.2 + 0.6 * busy)
    flags, chances = (np.zeros(8000), np.arange(8000) % 80 == 79), np.where(actions, chance, 1 - chance)
    data = offrl.Dataset.from_arrays(
        states[:-1], 1 * actions, rng.normal(2 * busy - 0.2 * actions), states[1:], *flags, chances
    )
    found = offrl.evaluate(offrl.always(1), data, gamma=0.9)
    assert found.lower < 8 < found.upper < 9.5


@pytest.mark.parametrize("spreadsheet", [False, True])
@pytest.mark.parametrize(
    "busy", [lambda at: at.day_of_week > 4, lambda at: (at.hour < 6) | (at.hour > 21)], ids=["weekend", "night"]
)
def test_seasons_are_adjusted_for(busy, spreadsheet):
    rng = np.random.default_rng(0)
    days = 365 * rng.random(2000)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")
    actions = rng.random(2000) < np.where(busy(times), 0.85, 0.25)
    frame = {"action": 1 * actions, "reward": rng.normal(2 * busy(times))}
    found = offrl.evaluate(offrl.always(1), table(frame | {"timestamp": 45_292 + days if spreadsheet else times}))
    assert -0.2 < found.difference.lower < 0 < found.difference.upper < 0.2


@pytest.mark.parametrize("size", [2, 5])
def test_small_groups_that_confound(size):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        levels = rng.normal(size=2000 // size).repeat(size)
        data = one_step(1 * (rng.logistic(2 * levels) > 0), rng.normal(levels), groups=np.arange(2000) // size)
        assert offrl.evaluate(offrl.always(1), data).verdict == "cannot tell"
        trial = replace(data, actions=(actions := rng.integers(2, size=2000)), rewards=data.rewards + actions)
        assert offrl.evaluate(offrl.always(1), trial).verdict == "better"


@pytest.mark.parametrize(("dose", "value"), [(0, 0), (0.1, 2)])
def test_a_dose_of_0_that_many_rows_took(dose, value):
    rng = np.random.default_rng(0)
    doses = rng.random(3000) * (rng.random(3000) > 0.3)
    found = offrl.evaluate(
        offrl.always(dose), one_step(doses, rng.normal(2.0 * (doses > 0)), rng.normal(size=(3000, 2)))
    )
    assert value - 0.6 < found.lower < value < found.upper < value + 0.6


def test_a_network_that_memorises_a_trial_is_no_surer_than_the_noise_allows():
    found = offrl.evaluate(offrl.always(1), trial(400), "lstdq", steps=800, hidden=(64, 64))
    assert found.upper - found.lower > 0.9 * 3.92 * 120 / np.sqrt(100)


def test_a_few_rare_actions_do_not_set_the_width_of_a_long_continuous_interval():
    task, gain = LinearQuadratic(), np.array([[-0.5, -0.9]])
    data = offrl.Dataset.from_arrays(**task.log(np.array([[-0.05, -0.1]]), 0.8, 400, 50, 1))
    found = offrl.evaluate(lambda states: states @ gain.T, data, gamma=0.95, steps=1500)
    assert -20 < found.lower < task.value(gain, 0.95) < found.upper and found.verdict == "better"


def test_pairs_that_are_missing_by_chance_do_not_inflate_cumulative_weights():
    """Every episode pays 1 with probability 0.8, whatever is done."""
    rng, rows = np.random.default_rng(0), 60_000
    ends, states, logging = rng.random(rows) < 0.1, rng.integers(700, size=rows + 1), rng.dirichlet([1] * 25, 700)
    ends[-1], actions = True, (logging[states[:-1]].cumsum(1)[:, :-1] < rng.random((rows, 1))).sum(1)
    rewards, propensities = 1.0 * ends * (rng.random(rows) < 0.8), logging[states[:-1], actions]
    data = offrl.Dataset.from_arrays(states[:-1], actions, rewards, states[1:], ends, propensities=propensities)
    found = offrl.evaluate(lambda at: 0.9 * logging[at] + 0.1 / 25, data, gamma=1)
    assert [found.value, found.estimates["wpdis"].value] == pytest.approx([0.8, 0.8], abs=0.04)
