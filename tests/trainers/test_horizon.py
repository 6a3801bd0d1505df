"""With a horizon, every learner answers for that many steps."""

import dataclasses

import numpy as np
import pytest
from gymnasium.spaces import Box
from tasks import CLASSES, GAMMA, LEARNERS, SMALL, STATES, SURVEY, WHOLE, log_mdp, logs, table_of

import offrl_torch as offrl
from offrl_torch.data import TimedDataset
from offrl_torch.envs import TabularMDP


def orchard():
    """In state 0, action 0 pays 1. Action 1 pays nothing, but leads for good to a state that pays 4 a step."""
    moves, rewards = np.zeros((2, 2, 2)), np.array([[1.0, 0], [4, 4]])
    moves[0, 0, 0] = moves[0, 1, 1] = moves[1, :, 1] = 1
    mdp = TabularMDP(moves, rewards[:, :, None].repeat(2, 2), np.zeros(2, bool), np.eye(2)[0], 0.1)
    return log_mdp(mdp, np.full((2, 2), 0.5), 600, limit=3)


def plan(policy, state=0):
    policy.reset(0)
    return [policy.probs(state).argmax() + 0 * policy.act(state) for _ in range(2)]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in SURVEY),
        *((name, {"features": lambda states: np.eye(2)[states]}) for name in SURVEY if name != "ModelBased"),
        *((name, {"net": "mlp", **SMALL, "steps": 1800 if name == "ModelBased" else 400}) for name in SURVEY),
        *((name, {**SMALL, "steps": 400, "lr": 3e-3, "target_rate": 0.1}) for name in ("IQL", "CQL")),
    ],
)
def test_it_invests_only_with_a_step_to_spare(name, settings, tmp_path):
    data = orchard()
    if name == "PRORL":  # it clones the states that its policy visits, so some episodes must reach the last step in 0
        settings = settings | {"alpha": 2}
    getattr(offrl, name)(data, gamma=1, horizon=2, **settings).fit().save(tmp_path / "policy")
    policy = offrl.load_policy(tmp_path / "policy")
    assert (policy.horizon, plan(policy)) == (2, [1, 0])


@pytest.mark.parametrize("name", LEARNERS)
def test_continuous_actions_resume_with_a_horizon(name, tmp_path):
    data = orchard()
    data = dataclasses.replace(data, actions=1.0 * data.actions[:, None], action_space=Box(0, 1), action_labels=None)
    first, again = (getattr(offrl, name)(data, horizon=2, **SMALL).fit(12, out=tmp_path, resume=True) for _ in range(2))
    assert (again.horizon, again.act(0)) == (2, first.act(0))
    with pytest.raises(ValueError, match="another horizon"):
        getattr(offrl, name)(data, horizon=3, **SMALL).fit(12, out=tmp_path, resume=True)


@pytest.mark.parametrize("settings", CLASSES.values(), ids=CLASSES)
def test_pspis_critic_is_the_value_of_three_steps_less_the_coverage_penalty(settings):
    data, mdp, mu = logs(0)
    settings = settings | {"pessimism": "absolute", "rounds": 1, "start": "uniform", "beta": 3, "horizon": 3}
    (trainer := offrl.PSPI(data, **WHOLE, **settings)).fit()
    moves, rewards = GAMMA * mdp.transitions[:5, :, :5], (mdp.transitions * mdp.rewards).sum(-1)[:5]
    visits = [np.tile(mdp.start[:5, None] / 3, 3)]
    for _ in range(2):
        visits.append(np.tile(np.einsum("sa,sat->t", visits[-1], moves)[:, None] / 3, 3))
    beta, q = 3 * trainer.problem.units.scale / np.sqrt(len(data)), np.zeros((5, 3))
    for each in reversed(visits):  # a step's share of the logs is μ/3
        q = rewards - beta * each / (mu[:5] / 3) / trainer.problem.effective_horizon + moves @ q.mean(1)
    np.testing.assert_allclose(table_of(trainer.q), q, atol=1e-5)


def test_without_pessimism_the_model_gives_backward_induction():
    data, mdp, _ = logs(0)
    trainer, q = offrl.ModelBased(data, horizon=3, level=1e-12, **WHOLE), np.zeros((6, 3))
    for _ in range(3):
        q = (mdp.transitions * mdp.rewards).sum(-1) + GAMMA * mdp.transitions @ q.max(1)
    assert (trainer.fit().probs(STATES) * q).sum(1) == pytest.approx(q.max(1), abs=1e-3)
    assert trainer.pessimistic_value == pytest.approx(mdp.start @ q.max(1), abs=1e-3)


@pytest.mark.parametrize("enough_rows", [1, 3000, 100_000])
def test_the_copies_of_short_episodes_cover_every_step(enough_rows):
    zeros = np.zeros(1000, int)
    data = offrl.Dataset.from_arrays(zeros, zeros, zeros, zeros, zeros, 1 + zeros)
    assert np.bincount(TimedDataset.of(data, 12, enough_rows).observations[:, -1].astype(int), minlength=12).min() > 60
