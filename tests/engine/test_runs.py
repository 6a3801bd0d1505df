import os
import signal
import threading

import numpy as np
import pytest
import safetensors.torch
import torch
from tasks import SMALL, detour, same_weights
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import offrl_torch as offrl
from offrl_torch import storage
from offrl_torch.engine.run import Hooks
from offrl_torch.engine.run_folder import RunFolder

DATA = detour(discrete=True, episodes=100)


def pspi(data=DATA, **settings):
    return offrl.PSPI(data, rounds=9, compile=False, **SMALL, **settings)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_after_a_crash_resuming_gives_the_same_weights_and_each_curve_point_once(tmp_path):
    whole, crashing = pspi(), pspi()
    whole.fit(100)

    def crash(done):
        if done == 47:
            raise RuntimeError("power cut")

    with pytest.raises(RuntimeError, match="power cut"):  # a monitor's random numbers do not change the run
        crashing.fit(100, out=tmp_path, hooks=Hooks(updated=crash, monitor=lambda _: {"noise": float(torch.rand(1))}))
    assert offrl.load_policy(tmp_path).net.shape.members == 4  # the clone and three rounds, at step 40
    resumed = pspi()
    resumed.fit(100, out=tmp_path, resume=True)
    assert same_weights(resumed, whole)
    events = EventAccumulator(str(tmp_path)).Reload()
    for name in ("value/start", "bellman/error", "policy/action_distance", "loss/clone"):
        assert [event.step for event in events.Scalars(name)][:5] == [2, 4, 6, 8, 10]
    assert [event.step for event in events.Scalars("value/start")] == list(range(2, 101, 2))


def test_fqe_resumes_bit_for_bit_after_sigterm(tmp_path):
    policy = pspi().fit(20)
    whole = offrl.FQE(DATA, policy, **SMALL).fit(50)
    stop = Hooks(monitor=lambda critic: signal.raise_signal(signal.SIGTERM) or {})
    with pytest.raises(KeyboardInterrupt, match="step 5 of 50"):
        offrl.FQE(DATA, policy, **SMALL).fit(50, out=tmp_path, hooks=stop)
    with pytest.raises(ValueError, match="another policy"):
        offrl.FQE(DATA, pspi(start="uniform", output="last").fit(2), **SMALL).fit(50, out=tmp_path, resume=True)
    offrl.FQE(DATA, policy, **SMALL).fit(50, out=tmp_path, resume=True)
    assert same_weights(offrl.load_critic(tmp_path).net, whole.net)
    assert offrl.load_critic(tmp_path).value == whole.value
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_more_steps_add_one_set_of_rounds(tmp_path):
    pspi(distil=False).fit(20, out=tmp_path)
    assert pspi(distil=False).fit(300, out=tmp_path, resume=True).net.shape.members == 1 + 9 + 9


def test_the_callers_default_type_and_gradient_mode_do_not_matter():
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad():
            policy = pspi().fit(20)
        assert torch.get_default_dtype() == torch.float64
        actions = policy.act(DATA.observations)
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_array_equal(actions, pspi().fit(20).act(DATA.observations))


@pytest.mark.parametrize(
    ("trainer", "options", "message"),
    [
        (pspi(), {"steps": 20}, "never overwritten"),
        (pspi(gamma=0.9), {"steps": 20, "resume": True}, r"another gamma \(0.99, now 0.9\)"),
        (pspi(detour(True, episodes=99)), {"steps": 20, "resume": True}, "another dataset"),
        (offrl.BC(DATA), {"resume": True}, "another algo"),
        (pspi(), {"steps": 10, "resume": True}, "made 20 already"),
    ],
)
def test_a_run_is_not_disturbed_by_another(tmp_path, trainer, options, message):
    pspi().fit(20, out=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=message):
        trainer.fit(out=tmp_path, **options)
    assert contents(tmp_path) == before


def test_two_runs_cannot_share_a_folder(tmp_path):
    with RunFolder(tmp_path).claimed(resume=False), pytest.raises(ValueError, match="another run is writing"):
        pspi().fit(20, out=tmp_path, resume=True)


