import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from tasks import same_weights

import offrl_torch as offrl
from offrl_torch.data.sharing import sharing
from offrl_torch.engine.run_folder import RunFolder

JOB = "dataset=gridworld net=mlp net.hidden=[16,16] episodes=0 device=cpu"
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def trained(algo, steps, seed=0):
    return algo(offrl.load_dataset("gridworld"), net="mlp", hidden=(16, 16), device="cpu", seed=seed).fit(steps)


def started(line, folder):
    """Starts a sweep, and gives it and the process of its job in `folder`, once that has saved a checkpoint."""
    sweep = subprocess.Popen([sys.executable, Path(__file__).parents[2] / "scripts/train.py", *line.split()])
    while sweep.poll() is None and not RunFolder(folder).checkpoints():
        time.sleep(0.01)
    (events,) = Path(folder).glob("events.*")
    return sweep, int(events.suffix[1:])  # the file is named for the process that writes it


def test_a_sweep_in_one_process_gives_each_runs_weights_and_a_rerun_only_adds(command):
    status, shown, errors = command(f"train -m algo=fqe,pspi seed=range(2) steps=40 {JOB} out=s hydra/launcher=basic")
    assert (status, "2 of 4 jobs failed" in errors, "fqe-seed=1 failed: policy is missing" in shown) == (1, True, True)
    assert same_weights(offrl.load_policy("s/pspi-seed=1").net, trained(offrl.PSPI, 40, seed=1).net)
    before = Path("s/pspi-seed=0/result.json").stat().st_mtime_ns
    assert command(f"train -m algo=pspi seed=0,2 steps=40 {JOB} out=s hydra/launcher=basic")[0] == 0
    assert Path("s/pspi-seed=0/result.json").stat().st_mtime_ns == before
    assert list(json.loads(Path("s/result.json").read_text())["runs"])[:3] == [f"pspi-seed={seed}" for seed in range(3)]
    assert (
        "pspi-seed=0 was started with another steps (40)"
        in command(f"train -m algo=pspi seed=0,2 steps=41 {JOB} out=s")[2]
    )


@linux
def test_a_killed_worker_loses_no_other_job_and_a_rerun_resumes_it(command):
    line = f"-m algo=bc,fqi steps=600 {JOB} out=s hydra/launcher=joblib"
    sweep, job = started(line, "s/fqi-seed=0")
    os.kill(job, signal.SIGKILL)
    assert sweep.wait() == 1
    assert "SIGKILL" in json.loads(Path("s/result.json").read_text())["failed"]["fqi-seed=0"]
    assert command(f"train {line} hydra/launcher=basic")[0] == 0
    for algo in (offrl.BC, offrl.FQI):
        assert same_weights(offrl.load_policy(f"s/{algo.__name__.lower()}-seed=0").net, trained(algo, 600).net)


@linux
def test_a_job_that_the_cluster_launcher_pre_empts_is_queued_again_and_resumes(command):
    sweep, job = started(f"-m algo=fqi steps=600 {JOB} out=s hydra/launcher=submitit_local", "s/fqi-seed=0")
    os.kill(int(Path(f"/proc/{job}/stat").read_text().split()[3]), signal.SIGUSR2)  # Slurm's warning, to the launcher
    assert sweep.wait() == 0
    assert "interrupted: stopped at step" in Path("s/logs/fqi-seed=0.log").read_text("utf-8")
    assert same_weights(offrl.load_policy("s/fqi-seed=0").net, trained(offrl.FQI, 600).net)


@linux
def test_workers_map_one_copy_of_the_data(tmp_path):
    def mapped_file(address):
        for line in Path("/proc/self/maps").read_text().splitlines():
            start, end = (int(part, 16) for part in line.split()[0].split("-"))
            if start <= address < end:
                return line.split()[-1]

    files, states = [], np.random.default_rng(0).normal(size=(40_000, 10))
    for seed in range(2):
        with sharing(tmp_path):
            data = offrl.Dataset.from_arrays(states, states[:, 0], states[:, 1], states, np.ones(len(states)))
            (trainer := offrl.BC(data, seed=seed, device="cpu")).fit(1)
        addresses = (
            data.observations.ctypes.data,
            trainer.problem.data.observations.ctypes.data,
            trainer.problem.packed.matrix.data_ptr(),
        )
        files.append([Path(mapped_file(address)) for address in addresses])
    assert files[0] == files[1]
    assert {file.parent for file in files[0]} == {tmp_path}


def test_a_sweep_does_not_report_an_estimate_of_a_policy_that_has_changed(command):
    line = "train -m algo=fqe policy=p dataset=gridworld out=s hydra/launcher=basic"
    for learner, status in ((offrl.BC, 0), (offrl.FQI, 1)):
        learner(offrl.load_dataset("gridworld")).fit().save("p")
        found, _, errors = command(line)
        assert (found, "another policy" in errors) == (status, bool(status))


def test_tune_gives_what_python_does_and_its_folder_is_a_checkpoint(command):
    status, shown, _ = command("tune dataset=gridworld gamma=0.9 horizon=9 'candidates=[bc,{algo:pevi,beta:1}]' out=t")
    tuning = offrl.tune(offrl.load_dataset("gridworld"), ["bc", {"algo": "pevi", "beta": 1}], gamma=0.9, horizon=9)
    assert (status, f"candidate, {tuning.best}," in " ".join(shown.split())) == (0, True)
    assert command("evaluate checkpoint=t episodes=0")[0] == 0
    found = json.loads(Path("t/evaluation-1/result.json").read_text())["estimate"]
    assert (found["lower"], found["level"]) == pytest.approx((tuning.estimate.lower, 0.975))
    assert "A tuning goes on" in command("train out=t resume=true")[2]
