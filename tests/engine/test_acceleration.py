"""The fast paths compute the plain update."""

import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from tasks import SMALL, detour, same_weights, state

import offrl_torch as offrl
from offrl_torch.engine import acceleration, tracing
from offrl_torch.engine.run import Hooks, Run

ROUNDS = ["PSPI", "ATAC", "BiLevel", "MIS"]
ESTIMATORS = ["FQE", "BRMEstimator", "MQL", "MWL", "DICE", "ModelEstimator"]
NAMES = ["BC", "TD3BC", "ReBRAC", "IQL", "CQL", "FPI", "BRM", "PEVI", "ModelBased", "PRORL", *ROUNDS, *ESTIMATORS]
both_actions = pytest.mark.parametrize("discrete", [True, False], ids=["discrete", "continuous"])
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def make(name, discrete=False, **settings):
    data = detour(discrete, episodes=200)
    policy = [offrl.PSPI(data, output="last", **SMALL).fit(3)] if name in ESTIMATORS else []
    settings |= {"rounds": 2} if name in ROUNDS else {}
    return getattr(offrl, name)(data, *policy, **{**SMALL, "precision": "fp32", **settings})


def trained(name, discrete=False, **settings):
    trainer = make(name, discrete, **settings)
    trainer.fit(12)
    return trainer


def assert_same_training(fast, plain, tolerance=0.02):
    """Compares how far each network moved. Adam magnifies the rounding of gradients near 0, so norms are compared."""
    start = make(type(plain).__name__, plain.problem.discrete, **plain.settings.model_dump())
    with patch.object(Run, "_prepare", lambda *given: dict):
        start.fit(12)
    networks = defaultdict(list)
    for key, tensor in state(plain).items():
        if isinstance(tensor, torch.nn.Parameter):
            networks[key.partition(".")[0]].append(key)
    assert networks
    for name, keys in networks.items():
        ours, theirs, first = (torch.cat([state(each)[key].flatten() for key in keys]) for each in (fast, plain, start))
        assert (ours - theirs).norm() <= tolerance * (theirs - first).norm(), name


@pytest.fixture
def traced_only(monkeypatch):
    """Runs the graph that would be compiled, which takes a fraction of the time."""
    monkeypatch.setattr("torch._inductor.compile", lambda graph, *others: graph)


@pytest.mark.parametrize("name", NAMES)
@both_actions
def test_every_update_can_be_traced(traced_only, name, discrete):
    assert_same_training(trained(name, discrete, compile=True), trained(name, discrete, compile=False))


@pytest.mark.parametrize(("name", "discrete"), [("TD3BC", False), ("PSPI", True)])
def test_the_compiled_update_is_the_plain_one(name, discrete):
    assert_same_training(trained(name, discrete, compile=True), trained(name, discrete, compile=False))


def test_a_compiled_run_resumes_bit_for_bit(tmp_path):
    def stop(policy):
        if list(tmp_path.glob("checkpoints/*6.safetensors")):
            raise KeyboardInterrupt
        return {}

    with pytest.raises(KeyboardInterrupt):
        make("TD3BC", compile=True).fit(12, out=tmp_path, hooks=Hooks(monitor=stop))
    resumed = make("TD3BC", compile=True)
    resumed.fit(12, out=tmp_path, resume=True)
    assert same_weights(resumed, trained("TD3BC", compile=True))


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_onednn_products_give_the_same_update(monkeypatch):
    graphs, trace = [], tracing.trace
    monkeypatch.setattr(tracing, "prefers_onednn", lambda: True)
    monkeypatch.setattr(tracing, "trace", lambda *given: graphs.append(trace(*given)) or graphs[-1])
    settings = {"hidden": (128, 128), "actor_every": 1}
    assert_same_training(trained("TD3BC", compile=True, **settings), trained("TD3BC", compile=False, **settings))
    assert "onednn" in graphs[0][0].code


def test_bf16_is_close_to_fp32_and_stores_fp32(monkeypatch):
    monkeypatch.setattr("offrl_torch.nets.ensembles.cpu_has_bf16", lambda: True)  # real bf16 kernels, however slow
    fast, plain = trained("TD3BC", precision="bf16", compile=True), trained("TD3BC")
    assert_same_training(fast, plain, tolerance=0.1)
    assert not same_weights(fast, plain)
    assert {weight.dtype for weight in state(fast).values()} == {torch.float32}


@pytest.mark.parametrize(
    ("name", "width", "capable", "chosen"),
    [("TD3BC", 256, True, True), ("TD3BC", 256, False, False), ("TD3BC", 64, True, False), ("FQE", 256, True, False)],
)
def test_bf16_is_the_default_only_where_it_was_shown_to_match(monkeypatch, name, width, capable, chosen):
    monkeypatch.setattr("offrl_torch.function_classes.networks.cpu_has_bf16", lambda: capable)
    (trainer := make(name, hidden=(width, width), precision="auto")).fit(1)
    assert trainer.run.result.critic.net.bf16 == chosen


def test_only_long_runs_compile(monkeypatch):
    compiled = []
    monkeypatch.setattr(acceleration, "_compiled", lambda step, *_: compiled.append(step) or step)
    monkeypatch.setattr(Run, "compile_from", 20)
    make("IQL", hidden=(256, 256), batch_size=256).fit(19)
    assert not compiled
    make("IQL", hidden=(256, 256), batch_size=256).fit(20)
    assert len(compiled) == 1
    monkeypatch.setattr(Run, "compile_from", 40)
    make("PSPI", hidden=(256, 256), batch_size=256, start="logged", rounds=2).fit(40)
    assert len(compiled) == 2  # the critic's 28 updates, and neither the 4 of cloning nor the actor's 8


def test_without_a_compiler_it_runs_the_plain_update(tmp_path):
    script = f"""
import pytest, offrl_torch as offrl
from tasks import *
from offrl_torch.engine.run import Run
Run.compile_from = 1
with pytest.warns(UserWarning, match="without compiling"):
    offrl.IQL(detour(False), **SMALL).fit(5).save({str(tmp_path / "policy")!r})
with pytest.raises(ValueError, match="compile=false"):
    offrl.IQL(detour(False), compile=True, **SMALL).fit(5)
"""
    changes = {"CXX": str(tmp_path / "absent"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    subprocess.run([sys.executable, "-c", script], env=os.environ | changes, cwd=Path(__file__).parents[1], check=True)
    assert same_weights(offrl.load_policy(tmp_path / "policy").net, offrl.IQL(detour(False), **SMALL).fit(5).net)


@needs_cuda
@pytest.mark.parametrize("name", NAMES)
@both_actions
@pytest.mark.parametrize("compile", [False, True])
def test_a_cuda_graph_replays_the_plain_update(monkeypatch, name, discrete, compile):
    captured = trained(name, discrete, device="cuda", compile=compile)
    monkeypatch.setattr(acceleration, "_captured", lambda step, device: step)
    assert_same_training(captured, trained(name, discrete, device="cuda", compile=False))


@needs_cuda
def test_a_cuda_run_opens_and_resumes_on_the_cpu(tmp_path):
    trainer = make("PSPI", device="cuda")
    actions = trainer.fit(20, out=tmp_path).act(trainer.data.observations)
    resumed = make("PSPI").fit(20, out=tmp_path, resume=True)
    np.testing.assert_array_equal(resumed.act(trainer.data.observations), actions)
