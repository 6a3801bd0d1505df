import dataclasses

import numpy as np
import pytest
from gymnasium.spaces import Discrete
from tasks import GAMMA, SMALL, always, as_box, follows, log_mdp, one_step, random_policy

import offrl_torch as offrl
from offrl_torch.envs import TabularMDP, random_mdp
from offrl_torch.evaluation.estimate import METHODS
from offrl_torch.selection.tournaments import bvft, lstd_tournament

MDP = random_mdp(seed=0)
BEHAVIOUR, BEST = random_policy(MDP, 1), MDP.optimal_policy(GAMMA)
TARGET = 0.8 * BEHAVIOUR + 0.2 * BEST


def first_steps(mdp, policy, gamma, horizon):
    q = np.zeros(policy.shape)
    for _ in range(horizon):
        q = (mdp.transitions * (mdp.rewards + gamma * ~mdp.terminal * (policy * q).sum(1))).sum(-1)
    return mdp.start @ (policy * q).sum(1)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("gamma", "limit", "horizon"), [(GAMMA, 4, None), (GAMMA, 4, 3), (1, 4, 7), (1, 500, None)])
def test_all_estimators_answer_the_same_question(method, gamma, limit, horizon):
    data, truth = log_mdp(MDP, BEHAVIOUR, 3000, 1, limit), first_steps(MDP, TARGET, gamma, horizon or 500)
    found = offrl.evaluate(follows(TARGET), data, method, gamma=gamma, horizon=horizon, level=0.99)
    assert found.value == pytest.approx(truth, abs=0.25 if method in ("is", "wis") else 0.12)
    assert found.lower < truth < found.upper
    assert found.logged.lower < first_steps(MDP, BEHAVIOUR, gamma, horizon or 500) < found.logged.upper


@pytest.mark.parametrize("method", ["auto", "fqe", "mql", "mwl", "dice", "bilevel", "wdr"])
@pytest.mark.parametrize("horizon", [None, 7])
def test_networks_answer_it_too(method, horizon):
    data, truth = as_box(log_mdp(MDP, BEHAVIOUR, 2000, 1, 4)), first_steps(MDP, TARGET, GAMMA, horizon or 500)
    found = offrl.evaluate(
        lambda rows: TARGET[rows.argmax(1)], data, method, gamma=GAMMA, horizon=horizon, steps=300, **SMALL
    )
    assert found.lower < truth < found.upper
    assert found.value == pytest.approx(truth, abs=0.15)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("horizon", "value"), [(None, 10), (5, 4.0951)])
def test_one_state_that_pays_1(method, horizon, value):
    zeros = np.zeros(20, int)
    data = offrl.Dataset.from_arrays(zeros, zeros, zeros + 1, zeros, zeros, np.arange(20) % 5 == 4)
    found = offrl.evaluate(always([1.0]), data, method, gamma=GAMMA, horizon=horizon)
    assert [found.value, found.lower, found.upper] == pytest.approx([value, -np.inf, np.inf], abs=1e-4)
    assert found.verdict == "cannot tell"


def test_autos_interval_is_honest_and_no_wider_than_it_needs():
    target, truth = 0.2 * BEHAVIOUR + 0.8 * BEST, MDP.value(0.2 * BEHAVIOUR + 0.8 * BEST, GAMMA)
    found = [offrl.evaluate(follows(target), log_mdp(MDP, BEHAVIOUR, 100, seed), gamma=GAMMA) for seed in range(100)]
    assert sum(each.lower <= truth <= each.upper for each in found) >= 90
    assert np.mean([each.upper - each.lower for each in found]) < 1.5 * 3.92 * np.std([each.value for each in found])


def test_verdicts():
    def verdicts(target):
        logs = (log_mdp(MDP, BEHAVIOUR, 300, seed) for seed in range(20))
        return [offrl.evaluate(follows(target), data, gamma=GAMMA).verdict for data in logs]

    assert verdicts(BEHAVIOUR).count("cannot tell") >= 19
    assert verdicts(BEST) == ["better"] * 20
    assert verdicts((1 - BEST) / 2).count("worse") >= 16


def test_an_action_that_has_not_yet_met_the_rare_reward_is_not_called_worse():
    actions = np.repeat([0, 1], [5000, 30])
    found = offrl.evaluate(always([0.0, 1]), one_step(actions, np.arange(5030) < 100))
    assert found.value < 0.001 < 0.02 < found.upper
    assert found.verdict == "cannot tell"


