import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from tasks import LEARNERS, SMALL, detour, logs, one_step

import offrl_torch as offrl


def session(policy, folder):
    return onnxruntime.InferenceSession(offrl.export(policy, folder / "policy.onnx"))


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize("discrete", [True, False], ids=["discrete", "continuous"])
def test_onnxruntime_gives_the_policys_actions(name, discrete, tmp_path):
    policy = getattr(offrl, name)(detour(discrete, episodes=50), **SMALL).fit(12)
    observations = np.random.default_rng(0).normal(100, [[1], [1e6]] * 20, (40, 3)).astype(np.float32)
    exported = session(policy, tmp_path)
    for rows in observations, observations[:1]:
        np.testing.assert_allclose(exported.run(["action"], {"observations": rows})[0], policy.act(rows), atol=1e-4)


def test_a_torch_export_program_of_a_cnn(tmp_path):
    frames = np.random.default_rng(0).integers(256, size=(9, 10, 10, 3), dtype=np.uint8)
    policy = offrl.BC(one_step(np.arange(9.0), np.ones(9), frames), **SMALL).fit(5)
    program = torch.export.load(offrl.export(policy, tmp_path / "policy.pt2")).module()
    np.testing.assert_allclose(program(torch.tensor(frames))[0], policy.act(frames), atol=1e-5)
    np.testing.assert_allclose(
        session(policy, tmp_path).run(None, {"observations": frames})[0], policy.act(frames), atol=1e-4
    )
    with pytest.raises(ValueError, match="never overwritten"):
        offrl.export(policy, tmp_path / "policy.pt2")


def test_records_go_in_as_codes_with_gaps(tmp_path):
    frame = pd.DataFrame({"ward": ["b", "a", "a"], "level": [1, np.nan, 5], "action": ["x", "y", "z"], "reward": 1})
    policy = offrl.BC(offrl.load_dataset(frame, ends="terminated"), lr=1e-2, **SMALL).fit(50)
    exported = session(policy, tmp_path)
    about = json.loads(exported.get_modelmeta().custom_metadata_map["offrl"])
    codes = np.float32(
        [
            [about["columns"][0]["labels"].index(ward), level]
            for ward, level in zip(frame["ward"], frame["level"], strict=True)
        ]
    )
    assert [about["actions"][at] for at in exported.run(["action"], {"observations": codes})[0]] == ["x", "y", "z"]


def test_a_stochastic_table_takes_noise_and_a_horizon_takes_the_step(tmp_path):
    data, states = logs(0)[0], np.zeros(1000, int)
    policy = offrl.PSPI(data, output="last", rounds=1).fit()
    actions = session(policy, tmp_path).run(
        ["action"], {"observations": states, "noise": np.linspace(0, 0.999, 1000, dtype="f")}
    )[0]
    np.testing.assert_allclose(np.bincount(actions) / 1000, policy.probs(0), atol=0.002)
    policy, states = offrl.FQI(data, horizon=3).fit(), np.arange(5)
    exported = session(policy, tmp_path / "timed")
    found = [
        exported.run(["action"], {"observations": states, "step": np.full(5, step)})[0].tolist() for step in range(4)
    ]
    assert found == [policy.act(states).tolist() for _ in range(4)]
    assert found[0] != found[-1]


def test_a_table_supports_the_pairs_that_were_logged_often_enough():
    policy = offrl.FQI(one_step(np.repeat([0, 1, 0], [9, 2, 2]), np.ones(13), np.repeat([0, 0, 1], [9, 2, 2]))).fit()
    assert policy.supported([0, 1]).tolist() == [True, False]
    assert policy.supported(0, 1) is False
