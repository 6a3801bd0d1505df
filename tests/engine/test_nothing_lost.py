"""A machine that fails at any moment costs a run only time."""

import multiprocessing
import os
import signal
import sys
import time

import numpy as np
import pytest
from tasks import SMALL, detour, same_weights
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import offrl_torch as offrl
from offrl_torch.engine.run import Hooks
from offrl_torch.engine.run_folder import RunFolder

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
forks = pytest.mark.skipif(sys.platform != "linux", reason="forks, which spares each process its imports")


def pspi(discrete=False):
    return offrl.PSPI(detour(discrete, episodes=100), rounds=5, steps=60, **SMALL)


def forked(work):
    (process := multiprocessing.get_context("fork").Process(target=work)).start()
    return process


def curves(folder):
    events = EventAccumulator(str(folder), {"scalars": 0}).Reload()
    return {name: [(each.step, each.value) for each in events.Scalars(name)] for name in events.Tags()["scalars"]}


@forks
@pytest.mark.parametrize("discrete", [True, False])
def test_kill_9_at_random_moments_changes_no_weight_and_no_curve(tmp_path, discrete):
    hooks, whole, began = Hooks(monitor=lambda policy: {"watched": 1.0}), pspi(discrete), time.monotonic()
    whole.fit(out=tmp_path / "whole", hooks=hooks)
    longest, rng, kills = (time.monotonic() - began) / 3, np.random.default_rng(0), 0
    while True:
        process = forked(lambda: pspi(discrete).fit(out=tmp_path / "run", resume=True, hooks=hooks))
        process.join(rng.uniform(0, longest * (1 + kills / 4)) * min(kills, 1))
        process.kill()
        process.join()
        if process.exitcode != -signal.SIGKILL:
            break
        kills += 1
    assert (process.exitcode, kills > 0) == (0, True)
    assert same_weights(offrl.load_policy(tmp_path / "run").net, whole.output().net)
    assert curves(tmp_path / "run") == curves(tmp_path / "whole")
    assert not list(tmp_path.rglob("*.partial"))


@forks
@pytest.mark.parametrize("room", [10, 20_000], ids=["no room for curves", "no room for a checkpoint"])
def test_a_disk_that_fills_is_named_and_the_run_goes_on_once_there_is_room(tmp_path, room):
    def fill(done):
        import resource

        if done == 31:  # the kernel then refuses longer files, as it does any on a full disk
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    def work():
        with pytest.raises(OSError, match=f"cannot write .*{tmp_path.name}.*: File too large"):
            pspi().fit(out=tmp_path, hooks=Hooks(updated=fill))

    (process := forked(work)).join(60)
    process.kill()
    assert process.exitcode == 0
    assert [int(path.stem[5:]) for path in RunFolder(tmp_path).checkpoints()] == [18, 24, 30]
    assert same_weights(pspi().fit(out=tmp_path, resume=True).net, pspi().fit().net)
    assert [step for step, _ in curves(tmp_path)["value/start"]] == list(range(2, 61, 2))


@pytest.mark.parametrize("place", [3, 200, -5])
def test_a_changed_byte_in_the_newest_checkpoint_is_named_and_the_one_before_is_used(tmp_path, place):
    def stop(done):
        if done == 40:
            raise RuntimeError("power cut")

    def damage(path):
        content = bytearray(path.read_bytes())
        content[place] ^= 1
        path.write_bytes(content)

    with pytest.raises(RuntimeError, match="power cut"):
        pspi().fit(out=tmp_path, hooks=Hooks(updated=stop))
    damage(newest := RunFolder(tmp_path).checkpoints()[-1])
    with pytest.warns(UserWarning, match="This is the policy of step 30"):
        offrl.load_policy(tmp_path)
    with pytest.warns(UserWarning, match=f"{newest.name} is damaged.* from step 30"):
        assert same_weights(pspi().fit(out=tmp_path, resume=True).net, pspi().fit().net)
    assert newest.with_suffix(".damaged").exists()
    for path in RunFolder(tmp_path).checkpoints():
        damage(path)
    with pytest.raises(ValueError, match="no older checkpoint that is whole"):
        pspi().fit(out=tmp_path, resume=True)


@forks
def test_of_runs_that_race_for_one_folder_one_gets_it_whole(tmp_path):
    def work(seed):
        try:
            offrl.BC(detour(True, episodes=100), seed=seed, **SMALL).fit(20, out=tmp_path)
        except ValueError:
            os._exit(3)

    processes = [forked(lambda seed=seed: work(seed)) for seed in range(3)]
    codes = [process.join() or process.exitcode for process in processes]
    assert sorted(codes) == [0, 3, 3]
    alone = offrl.BC(detour(True, episodes=100), seed=codes.index(0), **SMALL).fit(20)
    assert same_weights(offrl.load_policy(tmp_path).net, alone.net)
    assert len(list(tmp_path.glob("events.*"))) == 1


def test_a_checkpoint_of_a_newer_format_is_refused_and_left_alone(tmp_path, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr("offrl_torch.storage.FORMAT_VERSION", 99)
        pspi().fit(10, out=tmp_path)
    with pytest.raises(ValueError, match=r"format version 99.*upgrade offrl_torch"):
        pspi().fit(out=tmp_path, resume=True)
    assert len(RunFolder(tmp_path).checkpoints()) == 3
