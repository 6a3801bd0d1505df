"""The configs show every default, and Hydra's ways of choosing them work."""

from pathlib import Path

import pytest
import yaml
from tasks import detour
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

import offrl_torch as offrl
from offrl_torch.engine.settings import Settings, config
from offrl_torch.selection import registry

EXPERIMENT = """# @package _global_
defaults:
  - override /algo: pevi
  - override /dataset: gridworld
gamma: 0.8
episodes: 0
algo:
  beta: 1.5
"""


def recorded(folder):
    return yaml.safe_load(Path(folder, "config.yaml").read_text())


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


@pytest.mark.parametrize("algo", registry.classes())
def test_a_config_holds_each_of_its_methods_defaults_and_the_code_none(algo):
    fields = registry.trainer(registry.classes()[algo]).schema.model_fields
    own = fields.keys() - {*Settings.model_fields, "holdout", "independent"}
    assert config(f"algo/{algo}").keys() == own | {"trainer", "steps", "batch_size", "hidden"}
    assert all(fields[name].is_required() for name in own)


def test_a_default_follows_the_case_and_a_given_value_does_not():
    assert [offrl.PSPI(detour(discrete)).settings.beta for discrete in (True, False)] == [0.5, 20]
    assert offrl.PSPI(detour(False), net="linear").settings.beta == 0.5
    assert offrl.PSPI(detour(False), beta=3).settings.beta == 3
    with pytest.raises(ValueError, match="needs a default"):
        offrl.PSPI(detour(False), beta={"continuous": 1})


def test_a_constructor_does_no_work(monkeypatch):
    data = detour(True)
    monkeypatch.setattr("offrl_torch.data.codec.Codec.fit", None)
    monkeypatch.setattr(offrl.Dataset, "select", None)
    assert offrl.PEVI(data).settings.beta == 3
    assert offrl.FQE(data, offrl.always(0), gamma=0.5).settings.gamma == 0.5


def test_cfg_shows_the_settings_and_runs_nothing(command):
    status, shown, _ = command("train algo=pspi algo.eta=0.3 --cfg job")
    found = yaml.safe_load(shown)
    assert (status, found["gamma"], found["holdout"], found["algo"]["eta"]) == (0, 0.99, 0.2, 0.3)
    assert found["algo"]["beta"] == {"default": 0.5, "neural_continuous": 20, "model_backups": 20}
    assert "launcher" in yaml.safe_load(command("train --cfg=hydra")[1])["hydra"]
    assert not list(Path().iterdir())


def test_an_experiment_sets_a_run_which_typed_settings_overrule_and_tensorboard_shows(command):
    write("my configs/experiment/mine.yaml", EXPERIMENT)
    assert command("train --config-dir 'my configs' +experiment=mine gamma=0.7 holdout=0.3 out=a")[0] == 0
    found = recorded("a")
    assert (found["algo"]["trainer"], found["algo"]["beta"], found["algo"]["holdout"]) == ("PEVI", 1.5, 0.3)
    assert (found["dataset"], found["gamma"]) == ({"id": "gridworld"}, 0.7)
    (content,) = EventAccumulator("a").Reload().PluginTagToContent("hparams").values()
    hparams = parse_session_start_info_plugin_data(content).hparams
    assert (hparams["algo"].string_value, hparams["beta"].number_value) == ("PEVI", 1.5)
    assert command("train algo=pevi out=a resume=true")[0] == 0
    assert "another gamma (0.7, now 0.8)" in command("train -cd 'my configs' +experiment=mine out=a resume=true")[2]
    assert command("train +experiment=cautious episodes=0 out=b")[0] == 0


def test_a_primary_config_and_an_algo_of_ones_own(command):
    write("conf/algo/bold.yaml", "defaults: [pspi, _self_]\nbeta: 0.01\n")
    write("conf/job.yaml", "defaults: [train, _self_, override algo: bold, override dataset: gridworld]\nseed: 3\n")
    assert command("train --config-dir conf --config-name job episodes=0 out=a")[0] == 0
    assert (recorded("a")["algo"]["beta"], recorded("a")["algo"]["rounds"], recorded("a")["seed"]) == (0.01, 200, 3)


