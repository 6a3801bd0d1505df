"""Nested observations, joint actions, masks and images."""

import itertools
import os
import warnings
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from minari.data_collector import EpisodeBuffer
from tasks import LEARNERS, SMALL, detour, same_weights

import offrl_torch as offrl
from offrl_torch.data import cache, minari_io, packed


class Riddle(gym.Env):
    """One step. The right answer has a part for each part of the observation."""

    observation_space = Dict([("z", Box(-1, 1, (1,))), ("a", Tuple([Discrete(2, start=5), MultiDiscrete([2, 3])]))])
    action_space = MultiDiscrete([2, 2], start=[1, 0])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        sign, first, second = self.np_random.integers(2, size=3)
        self.answer = [1 + sign, first ^ second]
        self.seen = {"z": np.float32([sign - 0.5]), "a": (5 + first, np.array([second, 2]))}
        return self.seen, {}

    def step(self, action):
        return self.seen, float(list(action) == self.answer), True, False, {}


@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
def test_nested_observations_and_joint_actions_in_every_storage_format(data_format):
    env, episodes = Riddle(), []
    for seed, action in enumerate([*itertools.product([1, 2], [0, 1])] * 40):
        seen = env.reset(seed=seed // 4)[0]
        twice = {"z": np.stack([seen["z"]] * 2), "a": tuple(np.stack([part] * 2) for part in seen["a"])}
        episodes.append(
            EpisodeBuffer(
                observations=twice,
                actions=np.array([action]),
                rewards=[env.step(action)[1]],
                terminations=[True],
                truncations=[False],
            )
        )
    with warnings.catch_warnings(action="ignore"):
        spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
        minari.create_dataset_from_buffers(f"riddle/{data_format}-v0", episodes, data_format=data_format, **spaces)
    data = offrl.load_dataset(f"riddle/{data_format}-v0")
    policy = offrl.FQI(data, lr=1e-2, **SMALL).fit(200)
    assert policy.act(env.reset(seed=0)[0]).tolist() == env.answer
    assert offrl.rollout(policy, env).mean == 1

    def by_hand(batch):
        return np.eye(4)[2 * (batch["z"][:, 0] > 0) + ((batch["a"][0] - 5) ^ batch["a"][1][:, 0])]

    assert offrl.evaluate(by_hand, data, "wis").value == pytest.approx(1) == offrl.rollout(by_hand, env).mean


def masked():
    """Action 2 pays most, but is allowed only half of the time. Action 1 leads to a second step that forbids it."""
    rng = np.random.default_rng(0)
    masks = np.column_stack([np.ones((2000, 2)), rng.integers(2, size=2000)]).astype(np.int8)
    actions = rng.integers(2 + masks[:, 2])
    observations = {"x": np.zeros(2000), "action_mask": masks}
    following = observations | {"action_mask": np.tile([1, 1, 0], (2000, 1))}
    space = Dict(x=Box(-1, 1, ()), action_mask=MultiBinary(3))
    return offrl.Dataset.from_arrays(
        observations,
        actions,
        np.array([1, 0, 9])[actions],
        following,
        actions != 1,
        actions == 1,
        observation_space=space,
    )


@pytest.mark.parametrize("name", LEARNERS)
def test_no_learner_takes_a_forbidden_action(name):
    policy = getattr(offrl, name)(masked(), **SMALL).fit(30)
    for allowed in np.eye(3, dtype=int):
        assert policy.probs({"x": 0, "action_mask": allowed}).tolist() == allowed.tolist()


@pytest.mark.parametrize("name", ["FQI", "BRM", "PSPI"])
def test_backups_respect_the_mask(name):
    trainer = getattr(offrl, name)(masked(), gamma=0.5, **SMALL)
    policy = trainer.fit(600)
    assert policy.act({"x": [0, 0], "action_mask": [[1, 1, 1], [1, 1, 0]]}).tolist() == [2, 0]
    assert trainer.q({"x": 0, "action_mask": [1, 1, 0]}, 1) == pytest.approx(0.5, abs=0.15)


def test_masks_are_checked():
    with pytest.raises(ValueError, match="mask does not allow"):
        offrl.evaluate(lambda batch: np.full((len(batch["x"]), 3), 1 / 3), masked(), "wis")
    frame = pd.DataFrame(
        {"x": [0.0, 1], "action": ["go", "stay"], "reward": 1, "allowed_stay": [0, 1], "allowed_go": 1}
    )
    assert (
        offrl.BC(offrl.load_dataset(frame, ends="terminated"))
        .fit(1)
        .act({"x": 1, "allowed_stay": "no", "allowed_go": "yes"})
        == "go"
    )
    with pytest.raises(ValueError, match="column action, row 2: the action is one that its mask"):
        offrl.load_dataset(frame.assign(allowed_stay=0), ends="terminated")


@pytest.mark.parametrize("shape", [(2, 64, 64), (32, 32), (12, 16, 3)])
def test_images_stay_bytes_and_convert_exactly(shape):
    frames = np.random.default_rng(0).integers(256 if len(shape) == 3 else 4, size=(7, *shape), dtype=np.uint8)
    data = offrl.Dataset.from_arrays(frames[:-1], np.arange(6.0), np.ones(6), frames[1:], np.arange(6) == 5)
    back = offrl.load_dataset(offrl.to_minari(data, f"images/side-{shape[1]}-v0"))
    assert back.observations.dtype == np.uint8
    np.testing.assert_array_equal(back.next_observations, frames[1:])
    trainer = offrl.TD3BC(back, hidden=(8,), batch_size=4, device="cpu")
    assert trainer.fit(2).net.shape.image == shape
    batch = trainer.problem.packed.batch(trainer.problem.packed.rows)
    np.testing.assert_allclose(
        batch.next_observations, trainer.problem.codec.encode_observations(frames[1:]), atol=1e-5
    )
    assert trainer.problem.packed.pixels.nbytes == frames.nbytes


def test_a_cnn_finds_the_dot_and_its_policy_is_judged():
    rng = np.random.default_rng(0)
    frames, sides, actions = rng.integers(20, size=(1000, 12, 12), dtype=np.uint8), *rng.integers(2, size=(2, 1000))
    frames[np.arange(1000), rng.integers(12, size=1000), 6 * sides + rng.integers(6, size=1000)] = 255
    data = offrl.Dataset.from_arrays(
        frames, actions, actions == sides, frames, np.ones(1000), propensities=np.full(1000, 0.5)
    )
    policy = offrl.FQI(data, lr=3e-3, hidden=(32,), batch_size=64).fit(400)
    assert np.mean(policy.act(frames) == sides) > 0.95
    found = offrl.evaluate(policy, data, steps=50, hidden=(16,), batch_size=32)
    assert found.lower <= np.mean(policy.act(frames) == sides) <= found.upper + 1e-9 < found.lower + 0.2


def test_the_cache_is_used_until_the_source_changes(monkeypatch):
    monkeypatch.setattr(cache, "FROM_ROWS", 1)
    reads, joined = [], minari_io.joined
    monkeypatch.setattr(minari_io, "joined", lambda source: reads.append(1) or joined(source))
    folder = offrl.to_minari(data := detour(True, episodes=5), "cached/detour-v0")
    assert {offrl.load_dataset(folder).fingerprint for _ in range(2)} == {data.fingerprint}
    assert len(reads) == 1
    for copy in Path(os.environ["XDG_CACHE_HOME"]).glob("offrl_torch/*"):
        copy.write_bytes(copy.read_bytes().replace(np.float64(-2).tobytes(), np.float64(-5).tobytes()))
    assert offrl.load_dataset(folder).fingerprint == data.fingerprint  # a damaged copy is read anew
    file = folder / "data/main_data.hdf5"
    before = file.stat()
    file.write_bytes(file.read_bytes().replace(np.float64(-2).tobytes(), np.float64(-7).tobytes()))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert offrl.load_dataset(folder).rewards.min() == -7


@pytest.mark.parametrize(
    "device",
    ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU"))],
)
def test_streaming_from_the_host_gives_the_same_run(monkeypatch, device):
    monkeypatch.setattr("offrl_torch.engine.acceleration._captured", lambda step, device: step)
    held, streamed = (offrl.PSPI(detour(True), **{**SMALL, "device": device}) for _ in range(2))
    held.fit(20)
    monkeypatch.setattr(packed, "room", lambda device: 0)
    streamed.fit(20)
    assert (streamed.problem.packed.streamed, streamed.problem.packed.matrix.device.type) == (True, "cpu")
    assert same_weights(streamed, held)