@pytest.mark.parametrize("method", ["auto", "fqe", "bilevel", "wis"])
def test_a_policy_outside_endless_logs_might_end_the_episode(method):
    zeros = np.zeros(500, int)
    data = offrl.Dataset.from_arrays(
        zeros, zeros, zeros + 1, zeros, zeros, np.arange(500) % 10 == 9, action_space=Discrete(2)
    )
    found = offrl.evaluate(always([0.0, 1]), data, method)
    assert found.lower <= 1.001 < 99.9 < found.upper
    assert "poorly" in found.coverage


@pytest.mark.parametrize("settings", [{"net": "linear"}, {"steps": 100, **SMALL}])
def test_what_follows_a_cut_is_not_taken_on_trust(settings):
    """The state drifts beyond every logged one, where the reward may turn."""
    rng, steps = np.random.default_rng(0), np.tile([0.0, 1, 2], 300)
    actions = rng.integers(2, size=900)
    data = offrl.Dataset.from_arrays(
        steps, actions, 2 * actions - 1, steps + 1, 0 * actions, steps == 2, np.full(900, 0.5)
    )
    for method in ("auto", "wpdis"):
        found = offrl.evaluate(always([0.0, 1]), data, method, gamma=GAMMA, **settings)
        assert found.lower < 2.71 - 7.29 + 1e-3
        assert found.verdict == "cannot tell"


@pytest.mark.parametrize("steps", [2, 8])
@pytest.mark.parametrize("episodes", [600, 4000])
def test_cumulative_weights_overrule_a_table_of_the_wrong_state(steps, episodes):
    """The last reward depends on the first action, which the observation does not show. The policy is worth 1."""
    first, states = np.random.default_rng(0).integers(2, size=episodes), np.arange(steps * episodes) % steps
    actions, last = first.repeat(steps) * (states == 0), states == steps - 1
    chances = np.where(states, 1, 0.5)
    data = offrl.Dataset.from_arrays(
        states, actions, first.repeat(steps) * last, (states + 1) % steps, last, None, chances
    )
    found, table = (offrl.evaluate(lambda at: 1 * (at == 0), data, method, gamma=1) for method in ("auto", "lstdq"))
    assert (found.value, table.value) == pytest.approx((1, 0.5), abs=0.05)
    assert table.upper > 1 - 1e-6


def test_with_gamma_1_a_logged_loop_widens_the_interval():
    rows = [(0, 0, 1, 0, True)] * 90 + [(1, 0, 0, 1, False), (1, 1, 0, 1, True)] * 10
    found = offrl.evaluate(
        always([1.0, 0]), offrl.Dataset.from_arrays(*map(np.array, zip(*rows, strict=True))), "lstdq", gamma=1
    )
    assert (found.value, found.diagnostics["trapped"]) == pytest.approx((0.9, 0.1), abs=1e-3)
    assert found.upper == 1


def test_groups_are_resampled_whole():
    def logs(seed):
        rng = np.random.default_rng(seed)
        patients = np.arange(40).repeat(25)
        return one_step(
            np.zeros(1000, int), rng.normal(size=40)[patients] + 0.1 * rng.normal(size=1000), groups=patients
        )

    for method, count in (("auto", 100), ("wis", 100), ("bilevel", 30)):
        estimates = (offrl.evaluate(always([1.0]), logs(seed), method) for seed in range(count))
        assert sum(found.lower <= 0 <= found.upper for found in estimates) >= 0.9 * count
    alone, apart = (
        offrl.evaluate(always([1.0]), dataclasses.replace(logs(0), groups=groups)) for groups in (np.zeros(1000), None)
    )
    assert alone.upper - alone.lower == np.ptp(logs(0).rewards)
    assert apart.upper - apart.lower < 0.2
    trainer = offrl.BC(logs(0))
    assert len(set(trainer.problem.data.groups)) == 32 == len(trainer.problem.data) / 25


def noise(binary=False, seed=0):
    """No action matters, but with 5 rows a pair, the luckiest look good."""
    rng = np.random.default_rng(seed)
    rewards = rng.integers(2, size=1500) - 0.5 if binary else rng.normal(size=1500)
    columns = {"observations": rng.integers(100, size=1500), "actions": rng.integers(3, size=1500), "rewards": rewards}
    return {name: np.append(column, column[0]) for name, column in columns.items()}  # one episode occurs twice