def test_an_experiment_may_hold_a_sweep_and_a_changed_one_is_refused(command):
    sweep = "hydra:\n  sweeper:\n    params:\n      algo.push: 1,2\n"
    write("conf/experiment/mine.yaml", EXPERIMENT + sweep)
    line = "train -m -cd conf +experiment=mine out=s hydra/launcher=basic"
    assert command(line)[0] == 0
    assert [recorded(f"s/pevi-algo.push={push}-seed=0")["algo"]["push"] for push in (1, 2)] == [1, 2]
    write("conf/experiment/mine.yaml", EXPERIMENT.replace("0.8", "0.6") + sweep)
    assert "another gamma" in command(line)[2]


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        (EXPERIMENT + "gama: 1\n", "+experiment=mine", "unknown setting 'gama'"),
        (EXPERIMENT + "  betta: 1\n", "+experiment=mine", "did you mean 'beta'"),
        (EXPERIMENT, "+experiment=other", "choose from cautious, mine"),
        (EXPERIMENT.partition("\n")[2], "+experiment=mine", "@package _global_"),
        ("# @package _global_\nalgo: pevi\n", "+experiment=mine", "algo is a group"),
        ("seed: [", "+experiment=mine", "cannot read the settings"),
        (EXPERIMENT, "--config-name absent", "cannot read the settings"),
        ("seed: 1\n", "--config-name mine", "defaults: [train, _self_]"),
    ],
)
def test_a_mistake_in_a_config_is_named(command, text, line, message):
    write("conf/experiment/mine.yaml", text)
    write("conf/mine.yaml", text)
    status, _, errors = command(f"train -cd conf {line}")
    assert (status, errors.count("\n"), message in errors) == (1, 1, True), errors


def test_a_file_that_states_a_default_overrules_the_policys_own_and_a_sweep_keeps_its_steps(command):
    write("conf/experiment/usual.yaml", "# @package _global_\ngamma: 0.99\n")
    write("conf/experiment/mine.yaml", EXPERIMENT)
    line = "train -m -cd conf +experiment=mine net=mlp steps=5 out=s hydra/launcher=basic"
    assert command(line)[0] == 0
    Path("s/pevi-seed=0/result.json").unlink()
    assert (command(line)[0], recorded("s/pevi-seed=0")["steps"]) == (0, 5)
    assert command("train algo=fqe policy=s/pevi-seed=0 out=own")[0] == 0
    assert command("train algo=fqe policy=s/pevi-seed=0 -cd conf +experiment=usual out=stated")[0] == 0
    assert (recorded("own")["gamma"], recorded("stated")["gamma"]) == (0.8, 0.99)


def test_what_is_typed_overrules_a_files_dataset_steps_and_sweep(command):
    file = "# @package _global_\ndataset: {id: cartpole-random}\nsteps: 9\nnet: {kind: linear}\nepisodes: 0\n"
    write("conf/experiment/mine.yaml", file + "hydra: {sweeper: {params: {seed: '0,1'}}}\n")
    typed = "algo=bc dataset=gridworld net=mlp algo.steps=4 seed=7"
    assert command(f"train -m -cd conf +experiment=mine {typed} out=s hydra/launcher=basic")[0] == 0
    assert [folder.name for folder in Path("s").glob("bc*")] == ["bc-seed=7"]
    found = recorded("s/bc-seed=7")
    assert (found["dataset"], found["steps"], found["net"]["kind"]) == ({"id": "gridworld"}, 4, "mlp")


def test_a_variant_keeps_its_settings_as_an_estimator(command):
    write("conf/algo/mine.yaml", "defaults: [brm, _self_]\ncorrection: 0.3\n")
    assert command("train algo=bc dataset=gridworld episodes=0 out=a")[0] == 0
    assert command("train -cd conf algo=mine policy=a algo.form=helper out=b")[0] == 0
    found = recorded("b")["algo"]
    assert (found["trainer"], found["correction"], found["form"]) == ("BRMEstimator", 0.3, "helper")
