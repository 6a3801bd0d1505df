"""What every learner owes its users, for both kinds of action."""

import dataclasses
import inspect
import re
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from tasks import CLASSES, SMALL, SURVEY, detour, detour_progress, log_mdp, one_step, same_weights

import offrl_torch as offrl
from offrl_torch.engine.run import Hooks
from offrl_torch.envs import random_mdp
from offrl_torch.selection import registry

# The task is two steps long and the budget small, so the baselines get quicker targets and lighter regularisation.
QUICK = {"lr": 3e-3, "target_rate": 0.1}
LEARNERS = {
    "BC": {},
    **{name: {} for name in SURVEY},
    "TD3BC": QUICK,
    "ReBRAC": QUICK,
    "IQL": {**QUICK, "temperature": 0.02},
    "CQL": {**QUICK, "actor_lr": 3e-3, "alpha": 0.1, "samples": 2},
}
every_learner = pytest.mark.parametrize("name", LEARNERS)
both_actions = pytest.mark.parametrize("discrete", [True, False], ids=["discrete", "continuous"])


def learner(name, data, **settings):
    return getattr(offrl, name)(data, **{**SMALL, **LEARNERS[name], **settings})


@every_learner
@both_actions
def test_it_takes_the_detour_unless_it_clones(name, discrete):
    progress = detour_progress(learner(name, detour(discrete)).fit(1500 if name == "ModelBased" else 600))
    if name == "BC":
        assert progress == pytest.approx(-1 if discrete else -0.18, abs=0.07)
    else:
        regularised = name == "PEVI" and not discrete  # its defaults hold an actor near the logs
        assert (progress > (0.25 if regularised else 0.5)).all()


@pytest.mark.parametrize("name", sorted(set(LEARNERS) - {"BC"}))
def test_with_a_table_it_finds_the_best_policy(name):
    mdp = random_mdp(seed=3)
    data = log_mdp(mdp, np.full((6, 3), 1 / 3), 4000)
    policy = learner(name, data, gamma=0.9, **({} if name in SURVEY else {"lr": 3e-4})).fit(800)
    assert policy.net.shape.kind == "tabular"
    best, logged = mdp.value(mdp.optimal_policy(0.9), 0.9), mdp.value(np.full((6, 3), 1 / 3), 0.9)
    assert mdp.value(policy.probs(np.arange(6)), 0.9) > best - 0.05 * (best - logged)


@pytest.mark.parametrize("name", sorted(set(SURVEY) - {"ModelBased"}))
@both_actions
def test_a_linear_class_takes_the_detour_and_reloads(name, discrete, tmp_path):
    def features(observations):
        cue, progress, second = (observations - 100).T
        return np.stack([cue * (1 - second), progress, second, 1 + 0 * cue], 1)

    data = detour(discrete, episodes=500)
    policy = getattr(offrl, name)(data, features=features).fit(out=tmp_path)
    assert (detour_progress(policy) > 0.5).all()
    with pytest.raises(ValueError, match="pass features="):
        offrl.load_policy(tmp_path)
    for again in (
        offrl.load_policy(tmp_path, features),
        getattr(offrl, name)(data, features=features).fit(out=tmp_path, resume=True),
    ):
        np.testing.assert_array_equal(again.act(data.observations), policy.act(data.observations))


@pytest.mark.parametrize("name", sorted(set(SURVEY) - {"ModelBased"}))
@pytest.mark.parametrize("settings", CLASSES.values(), ids=CLASSES)
def test_a_closed_form_never_takes_an_unlogged_action_when_all_rewards_are_negative(name, settings):
    mdp = random_mdp(seed=0)
    mdp = dataclasses.replace(mdp, rewards=mdp.rewards - 3)
    policy = getattr(offrl, name)(log_mdp(mdp, np.tile([0.5, 0.5, 0], (6, 1)), 300), **settings).fit()
    assert policy.probs(np.arange(5))[:, 2].max() < 1e-6


@every_learner
@both_actions
def test_units_do_not_matter(name, discrete):
    plain = learner(name, detour(discrete)).fit(30)
    scaled = learner(name, detour(discrete, observation_scale=1000, reward_scale=1000)).fit(30)
    observations = detour(discrete).observations[:100]
    np.testing.assert_allclose(scaled.act(1000 * observations), plain.act(observations), atol=1e-3)


@every_learner
@both_actions
def test_it_repeats_resumes_and_reloads(name, discrete, tmp_path):
    data, before = detour(discrete), torch.get_rng_state()
    whole = learner(name, data)
    policy = whole.fit(40)
    assert not same_weights(learner(name, data, seed=1).fit(40).net, policy.net)

    interrupt = Hooks(updated=lambda done: done == 19 and signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt, match="step 19 of 40"):
        type(whole)(data, **whole.settings.model_dump()).fit(40, out=tmp_path, hooks=interrupt)
    resumed = learner(name, data)
    resumed.fit(40, out=tmp_path, resume=True)
    assert same_weights(resumed, whole)
    np.testing.assert_array_equal(offrl.load_policy(tmp_path).act(data.observations), policy.act(data.observations))
    assert torch.equal(torch.get_rng_state(), before)


@every_learner
def test_actions_logged_at_the_bounds_and_wild_observations_give_valid_actions(name):
    rng, space = np.random.default_rng(0), Box(np.float32([-0.4, 10]), np.float32([0.4, 30]))
    actions = np.where(rng.random((200, 2)) < 0.5, [-0.4, 10], [0.4, 30])
    data = one_step(actions, actions[:, 0], rng.normal(size=(200, 2)), action_space=space)
    policy = learner(name, data).fit(40)
    assert all(space.contains(policy.act(np.array([size, -size]))) for size in (0, 1e6, 1e38))


@every_learner
@pytest.mark.parametrize("steps", [1, 7])
def test_one_transition_and_a_tiny_budget_are_enough_to_run(name, steps):
    policy = learner(name, one_step(np.array([0.25]), np.array([0.0]), np.ones((1, 2)))).fit(steps)
    assert policy.act(np.ones(2)) == [0.25]


def test_a_method_has_at_most_two_of_our_classes_above_it_and_never_asks_for_its_function_class():
    for name in registry.classes().values():
        method = registry.trainer(name)
        assert sum(parent.__module__.startswith("offrl_torch") for parent in method.__mro__[1:]) <= 2, name
        source = Path(inspect.getfile(method)).read_text("utf-8")
        assert not re.search(
            r"\.(kind|tabular|features|closed_form)\b(?!\(| import)|isinstance\(function_class", source
        ), name
