"""Files that released formats wrote still open, and give the answers that they gave then."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from stored_runs import CHOICES, DOSES, ENCODER, ESTIMATOR_RUNS, MEASURED, RUNS, STATES, TINY, logs, ruled

import offrl_torch as offrl
from offrl_torch.engine.run import Hooks

STORED = Path(__file__).parent / "stored"
ANSWERS = json.loads((STORED / "answers.json").read_text())
RUN_ANSWERS = {
    name: answers for path in STORED.glob("runs/*.json") for name, answers in json.loads(path.read_text()).items()
}


@pytest.mark.parametrize("name", ANSWERS)
def test_a_policy(name):
    policy = offrl.load_policy(STORED / f"{name}.safetensors")
    answer = policy.probs if policy.codec.discrete else policy.act
    np.testing.assert_allclose(answer(ANSWERS[name]["observations"]), ANSWERS[name]["answers"], atol=1e-5)


def test_a_critic():
    critic = offrl.load_critic(STORED / "v1-critic.safetensors")
    assert critic.value == pytest.approx(2.983565)
    assert critic.q([0.0], 0) == pytest.approx(2.983565)


def test_a_checkpoint_resumes(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    shutil.copy(STORED / "v1-checkpoint.safetensors", tmp_path / "checkpoints/step-0000000016.safetensors")
    data = offrl.Dataset.from_arrays([0.0, 1.0], [0, 1], [1.0, 2.0], [1.0, 2.0], [False, True])
    settings = {"rounds": 2, "eta": 1, "correction": 0.8, "lr": 1e-3, "hidden": (4, 4), "batch_size": 16}
    policy = offrl.PSPI(data, distil=False, device="cpu", **settings).fit(20, out=tmp_path, resume=True)
    np.testing.assert_allclose(policy.net.bias2[:, 0, 0], [-0.0044985, 0.0105891, 0.0131264], atol=1e-5)


def test_a_critic_with_weights_on_stored_layers():
    critic = offrl.load_critic(STORED / "v2-critic.safetensors")
    found = [critic.value, critic.q([0.0, 0], 1), critic.weights([0.0, 0], 1)]
    assert found == pytest.approx([0.0051477, -0.1445748, 0.0100889], abs=1e-4)


def test_a_format_1_run_does_not_resume_as_if_it_had_set_episodes_aside(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    shutil.copy(STORED / "v1-checkpoint.safetensors", tmp_path / "checkpoints/step-0000000016.safetensors")
    data = offrl.Dataset.from_arrays(*np.ones((5, 50)))
    with pytest.raises(ValueError, match="holdout=0"):
        offrl.PSPI(data).fit(20, out=tmp_path, resume=True)


@pytest.mark.parametrize("name", RUNS)
def test_an_unfinished_run_opens_and_goes_on_from_all_its_state(name, tmp_path):
    shutil.copytree(STORED / "runs" / name, tmp_path, dirs_exist_ok=True)
    trainer = RUNS[name](**{"start": "logged"} if name.startswith("v2") else {})
    policy, before = offrl.load_policy(tmp_path, np.asarray, ENCODER), []
    answer, observations = policy.probs if policy.codec.discrete else policy.act, trainer.data.observations[:4]
    np.testing.assert_allclose(answer(observations), RUN_ANSWERS[name], atol=1e-5)

    trainer.fit(out=tmp_path, resume=True, hooks=Hooks(started=lambda folder: before.append(trainer.output())))
    np.testing.assert_allclose(getattr(before[0], answer.__name__)(observations), RUN_ANSWERS[name], atol=1e-5)
    assert (tmp_path / "checkpoints/step-0000000012.safetensors").exists()


@pytest.mark.parametrize("name", ESTIMATOR_RUNS)
def test_an_estimators_unfinished_run_ends_where_it_would_have(name, tmp_path):
    shutil.copytree(STORED / "runs" / name, tmp_path, dirs_exist_ok=True)
    critic = ESTIMATOR_RUNS[name]().fit(out=tmp_path, resume=True)
    assert critic.diagnostics["network_value"] == pytest.approx(RUN_ANSWERS[name], abs=1e-4)


@pytest.mark.parametrize("name", ["v3-table", "v3-linear", "v5-table"])
def test_a_closed_forms_unfinished_run_ends_at_the_iterate_of_an_unbroken_one(name, tmp_path):
    shutil.copytree(STORED / "runs" / name, tmp_path, dirs_exist_ok=True)
    (resumed := RUNS[name]()).fit(out=tmp_path, resume=True)
    (whole := RUNS[name]()).fit()
    np.testing.assert_allclose(resumed.run.result.probs, whole.run.result.probs, atol=1e-4)


def test_a_run_from_before_the_best_start_says_what_to_pass(tmp_path):
    shutil.copytree(STORED / "runs/v2-pevi", tmp_path, dirs_exist_ok=True)
    with pytest.raises(ValueError, match=r"another start \(logged, now best\)"):
        RUNS["v2-pevi"]().fit(out=tmp_path, resume=True)


def test_a_run_of_the_replaced_model_based_learner_opens_and_says_how_to_go_on(tmp_path):
    shutil.copytree(STORED / "runs/v4-model", tmp_path / "old")
    data, policy = logs(MEASURED, DOSES), offrl.load_policy(tmp_path / "old")
    np.testing.assert_allclose(policy.act(data.observations[:4]), RUN_ANSWERS["v4-model"], atol=1e-5)
    with pytest.raises(ValueError, match="as the reference and objective=relative"):
        offrl.ModelBased(data, members=2, **TINY).fit(out=tmp_path / "old", resume=True)
    offrl.ModelBased(data, policy, objective="relative", **TINY).fit(out=tmp_path / "new")
    np.testing.assert_array_equal(offrl.load_policy(tmp_path / "old").act(MEASURED), policy.act(MEASURED))


def test_a_tuned_policy_remembers_its_rivals():
    found = offrl.evaluate(offrl.load_policy(STORED / "v3-chosen.safetensors"), logs(STATES, CHOICES))
    assert found.level == pytest.approx(0.975)


@pytest.mark.parametrize("discrete", [True, False])
def test_a_policy_keeps_its_discount_its_support_and_its_signatures(discrete):
    policy, data = offrl.load_policy(STORED / f"v4-{'rule' if discrete else 'dose'}.safetensors"), ruled(discrete)
    points = np.array([[0.6, 0.6], [0.6, -0.5], [-0.4, 0.5], [3, 0.5]])
    assert policy.gamma == 0.7
    assert policy.supported(points, np.full(4, 1 if discrete else 1.72)).tolist() == [True, False, False, False]
    rounded = replace(data, observations=data.observations.round(1), rewards=data.rewards.round(1))
    assert (policy.provenance.seen(data).sum(), policy.provenance.seen(rounded).sum()) == (480, 600)


def test_an_earlier_policy_keeps_its_support_and_cannot_vouch_for_other_data():
    policy = offrl.load_policy(STORED / "runs/v3-actor")
    assert (policy.gamma, policy.supported(1.5 * MEASURED, DOSES).sum()) == (0.99, 31)
    other = logs(MEASURED + 0.01, DOSES)
    assert offrl.evaluate(policy, other).withheld and not offrl.evaluate(policy, other, independent=True).withheld
