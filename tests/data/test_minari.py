import json
import shutil
import warnings

import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from minari.data_collector import EpisodeBuffer
from scipy.stats import truncnorm

import offrl_torch as offrl
from offrl_torch.data import builtin
from offrl_torch.report import results


def episode(steps=3, ends="terminations", **changes):
    flags = {name: np.arange(steps) == (steps - 1 if name == ends else -1) for name in ("terminations", "truncations")}
    parts = {"observations": np.arange(steps + 1.0)[:, None], "actions": np.arange(steps) % 3 - 1}
    return EpisodeBuffer(**parts | flags | {"rewards": np.ones(steps)} | changes)


@pytest.fixture
def store(tmp_path, monkeypatch):
    """Writes episodes with Minari's own writer, and gives the dataset's folder."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def write(*episodes, without=(), **metadata):
        spaces = {"observation_space": Box(0, 99, (1,)), "action_space": Discrete(3, start=-1)}
        with warnings.catch_warnings(action="ignore"):
            minari.create_dataset_from_buffers("mine/logs-v0", list(episodes), **spaces)
        path = tmp_path / "mine/logs-v0/data/metadata.json"
        kept = {name: value for name, value in json.loads(path.read_text()).items() if name not in without}
        path.write_text(json.dumps(kept | metadata))
        return path.parents[1]

    return write


def spec(**changes):
    return json.dumps(json.loads(gym.spec("CartPole-v1").to_json()) | changes)


def test_ids_and_folders_give_the_same_transitions_in_order(store):
    ends = ["terminations", "truncations", None] * 4
    folder = store(*(episode(1 + index, end) for index, end in enumerate(ends)), env_spec=spec(max_episode_steps=2))
    data = offrl.load_dataset("mine/logs-v0")
    assert data.episode_lengths.tolist() == list(range(1, 13))
    np.testing.assert_array_equal(data.next_observations, data.observations + 1)
    last = data.episode_lengths.cumsum() - 1
    assert data.terminations[last].tolist() == (~data.truncations[last]).tolist() == [True, False, False] * 4
    assert {offrl.load_dataset(path).fingerprint for path in (folder, str(folder), folder / "data")} == {
        data.fingerprint
    }


@pytest.mark.parametrize("probabilities", [[0.1, 0.2, 0.3], [1, 0.1, 0.2, 0.3]])
def test_log_probabilities_line_up_with_their_actions(store, probabilities):
    data = offrl.load_dataset(store(episode(infos={"action_log_probs": np.log(probabilities)})))
    np.testing.assert_allclose(data.propensities, [0.1, 0.2, 0.3])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observations": np.ones((3, 1))}, "episode 0 has 3 rewards, 3 observations"),
        ({"rewards": np.array([0, np.nan, 0])}, "rewards, row 1"),
        ({"actions": np.array([0, 0, 2])}, "actions, row 2"),
    ],
)
def test_what_minari_stores_unchecked_is_checked(store, changes, message):
    with pytest.raises(ValueError, match=f"logs-v0.*{message}"):
        offrl.load_dataset(store(episode(**changes)))


@pytest.mark.parametrize("file", ["main_data.hdf5", "metadata.json"])
def test_a_cut_off_file_is_named(store, file):
    folder = store(episode())
    (folder / "data" / file).write_bytes((folder / "data" / file).read_bytes()[:100])
    with pytest.raises(ValueError, match="cannot read the Minari dataset"):
        offrl.load_dataset(folder)


@pytest.mark.parametrize("without", [(), ("action_space",)])
def test_nothing_that_a_dataset_names_is_run(store, tmp_path, monkeypatch, without):
    (tmp_path / "planted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    folder = store(episode(), without=without, env_spec=spec(id="planted:Env-v0", entry_point="planted:Env"))
    if without:
        with pytest.raises(ValueError, match="lacks the spaces"):
            offrl.load_dataset(folder)
    else:
        assert "not registered" in results.environment(offrl.load_dataset(folder))
    assert not (tmp_path / "ran").exists()


def test_an_id_that_is_not_local_is_downloaded_once(store, tmp_path, monkeypatch):
    remote, asked = store(episode()).rename(tmp_path / "remote"), []

    def download(name):
        asked.append(name)
        shutil.copytree(remote, tmp_path / name)

    monkeypatch.setattr(minari, "download_dataset", download)
    assert len(offrl.load_dataset("mine/logs-v0")) == len(offrl.load_dataset("mine/logs-v0")) == 3
    assert asked == ["mine/logs-v0"]


def test_a_failed_download_gives_its_cause(monkeypatch):
    def download(name):
        raise ConnectionError("no route")

    monkeypatch.setattr(minari, "download_dataset", download)
    with pytest.raises(ValueError, match=r"unknown dataset.*no route"):
        offrl.load_dataset("mine/absent-v0")


def test_collected_discrete_propensities_are_exact():
    def policy(observations):
        return np.eye(2)[(observations[:, 2] > 0) * 1]

    data = offrl.collect("CartPole-v1", policy, dataset_id="mine/pole-v0", steps=2000, noise=0.4)
    obeyed = data.actions == (data.observations[:, 2] > 0)
    np.testing.assert_allclose(data.propensities, np.where(obeyed, 0.8, 0.2))
    assert obeyed.mean() == pytest.approx(0.8, abs=0.03)
    assert minari.load_dataset("mine/pole-v0").total_steps == len(data)
    with pytest.raises(ValueError, match="never overwritten"):
        offrl.collect("CartPole-v1", dataset_id="mine/pole-v0")


def test_collected_continuous_propensities_are_the_density():
    data = offrl.collect(
        "Pendulum-v1", lambda s: np.full(len(s), 1.5), dataset_id="mine/swing-v0", steps=2000, noise=0.5
    )
    law = truncnorm(-3.5, 0.5, loc=1.5)
    np.testing.assert_allclose(data.propensities, law.pdf(data.actions[:, 0]), rtol=1e-4)
    assert data.actions.mean() == pytest.approx(law.mean(), abs=0.05)


@pytest.mark.parametrize("name", builtin.RECIPES)
def test_each_built_in_dataset_logs_with_propensities(name, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    recipe = builtin.RECIPES[name]
    shifts = [shift._replace(steps=shift.steps // 30) for shift in recipe.shifts]
    monkeypatch.setitem(builtin.RECIPES, name, recipe._replace(shifts=shifts))
    data = offrl.load_dataset(name)
    size = 4 if data.action_labels is None else len(data.action_labels)  # of the action space
    assert (1 / data.propensities).mean() == pytest.approx(size, rel=0.5)
    assert offrl.load_dataset(recipe.dataset_id).fingerprint == data.fingerprint


def test_a_dataset_written_in_parts_is_the_one_written_at_once(monkeypatch):
    whole = offrl.collect("CartPole-v1", dataset_id="parts/one-v0", steps=200)
    monkeypatch.setattr("offrl_torch.data.minari_io.EPISODES_AT_ONCE", 3)
    parts = offrl.collect("CartPole-v1", dataset_id="parts/many-v0", steps=200)
    assert parts.num_episodes > 6
    assert parts.fingerprint == whole.fingerprint
    np.testing.assert_array_equal(parts.propensities, whole.propensities)
    theirs = minari.load_dataset("parts/many-v0")
    assert (theirs.total_episodes, theirs.total_steps) == (whole.num_episodes, len(whole))
    facts = theirs.storage.get_episode_metadata(range(whole.num_episodes))
    assert [(each["id"], each["total_steps"]) for each in facts] == list(enumerate(whole.episode_lengths))
    np.testing.assert_array_equal(np.concatenate([episode.actions for episode in theirs]), whole.actions)
