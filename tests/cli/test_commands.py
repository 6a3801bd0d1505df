import json
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from tasks import empirical, same_weights
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import offrl_torch as offrl
from offrl_torch.envs import gridworld

SCRIPTS = Path(__file__).parents[2] / "scripts"


def result(folder):
    return json.loads((Path(folder) / "result.json").read_text())


def test_the_main_job(tmp_path):
    shown = subprocess.run(
        [sys.executable, SCRIPTS / "train.py", "algo=pspi"], cwd=tmp_path, check=True, capture_output=True, text=True
    ).stdout
    (run,) = (tmp_path / "runs").iterdir()
    assert result(run)["logged"]["return"] <= 250
    assert result(run)["rollouts"]["return"] >= 475
    assert offrl.load_policy(run).net.shape.members == 1
    assert all(text in shown for text in ("logged return", "policy return", f"evaluate.py checkpoint=runs/{run.name}"))
    curves = {"loss/critic", "value/start", "bellman/error", "policy/action_distance", "rollout/return"}
    assert curves <= set(EventAccumulator(str(run)).Reload().Tags()["scalars"])
    assert offrl.rollout(offrl.BC(offrl.load_dataset("cartpole-mixed")).fit(2000), "CartPole-v1").mean < 400


def test_evaluate_uses_the_runs_dataset_and_gamma(command):
    odd = shlex.quote("a=b,(é) [x]")
    assert command(f"train dataset=gridworld gamma=0.9 algo.holdout=0 out={odd} episodes=0")[0] == 0
    status, shown, _ = command(f"evaluate checkpoint={odd} episodes=300")
    table, found = offrl.load_policy("a=b,(é) [x]").probs(np.arange(25)), result("a=b,(é) [x]/evaluation-1")
    mdp, _ = empirical(offrl.load_dataset("gridworld"), gridworld().terminal)
    assert status == 0
    assert f"{mdp.value(table, 0.9):.5g}" in shown
    assert found["estimate"]["value"] == pytest.approx(mdp.value(table, 0.9))
    played = found["rollouts"]
    assert abs(played["discounted_return"] - gridworld().value(table, 0.9)) < 3 * played["discounted_standard_error"]

    assert command(f"train algo=fqe policy={odd} out=critic")[0] == 0
    assert offrl.load_critic("critic").value == result("critic")["estimate"]["value"] == found["estimate"]["value"]


def test_from_a_table_to_a_ranking_and_an_export(command):
    rows = "".join(f"{visit};{visit % 3};{'<b>x</b>' if visit % 2 else '=1+1'};{visit % 2},5\n" for visit in range(400))
    Path("logs.csv").write_text("Visit;Ward;Action;Net Revenue\n" + rows)
    source = "dataset=file dataset.path=logs.csv dataset.ends=terminated 'dataset.columns.reward=net revenue'"
    source += " dataset.columns.episode=visit"
    assert all(label in command(f"describe {source}")[1] for label in ("<b>x</b>", "=1+1", "50.0%"))
    for algo in ("fqi", "bc"):
        assert command(f"train algo={algo} {source} out={algo}")[0] == 0
    status, shown, _ = command("rank checkpoints=[bc,fqi]")
    assert (status, result("runs/ranking-1")["ranking"]["best"]) == (0, "fqi")
    assert "fqi, is better than the logging policy" in " ".join(shown.split())
    assert command("evaluate checkpoint=fqi method=wis horizon=1")[0] == command("export checkpoint=fqi")[0] == 0
    assert (result("fqi/evaluation-1")["estimate"]["episodes"], result("fqi/evaluation-1")["estimate"]["value"]) == (
        80,
        pytest.approx(1.5),
    )
    assert command("train algo=bilevel policy=fqi out=interval")[0] == command("train out=interval resume=true")[0] == 0
    assert result("interval")["estimate"]["diagnostics"]["lower"] == pytest.approx(1.5)


def test_collect_then_train_on_it(command):
    assert command("train algo=bc dataset=gridworld out=run episodes=0")[0] == 0
    _, shown, _ = command("collect env=offrl/Gridworld-v0 policy=run id=mine/grid-v0 steps=300 noise=0.2")
    assert set(offrl.load_dataset("mine/grid-v0").propensities.round(6)) == {0.05, 0.85}
    assert command(shown.split("offrl ")[-1] + " out=next")[0] == 0
    assert result("next")["logged"]["dataset"] == "mine/grid-v0"