def bandit(columns, rows=slice(None)):
    chosen = {name: column[rows] for name, column in columns.items()}
    return one_step(**chosen, propensities=np.full(len(chosen["actions"]), 1 / 3), observation_space=Discrete(100))


@pytest.mark.parametrize("binary", [False, True])
def test_a_policy_is_not_judged_on_what_it_saw_however_the_data_are_rearranged(binary, tmp_path):
    columns, fresh = noise(binary), noise(binary, seed=1)
    offrl.FQI(bandit(columns)).fit(out=tmp_path)
    policy, longer = offrl.load_policy(tmp_path), {name: np.append(columns[name], fresh[name]) for name in columns}

    def judged(data, **settings):
        return offrl.evaluate(policy, data, "wis", **settings)

    assert judged(bandit(columns), independent=True).verdict == "better"
    for rows in slice(None), np.argsort(columns["observations"]):
        assert (judged(bandit(columns, rows)).episodes, judged(bandit(columns, rows)).verdict) == (300, "cannot tell")
    assert judged(bandit(columns, columns["observations"] < 50)).episodes == pytest.approx(150, abs=25)
    assert judged(bandit(longer)).episodes == pytest.approx(300 + 1501, abs=2)
    assert (
        judged(bandit(fresh)).episodes
        == offrl.evaluate(lambda rows: policy.probs(rows), bandit(columns), "wis").episodes
        == 1501
    )


def test_a_policy_that_saw_everything_gets_no_verdict_and_cannot_be_ranked():
    data = bandit(noise())
    policy = offrl.FQI(data, holdout=0).fit()
    found = offrl.evaluate(policy, data, "wis")
    assert found.difference.lower > 0
    assert found.verdict == "cannot tell"
    assert "looks better than it is" in found.assumptions[0]
    with pytest.raises(ValueError, match="greedy leaves no episode"):
        offrl.rank({"greedy": policy, "plain": always([1.0, 0, 0])}, data)


@pytest.mark.parametrize("method", ["auto", "wpdis", "fqe", "lower_bound", "bvft", "lstd_tournament"])
def test_rank_orders_candidates(method):
    shares, small = [0.4, 0, 0.8], {"steps": 30, "hidden": (8,)} if method in ("bvft", "lstd_tournament") else {}
    candidates = {f"{share}": follows((1 - share) * BEHAVIOUR + share * BEST) for share in shares}
    ranking = offrl.rank(candidates, data := log_mdp(MDP, BEHAVIOUR, 2000), method, gamma=GAMMA, **small)
    assert (ranking.best, ranking.order) == ("0.8", ["0.8", "0.4", "0"])
    if method == "fqe":  # the intervals allow for there being three
        alone = offrl.evaluate(candidates["0.8"], data, method, gamma=GAMMA, level=1 - 0.05 / 3)
        assert ranking.estimates["0.8"].lower == pytest.approx(alone.lower)


@pytest.mark.parametrize("tournament", [bvft, lstd_tournament])
@pytest.mark.parametrize("seed", range(3))
def test_a_tournament_picks_the_true_q_from_perturbed_ones(tournament, seed):
    data, q, rng = log_mdp(MDP, BEHAVIOUR, 20_000, seed), MDP.q(TARGET, GAMMA), np.random.default_rng(seed)
    smooth = TabularMDP(MDP.transitions, MDP.rewards, MDP.terminal, MDP.start).q(TARGET, 0.5)  # has less TD error
    critics = np.stack([smooth, q + 0.3, q, *(q + 0.2 * rng.normal(size=(4, 6, 3)))])
    backups = data.rewards + GAMMA * ~data.terminations * (critics * TARGET).sum(-1)[:, data.next_observations]
    assert tournament(critics[:, data.observations, data.actions], backups).argmin() == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "best"}, "unknown method"),
        ({"gama": 0.5}, "did you mean 'gamma'"),
        ({"level": 95}, "level=95"),
        ({"interval": "bernstein"}, "is for importance sampling"),
        ({"method": "is", "lr": -1}, "lr=-1"),
    ],
)
def test_a_bad_question_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        offrl.evaluate(follows(TARGET), log_mdp(MDP, BEHAVIOUR, 10), **settings)