def test_a_run_works_outside_the_main_thread(tmp_path):
    thread = threading.Thread(target=lambda: pspi().fit(20, out=tmp_path))
    thread.start()
    thread.join()
    assert same_weights(offrl.load_policy(tmp_path).net, pspi().fit(20).net)


def test_divergence_stops_the_run_and_is_not_saved(tmp_path):
    with pytest.raises(ValueError, match="diverged"):
        offrl.TD3BC(DATA, lr=1e30, **SMALL).fit(20, out=tmp_path)
    assert all(offrl.load_policy(path).net.weight0.isfinite().all() for path in RunFolder(tmp_path).checkpoints())


def test_a_critic_that_stays_far_out_of_range_stops_the_run_and_the_last_good_checkpoint_stays(tmp_path):
    def drift(done):
        if done > 41:
            trainer.run.result.critic.net.bias2.data += 1e4

    trainer = offrl.FQI(DATA, **SMALL)
    with pytest.raises(ValueError, match=r"by step 46: the critic's values .* outside the possible range.* Try"):
        trainer.fit(100, out=tmp_path, hooks=Hooks(updated=drift))
    assert RunFolder(tmp_path).checkpoints()[-1].name == "step-0000000040.safetensors"


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    storage.write_atomically(tmp_path / "file", b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space left"):
        storage.write_atomically(tmp_path / "file", b"new")
    assert contents(tmp_path) == {tmp_path / "file": b"old"}


def test_a_changed_byte_is_noticed(tmp_path):
    policy, path = pspi().fit(20), tmp_path / "policy"
    policy.save(path)
    good = path.read_bytes()
    for place in [*range(0, 2000, 23), *range(2000, len(good), 2999)]:
        path.write_bytes(good[:place] + bytes([good[place] ^ 1]) + good[place + 1 :])
        with pytest.raises(ValueError, match=r"damaged|not written by|format version"):
            offrl.load_policy(path)


def test_a_newer_format_is_refused(tmp_path):
    safetensors.torch.save_file({}, tmp_path / "policy", {"offrl_format": "99"})
    with pytest.raises(ValueError, match="upgrade"):
        offrl.load_policy(tmp_path / "policy")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gama": 0.9}, "did you mean 'gamma'"),
        ({"lr": float("nan")}, "lr=nan"),
        ({"gamma": 1.5}, "gamma=1.5"),
        ({"steps": 0}, "steps=0"),
        ({"net": "tabular"}, "needs discrete observations"),
        ({"device": "gpu"}, "unknown device"),
        ({"device": "cuda:99"}, "not available"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        offrl.PSPI(DATA, **settings)


def test_numpy_numbers_and_whole_floats_are_settings_too():
    assert offrl.PSPI(DATA, seed=np.int64(3), steps=1e6, gamma=np.float32(0.5)).settings.steps == 1_000_000


class Drift(offrl.Learner):
    """A user's method, whose outer loop changes its state between updates."""

    def train(self, problem, networks, run):
        actor = networks.actor("actor")
        slow, optimiser = networks.target("slow", actor), networks.adam("optimiser", actor, lr=0.01)

        def update(batch):
            optimiser.minimise(-actor(batch.observations).log_prob(batch.actions).mean())

        run.result = offrl.NetworkPolicy(problem, slow)
        for _ in range(run.steps // 5):
            run.update(update, 5)
            offrl.soft_update(slow, actor, 0.5)


def test_work_between_updates_is_not_done_twice_on_resuming(tmp_path):
    interrupt = Hooks(updated=lambda done: done == 15 and signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        Drift(DATA, **SMALL).fit(30, out=tmp_path, hooks=interrupt)
    resumed = Drift(DATA, **SMALL).fit(30, out=tmp_path, resume=True)
    assert same_weights(resumed.net, Drift(DATA, **SMALL).fit(30).net)


def test_a_density_without_a_standard_deviation_is_named():
    with pytest.raises(ValueError, match="with_std=True"):
        Drift(detour(discrete=False, episodes=50), **SMALL).fit(5)