def test_ctrl_c_saves_and_a_new_process_resumes_bit_for_bit(tmp_path):
    train, out = [sys.executable, SCRIPTS / "train.py"], tmp_path / "run"
    settings = ["dataset=gridworld", "net=mlp", "net.hidden=[16,16]", "algo.eta=0.3", "steps=2000", "device=cpu"]
    process = subprocess.Popen([*train, *settings, f"out={out}", "episodes=1"], stderr=subprocess.PIPE, text=True)
    while process.poll() is None and not list(out.glob("checkpoints/step-*")):
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    errors = process.communicate()[1]
    assert process.returncode == 130
    assert "Traceback" not in errors
    assert (out / f"checkpoints/step-{int(re.search('at step (.+) of', errors)[1]):010d}.safetensors").exists()
    subprocess.run([*train, f"out={out}", "resume=true"], check=True)
    whole = offrl.PSPI(offrl.load_dataset("gridworld"), net="mlp", hidden=(16, 16), eta=0.3, device="cpu").fit(2000)
    assert same_weights(offrl.load_policy(out).net, whole.net)
    np.testing.assert_array_equal(offrl.load_policy(out).act(np.arange(25)), whole.act(np.arange(25)))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "unknown command"),
        ("train pspi", "name=value"),
        ("train algo=psip", "choose from atac, bc"),
        ("train stpes=5", "did you mean 'steps'"),
        ("train +algo.betta=5", "did you mean 'beta'"),
        ("train algo.lr=nan", "lr=nan is not valid"),
        ("train steps=[", "cannot read the settings"),
        ("train episodes=many", "episodes='many'"),
        ("train dataset=nothing", "unknown dataset"),
        ("train dataset=minari", "dataset.id is missing"),
        ("train dataset=minari dataset.id=nothing", "unknown dataset"),
        ("train dataset=file dataset.path=nothing", "does not exist"),
        ("train dataset=file dataset.path=run", "not a Minari dataset"),
        ("train algo=fqe", "policy is missing"),
        ("train out=run", "never overwritten"),
        ("train out=run resume=true gamma=0.5", "another gamma"),
        ("train out=run resume=true algo=iql", "another algo"),
        ("train out=mistyped resume=true", "no run to resume"),
        ("train resume=true", "out is missing"),
        ("train hydra/launcher=joblib", "add --multirun"),
        ("train -m seed=0,1 hydra/launcher=ray", "unknown launcher"),
        ("train -m seed=0,1 hydra.launcher.jobs=2", "cannot read the settings"),
        ("train -m seed=range(0)", "lists no value"),
        ("train -m seed=0,1 algo.betta=1", "did you mean 'beta'"),
        ("train -m dataset=minari dataset.id=a/b,a:b", "list each value once"),
        ("train -m seed=0,1 stpes=5", "did you mean 'steps'"),
        ("train -m seed=0,1 dataset=gridworld out=run", "never overwritten"),
        ("tune dataset=gridworld candidates=[psip]", "unknown learner"),
        ("evaluate", "checkpoint is missing"),
        ("evaluate checkpoint=nothing", "does not exist"),
        ("evaluate checkpoint=run/config.yaml", "not written by offrl_torch"),
        ("evaluate checkpoint=run dataset=cartpole-mixed", "observation space, Discrete(25), differs"),
        ("evaluate checkpoint=run out=run", "never overwritten"),
        ("evaluate checkpoint=run method=magic", "unknown method"),
        ("collect env=Nothing-v0 id=mine/nothing-v0", "not registered"),
        ("collect env=CartPole-v1 id=unversioned", "not a Minari id"),
        pytest.param(
            "train dataset=gridworld device=cuda",
            "finds no cuda GPU",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU"),
        ),
    ],
)
def test_a_mistake_ends_in_one_line(command, line, message):
    if "=run" in line:
        command("train algo=bc dataset=gridworld out=run episodes=0")
    status, _, errors = command(line)
    assert (status, errors.count("\n")) == (1, 1)
    assert message in errors
    assert not Path("runs").exists()


def test_help_lists_a_methods_settings(command):
    status, shown, _ = command("train algo=iql --help")
    assert status == 0
    assert "algo.expectile=0.7" in shown


def test_constants_exports_and_comparisons_can_be_typed(command):
    rows = [f"{ward},{action},{1 * (action == 'low dose')}" for ward in "ab" for action in ("low dose", "wait")]
    Path("logs.csv").write_text("\n".join(["ward,action,reward", *rows * 100, *["c,wait,0"] * 100]))
    logs = "dataset=file dataset.path=logs.csv dataset.ends=terminated"
    status, shown, _ = command(f"evaluate 'checkpoint=always:low dose' {logs} out=open")
    found = result("open")["estimate"]
    assert (status, found["lower"], found["action_shares"]) == (0, None, {"low dose": 1, "wait": 0})
    assert "open to open" in shown and "'low dose' (100.0%)" in shown
    assert (
        command(f"evaluate 'checkpoint=always:low dose' against=always:wait reward_range=[0,1] {logs} out=paired")[0]
        == 0
    )
    found = result("paired")["estimate"]
    assert (found["verdict"], found["against"]["value"], found["upper"]) == ("better", pytest.approx(0, abs=1e-6), 1)
    assert command(f"train algo=fqi gamma=0.5 {logs} out=run")[0] == command("export checkpoint=run")[0] == 0
    assert command("rank checkpoints=[run/policy.onnx,always:wait] out=ranked")[0] == 0
    best = result("ranked")["ranking"]["candidates"][0]
    assert (best["name"], best["gamma"], best["episodes"]) == ("run/policy.onnx", 0.5, 100)
