"""Logs that would give a wrong number if they were read naively."""

import shutil

import numpy as np
import pandas as pd
import pytest
from tasks import one_step

import offrl_torch as offrl
from offrl_torch.data import cache


def visits(**more):
    rows = np.arange(900)
    columns = {"episode": rows // 3, "step": rows % 3, "level": rows % 7 / 2, "action": rows % 2, "reward": rows % 5}
    return pd.DataFrame(columns | more)


def test_a_patients_episodes_stay_together():
    rows = np.arange(900)
    data = offrl.load_dataset(visits(row_id=rows, site_id=rows // 300, patient_id=rows // 30), ends="terminated")
    np.testing.assert_array_equal(np.bincount(data.clusters), np.full(30, 10))
    assert offrl.load_dataset(visits(site_id=rows // 300, visit_id=rows // 3), ends="terminated").groups is None


def test_an_outcome_is_not_taken_for_an_observation_unless_it_is_named():
    with pytest.raises(ValueError, match="column Total Reward looks like something known only after"):
        offrl.load_dataset(visits(**{"Total Reward": 1.0}), ends="terminated")
    data = offrl.load_dataset(visits(total_reward=1.0), ends="terminated", columns={"observations": ["level"]})
    assert list(data.schema.names) == ["level"]


def test_rewards_that_come_only_on_the_last_row_of_cut_episodes_are_not_dropped():
    with pytest.raises(ValueError, match="last rewards of 300 cut episodes"):
        offrl.load_dataset(visits(reward=1.0 * (np.arange(900) % 3 == 2)), ends="truncated")


def test_action_labels_that_differ_in_case_stay_apart():
    data = one_step(["a", "A", "a"] * 50, np.tile([1.0, 0, 1], 50))
    assert offrl.describe(data)["actions"] == {"A": 50, "a": 100}
    assert offrl.FQI(data).fit().act(0) == "a"


def test_the_cache_drops_data_whose_source_is_gone(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for name in ("deleted", "kept", "new"):
        (tmp_path / name).mkdir()
        cache.cached(tmp_path / name, lambda: {"rewards": np.zeros(cache.FROM_ROWS)})
        shutil.rmtree(tmp_path / "deleted", ignore_errors=True)
    assert len(list(tmp_path.glob("offrl_torch/*.npz"))) == 2


@pytest.mark.parametrize("name", ["site_id", "SiteID", "Site ID", "siteid", "wardId", "site.id"])
def test_an_id_with_few_values_gives_strata_however_it_is_spelt(name):
    data = offrl.load_dataset(visits(**{name: np.arange(900) // 300}, paid=1.0, lipid=2.0), ends="terminated")
    assert data.schema.names == ["level", "paid", "lipid"]
    assert data.strata[:, 0].tolist() == (np.arange(900) // 300).tolist()


def test_timestamps_and_strata_survive_selection_and_conversion():
    times = pd.Timestamp("1970-01-01") + pd.to_timedelta(np.arange(900), "s")
    data = offrl.load_dataset(visits(timestamp=times.astype(str), site_id=np.arange(900) // 300), ends="terminated")
    back = offrl.load_dataset(offrl.to_minari(data.select([1, 299]), "context/visits-v0"))
    assert (back.timestamps.tolist(), back.strata.tolist()) == ([3] * 3 + [897] * 3, [[0]] * 3 + [[1]] * 3)
