import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from tasks import log_mdp, one_step, random_policy

import offrl_torch as offrl
from offrl_torch.data.codec import Codec
from offrl_torch.data.packed import Packed
from offrl_torch.data.units import Units, value_range
from offrl_torch.envs import random_mdp


def columns(**changes):
    clean = {
        "observations": np.arange(9.0),
        "actions": np.arange(9) % 2,
        "rewards": np.arange(9.0),
        "next_observations": np.arange(9.0) + 1,
        "terminations": np.arange(9) == 4,
    }
    return clean | changes


def test_a_last_row_without_a_flag_is_truncated():
    data = offrl.Dataset.from_arrays(**columns())
    assert (len(data), data.episode_lengths.tolist(), data.episode_returns.tolist()) == (9, [5, 4], [10, 26])
    assert (np.flatnonzero(data.terminations).tolist(), np.flatnonzero(data.truncations).tolist()) == ([4], [8])


def test_one_row_episodes_are_kept():
    assert one_step(np.array([0, 1]), np.ones(2)).num_episodes == 2


def test_columns_may_have_a_second_axis_and_are_copied():
    given = {name: values[:, None] for name, values in columns().items()}
    data = offrl.Dataset.from_arrays(**given)
    given["rewards"][0] = given["observations"][0] = 99
    assert data.fingerprint == offrl.Dataset.from_arrays(**columns()).fingerprint


def bad(value, row=3):
    return np.where(np.arange(9) == row, value, 0.5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": bad(np.nan)}, "rewards, row 3: nan is not a finite"),
        ({"rewards": bad(1e39)}, "rewards, row 3.*float32"),
        ({"observations": bad(np.inf)}, "observations, row 3"),
        ({"next_observations": np.array([1.0, 2, 7, 4, 5, 6, 7, 8, 9])}, "row 2 is not terminal.*pass truncations"),
        ({"rewards": np.ones(8)}, "has 9 rows, but rewards has 8"),
        ({"rewards": np.ones((9, 2))}, r"rewards must have shape \(N,\)"),
        ({"observations": [[1.0]] * 8 + [[1.0, 2.0]]}, "ragged"),
        ({"next_observations": np.ones((9, 2))}, "next_observations has rows of shape"),
        ({"rewards": ["a"] * 9}, "rewards must hold numbers"),
        ({"terminations": np.arange(9)}, "terminations, row 2"),
        ({"action_space": Discrete(2, start=1)}, "actions, row 0: 0 is not in"),
        ({"action_space": Discrete(2), "actions": bad(1)}, "actions, row 0: 0.5 is not in"),
        ({"action_space": Box(-1, 1), "actions": bad(1.01)}, "actions, row 3.*outside"),
        ({"observation_space": Dict({"a": Discrete(2)})}, "the observation lacks 'a'"),
        ({"propensities": np.log(bad(0.5))}, "log-probabilities"),
        ({"propensities": bad(0)}, "propensities, row 3"),
        ({"propensities": bad(1.5)}, "above 1"),
        (dict.fromkeys(columns(), ()), "empty"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        offrl.Dataset.from_arrays(**columns(**changes))


@pytest.mark.parametrize("seed", range(10))
def test_packing_keeps_every_transition(seed):
    rng = np.random.default_rng(seed)
    states = 1e9 + rng.normal(size=(41, 3))  # float32 could not tell these apart
    following = np.where(rng.random((40, 1)) < 0.2, states[:-1] + 1, states[1:])
    flags = rng.random((2, 40)) < 0.15
    data = offrl.Dataset.from_arrays(states[:-1], rng.normal(5, 1, (40, 2)), rng.normal(size=40), following, *flags)
    codec = Codec.fit(data)
    packed = Packed(data, codec, Units(0, 2), 0.9, torch.device("cpu"))
    batch = packed.batch(packed.rows)
    np.testing.assert_allclose(batch.observations.numpy() * codec.std, data.observations - codec.mean, atol=1e-5)
    np.testing.assert_allclose(batch.next_observations.numpy() * codec.std, following - codec.mean, atol=1e-5)
    np.testing.assert_allclose(codec.decode_actions(batch.actions.numpy()), data.actions, atol=1e-5)
    np.testing.assert_allclose(2 * batch.rewards, data.rewards, atol=1e-6)
    np.testing.assert_allclose(batch.discounts, 0.9 * ~flags[0], atol=1e-6)
    np.testing.assert_array_equal(packed.layout.states()[packed.rows + 1], following)
    actions, known = packed.next_actions(packed.rows)
    assert known.tolist() == [*(~flags.any(0) & (following == states[1:]).all(1))[:-1], False]
    assert torch.equal(actions[known], batch.actions.roll(-1, 0)[known])


def test_units_follow_the_returns_to_go():
    data = offrl.Dataset.from_arrays([0, 1, 2], [0, 0, 0], [1, 2, 6], [1, 2, 3], [0, 1, 1])
    units = Units.of_returns(data, 0.5)
    assert (units.centre, units.scale) == pytest.approx((9 / 2.5, np.std([2, 2, 6])))


@pytest.mark.parametrize("seed", range(5))
def test_the_value_range_holds_every_policy(seed):
    mdp = random_mdp(seed=seed)
    low, high = value_range(log_mdp(mdp, random_policy(mdp, 0), 300), 0.9)
    assert all(low < q.min() and q.max() < high for q in (mdp.q(random_policy(mdp, k), 0.9) for k in range(5)))


def test_the_value_range_remembers_that_episodes_end():
    assert value_range(offrl.Dataset.from_arrays([0, 0], [0, 0], [1, 1], [0, 0], [0, 1]), 0.9) == pytest.approx((1, 10))
