"""The choice among a run's iterates, by whole episodes in the models."""

import numpy as np
import pytest
import torch
from tasks import SMALL, log_linear_quadratic

import offrl_torch as offrl
from offrl_torch.solvers.episodes import ModelEpisodes, floor_value, step_weights
from offrl_torch.solvers.iterates import LAG
from offrl_torch.solvers.models import Transition

MODEL = {**SMALL, "backups": "model", "holdout": 0, "compile": False}


def started(steps=1, **settings):
    (trainer := offrl.PSPI(log_linear_quadratic(20, length=20), **MODEL | settings)).fit(steps)
    return trainer.run.result.evaluation.iterates


def add(iterates, *means, excess=0.0):
    """Candidates that always take one action, each with a critic that says so."""
    for mean in means:
        for net in (iterates.policy.actor.net, iterates.critic):
            *_, weight, bias = net.parameters()
            weight.data.zero_(), bias.data.fill_(np.arctanh(mean))
        for later in range(LAG + 1):  # its excess takes a while to show
            iterates._record(torch.tensor(excess if later == LAG else -1.0), keep=not later)


def world(iterates, rewards, continuing=1.0, disagreement=lambda actions: 0 * actions, gap_depth=0.0):
    def step(states, actions):
        taken, ones = actions[:, 0], torch.ones(len(actions))
        parts = rewards(taken), 0, continuing * ones, states, 1.0, disagreement(taken), gap_depth * ones
        return Transition(*parts, None, None)

    iterates.episodes.models.step = step


@pytest.mark.parametrize(
    ("beta", "world_has", "expected"),
    [
        (20, {}, 2 * 1.75),
        (20, {"continuing": 0.5}, 2 * (1 + 0.25 + 0.0625)),
        (20, {"disagreement": lambda a: 0 * a + 3}, 2 * 1.75 - 0.125 * 2 * (2 + 1) * 1.75),
        (20, {"gap_depth": 2.0}, 2 - 0.75),
        (20, {"gap_depth": 2.0, "continuing": 0.5}, 2 - 0.75 / 2),
        (0, {"gap_depth": 2.0, "disagreement": lambda a: 0 * a + 30}, 2 * 1.75),
    ],
)
def test_a_pessimistic_return_by_hand(beta, world_has, expected):
    iterates = started(beta=beta)
    episodes = iterates.episodes
    episodes.weights, episodes.floor, episodes.lost_reward = np.array([1, 0.5, 0.25]), -1.0, -1.0
    add(iterates, 0.5, 0.25)
    world(iterates, lambda actions: 4 * actions, **world_has)
    found = iterates.returns([0, 1], 4)
    assert found[0].tolist() == pytest.approx([expected] * found.shape[1], abs=1e-5)
    assert (found[1] < found[0]).all()


@pytest.mark.parametrize(
    ("rewards", "disagreement", "chosen"),
    [
        (lambda a: 1 - (a - 0.3).abs(), lambda a: 0 * a, 0.3),  # the run peaked, and then fell
        (lambda a: 1 + a, lambda a: 0 * a, 0.9),
        (lambda a: 1 + a, lambda a: 10 * (a > 0.55), 0.5),  # the models only guess at the later gains
        (lambda a: 1 - a, lambda a: 0 * a, 0.0),
        (lambda a: 1 + 0 * a, lambda a: 0 * a, 0.9),  # an exact tie
    ],
)
def test_it_keeps_the_best_iterate_and_its_critic(monkeypatch, rewards, disagreement, chosen):
    monkeypatch.setattr("offrl_torch.policies.rollout_mirror.STD", 0.01)  # less than the candidates lie apart
    iterates = started(gamma=0.5)
    iterates.wanted, iterates.episodes.floor = True, 0.0
    add(iterates, *np.arange(10) / 10)
    world(iterates, rewards, disagreement=disagreement)
    iterates.choose()
    states = torch.zeros(1, 2)
    assert float(iterates.policy.at(states).mean.detach()) == pytest.approx(chosen, abs=1e-5)
    assert float(iterates.critic(states).detach().tanh()) == pytest.approx(chosen, abs=1e-5)


def test_an_iterate_that_succeeds_only_by_a_hair_is_passed_over():
    torch.manual_seed(0)
    iterates = started(gamma=0.5)
    iterates.wanted = True
    add(iterates, -0.9, 0.8, -0.2, -0.1, 0.0, 0.1, 0.2)
    world(iterates, lambda a: torch.where(a < 0.81, 1 + a, -10))  # a cliff, just beyond the second
    iterates.choose()
    assert float(iterates.policy.at(torch.zeros(1, 2)).mean.detach()) == pytest.approx(0.2, abs=1e-5)


def test_noise_seldom_displaces_the_first_iterate():
    torch.manual_seed(0)
    iterates, moved = started(gamma=0.5), 0
    iterates.wanted, empty = True, [(kept, kept.state_dict()) for kept in (iterates.actors, iterates.critics)]
    world(iterates, torch.randn_like)
    for _ in range(30):
        for kept, weights in empty:
            for name, weight in weights.items():
                setattr(kept, name, weight.clone())
        iterates.record = iterates.record[:0]
        add(iterates, 0.0, 0.2, 0.4)
        iterates.choose()
        moved += float(iterates.policy.at(torch.zeros(1, 2)).mean.detach()) > 0.1
    assert moved <= 4


def test_the_first_iterates_rare_disasters_do_not_protect_it():
    iterates = started(gamma=0.5)
    iterates.wanted = True
    add(iterates, 0.0, 0.2)

    def returns(candidates, count, sampled=False):
        found = torch.tensor(candidates).clamp(max=1)[:, None] + torch.linspace(0, 0.1, 64) * torch.rand(
            len(candidates), 1
        )
        found[0, 0], found[0, 1] = -1000, 2  # it also wins one episode
        return found

    iterates.returns = returns
    iterates.choose()
    assert float(iterates.policy.at(torch.zeros(1, 2)).mean.detach()) == pytest.approx(0.2, abs=1e-5)


@pytest.mark.parametrize(
    ("length", "settings", "steps", "first", "last"),
    [
        (200, {}, 200, (1 + 0.433) / 2, (0.135 + 0.433) / 2),
        (20, {}, 1000, 0.55, 0.05),  # too short to be more than the logs' own cut
        (200, {"gamma": 0.75}, 20, 1, 0.75**19),
        (200, {"gamma": 1, "horizon": 7}, 7, 1, 1),
    ],
)
def test_the_weights_of_an_episodes_steps(length, settings, steps, first, last):
    weights = step_weights(offrl.PSPI(log_linear_quadratic(3, length=length), **MODEL | settings).problem)
    assert (len(weights), weights[0], weights[-1]) == pytest.approx((steps, first, last), abs=1e-3)


def ending_logs(rewards):
    """Every episode has these rewards, and then terminates."""
    clock = np.tile(np.arange(len(rewards)), 20)[:, None] / 1.0
    ends = clock[:, 0] == len(rewards) - 1
    return offrl.Dataset.from_arrays(
        clock, np.sin(np.arange(len(clock)))[:, None], np.tile(rewards, 20), clock + 1, ends
    )


def models_episodes(data):
    (trainer := offrl.PSPI(data, **MODEL)).fit(1)
    return ModelEpisodes(trainer.run.result.evaluation.models, 20), trainer.problem


def test_reaching_a_goal_sooner_counts_though_the_plain_return_is_the_same():
    episodes, _ = models_episodes(ending_logs([0.0] * 9 + [1.0]))

    def step(states, arrivals):
        there, none = (states[:, 0] >= arrivals).float(), torch.zeros(len(states))
        return Transition(there, 0, 1 - there, states + 1, 1.0, none, none, None, None)

    episodes.models.step = step
    start = float(episodes.models.packed.sample_starts(1).observations)
    found = episodes.returns(lambda states, index: start + torch.tensor([19.5, 119.5]), 2, 1)
    assert found[:, 0].tolist() == pytest.approx([(0.99**20 + 0.1) / 2, (0.99**120 + 0.1) / 2], abs=1e-3)


@pytest.mark.parametrize(("reward", "floor", "lost"), [(-2.0, -2 * 9.562, -2 * 10 * 0.523), (8.0, 8.0, 0)])
def test_short_episodes_have_a_floor_to_match_and_leaving_the_models_never_pays(reward, floor, lost):
    episodes, problem = models_episodes(ending_logs([reward] * 10))
    scale, none = problem.units.scale, torch.zeros(1)
    assert (scale * episodes.floor, scale * floor_value(problem)) == pytest.approx((reward, floor), rel=1e-3)
    episodes.models.step = lambda states, actions: Transition(
        none, 0, none + 1, states, 1.0, none, none + 5, None, None
    )
    assert scale * float(episodes.returns(lambda states, index: none, 1, 1)) == pytest.approx(lost, abs=0.02)


def test_a_run_compares_its_iterates_unless_it_is_short_or_its_policy_is_sampled():
    whole = started(1000, gamma=0.5)
    assert len(whole.actors) == whole.record[:, 1].sum() > 10
    assert torch.equal(whole.actors.weight0[0], whole.policy.clone.net.weight0[0])
    assert len(started(400, gamma=0.99).actors) == len(started(400, gamma=0.5, output="last").actors) == 1


@pytest.mark.parametrize(("last", "chosen"), [(-1.0, 0.2), (0.0, 0.2), (0.5, 0.4), (1.0, 0.6)])
def test_a_candidate_keeps_the_budget_about_as_well_as_the_last_iterate(last, chosen):
    iterates = started(gamma=0.5)
    iterates.wanted = True
    for mean, excess in [(0, -1.0), (0.2, 0.2), (0.4, 0.6), (0.6, 1.0), (0.1, last)]:
        add(iterates, mean, excess=excess)
    world(iterates, lambda actions: actions)
    iterates.choose()
    assert float(iterates.policy.at(torch.zeros(1, 2)).mean.detach()) == pytest.approx(chosen, abs=1e-5)
