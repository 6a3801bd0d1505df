import h5py
import numpy as np
import pandas as pd
import pytest
from tasks import always, follows, log_linear_quadratic, logs

import offrl_torch as offrl
from offrl_torch.data.dataset import TRANSITION

CLEAN = """episode,step,pressure,ward,fever,action,reward,terminated,patient_id
007,0,1.5,east,true,low dose,0.25,,a
007,1,,west,false,None,-1.5,1,a
7,0,2.5,east,false,<b>x</b>,0,,b
7,1,3.25,west,true,=1+1,2,,b
7,2,1.0,east,true,low dose,4,0,b
"""


@pytest.fixture
def load(tmp_path):
    def read(text, name="logs.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return offrl.load_dataset(tmp_path / name, **options)

    return read


def assert_same(first, second):
    for name in TRANSITION:
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name))


def test_real_columns(load, capsys):
    data = load(CLEAN)
    assert data.schema.names == ["pressure", "pressure is missing", "ward=east", "ward=west", "fever"]
    assert data.observations.tolist() == [[2.5, 0, 1, 0, 0], [3.25, 0, 0, 1, 1], [1.5, 0, 1, 0, 1], [2, 1, 0, 1, 0]]
    assert data.next_observations[:3].tolist() == [[3.25, 0, 0, 1, 1], [1, 0, 1, 0, 1], [2, 1, 0, 1, 0]]
    assert [data.schema.actions[action] for action in data.actions] == ["<b>x</b>", "=1+1", "low dose", "None"]
    assert (data.terminations.tolist(), data.truncations.tolist()) == ([0, 0, 0, 1], [0, 1, 0, 0])
    assert data.episode_returns.tolist() == [6, -1.25]
    printed = capsys.readouterr().err
    assert "observations: pressure (numbers), ward (2 labels), fever (numbers)" in printed
    assert "not used: patient_id" in printed


HEADER, *ROWS = CLEAN.splitlines()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(HEADER, HEADER.title()).replace("true", "TRUE").replace("1,,west", "1,NA,West"),
        CLEAN.replace("\n", "\n\n,,,,,,,,\n"),
        "Ward report, March\n\n" + CLEAN,
        "\n".join([HEADER, *reversed(ROWS)]),
        "\n".join(",".join(f'"{cell}"' for cell in line.split(",")) for line in (HEADER, *ROWS)),
    ],
)
def test_a_table_as_people_save_it(load, text):
    assert_same(load(text), load(CLEAN))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN.replace("-1.5", "nan"), {}, "logs.csv, column reward, row 3: nan is missing"),
        (CLEAN.replace("-1.5", "inf"), {}, "column reward, row 3: inf is not a finite"),
        ("title\n\n" + CLEAN.replace("3.25", "high"), {}, "column pressure, row 7: 'high' is not a plain number"),
        (
            CLEAN.replace(",", ";")
            .replace("3.25", "3,250")
            .replace("2.5", "2")
            .replace("1.5", "1")
            .replace("0.25", "0")
            .replace("1.0", "1"),
            {},
            "pass decimal=",
        ),
        (CLEAN.replace("7,2,", "7,1,"), {}, "column step, row 6: 1 occurs twice"),
        (CLEAN + "7,4,1.0,east,true,None,4,0,b\n", {}, "row 7: 4 follows a missing step"),
        (CLEAN[:-9], {}, "row 6 has 6 cells, and the header 9"),
        (CLEAN.replace("terminated", "x"), {}, "ends=terminated"),
        (CLEAN.replace("terminated", "done"), {}, "columns.terminated=done"),
        (CLEAN.replace("reward", "revenue"), {}, "columns.reward=revenue"),
        (CLEAN.replace("ward,", "Fever,", 1), {}, "two columns named"),
        (CLEAN.replace("None", ""), {}, "column action, row 3"),
        (CLEAN, {"columns": {"propensity": "step", "step": "step"}}, "two roles"),
        (CLEAN, {"columns": {"observations": ["presure"]}}, "did you mean pressure"),
        ("action,reward,propensity\n0,1,0.5\n1,1,-0.7\n", {"ends": "terminated"}, "column propensity, row 3.*log-prob"),
        ("action,reward,propensity\n0,1,1.5\n", {"ends": "terminated"}, "row 2: 1.5 is above 1"),
        ("episode,timestamp,action,reward\n1,01/02/2024,0,1\n", {}, "column timestamp, row 2.*is not a time"),
        ("action;reward\n0;1.200\n1;950\n", {"ends": "terminated"}, "row 2: '1.200'.*decimal="),
        ('x,action,reward\n"1,2",0,"1,200"\n', {"ends": "terminated"}, "column reward, row 2.*decimal="),
        ('action,reward\n0,"0,125"\n', {"ends": "terminated", "decimal": "."}, "not a plain number"),
        ("patient_id,action,reward\na,0,1\na,1,1\n", {"ends": "terminated"}, "patient_id repeats"),
        ("action,reward,terminated\n0,1,0\n1,1,1\n", {"ends": "terminated"}, "column episode is missing"),
        (CLEAN.replace("-1.5,1,a", '-1.5,1,"a'), {}, "quotation mark in row 3"),
        ("x,action,reward\n" + "".join(f"{x} kg,0,1\n" for x in range(30)), {"ends": "terminated"}, "categories="),
        ("", {}, "it is empty"),
        (HEADER, {}, "it has no rows"),
        (CLEAN.encode("utf-16"), {}, "not UTF-8"),
        (CLEAN, {"name": "logs.parquet"}, "damaged or cut off"),
    ],
)
def test_bad_input_is_named(load, text, options, message):
    with pytest.raises(ValueError, match=message):
        load(text, **options)


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        ("None 5 10", ["10", "5", "None"]),
        ("0.0 2.0 1.0", [0, 1, 2]),
        ("01 1 1", ["01", "1"]),
        ("true false true", [False, True]),
    ],
)
def test_actions_keep_their_labels(load, cells, labels):
    data = load("action,reward\n" + "".join(f"{cell},1\n" for cell in cells.split()), ends="terminated")
    policy = offrl.BC(data).fit()
    assert repr(policy.actions.tolist()) == repr(labels)
    assert policy.act({}) in labels


def test_thousands_ages_codes_and_censoring(load):
    text = "episode;age;action;reward;terminated\n1;40;0;1.200,5;0\n2;90;1;2.000;\n"
    data = load(text.replace(";0\n", ";1\n"), ends="terminated")
    assert (data.rewards.tolist(), data.observations.tolist()) == ([1200.5, 2000], [[40.0], [90.0]])
    assert offrl.BC(load(text.replace(";0\n", ";1\n"), ends="terminated", categories=["age"])).fit().act(
        [90, 40]
    ).tolist() == [1, 0]
    assert load(text, ends="terminated").lone_rewards.tolist() == [1200.5]  # its own flag says that it did not end


def test_named_columns_times_groups_and_ends(load):
    text = "visit;when;who;dose;Revenue\nb;2024-01-02 09:00;p;0,5;3\na;2024-01-10;q;1,5;2\na;2024-01-09;q;0,5;1\n"
    columns = {"episode": "visit", "timestamp": "when", "group": "who", "action": "dose", "reward": "revenue"}
    ended, cut = (load(text, columns=columns, ends=ends) for ends in ("terminated", "truncated"))
    assert (ended.rewards.tolist(), ended.actions[:, 0].tolist(), ended.groups.tolist()) == (
        [1, 2, 3],
        [0.5, 1.5, 0.5],
        [*"qqp"],
    )
    assert (len(cut), cut.logged_returns.tolist()) == (1, [3, 3])


def clinic(rows=1200):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"ward": rng.choice(["east", "west"], rows), "level": rng.normal(100, 1, rows), "constant": 3})
    frame["level"] = frame["level"].mask(rng.random(rows) < 0.2)
    best = np.where(frame["level"].isna(), "wait", np.where(frame["ward"] == "east", "low dose", "None"))
    frame["action"] = rng.choice(["wait", "low dose", "None"], rows)
    return frame.assign(reward=(frame["action"] == best) * 1.0)


def test_a_saved_policy_takes_records_and_answers_in_labels(tmp_path):
    frame = clinic()
    offrl.FQI(offrl.load_dataset(frame, ends="terminated"), hidden=(32,)).fit(300).save(tmp_path / "policy")
    policy, records = (
        offrl.load_policy(tmp_path / "policy"),
        [{"Ward": "East", "level": "100.5", "constant": 3}, {"ward": "west", "level": None, "constant": 3}],
    )
    assert [policy.act(record) for record in records] == policy.act(records).tolist() == ["low dose", "wait"]
    assert ((policy.act(frame) == frame["action"]) == frame["reward"]).all()
    assert policy.act(frame.iloc[0]) == policy.act(frame)[0]
    assert policy.supported([records[0], records[0] | {"level": 130}, records[0] | {"Ward": "north"}]).tolist() == [
        True,
        False,
        False,
    ]
    with pytest.raises(ValueError, match="north is not among 'east', 'west'"):
        policy.act(records[0] | {"Ward": "north"})
    with pytest.raises(ValueError, match="lacks 'level'"):
        policy.act({"ward": "east"})

    other = clinic(2000).query("ward == 'west'")[["level", "ward", "constant", "action", "reward"]]
    found = offrl.evaluate(policy, offrl.load_dataset(other, ends="terminated"), "wis")
    assert (found.value, found.verdict) == (pytest.approx(1), "better")
    longer = pd.concat([frame, clinic(2000).assign(level=lambda rows: rows["level"] + 0.5)])  # with another median
    assert offrl.evaluate(policy, offrl.load_dataset(longer, ends="terminated"), "wis").episodes == pytest.approx(
        2240, abs=10
    )


@pytest.mark.parametrize("tabular", [True, False])
def test_every_format_gives_the_same_transitions_and_estimates(tabular, tmp_path):
    data = logs(0, episodes=40)[0] if tabular else log_linear_quadratic(12, length=10)
    frame = pd.DataFrame({"episode": data.row_episodes, "step": data.row_steps, "action": data.actions.ravel()})
    frame = frame.assign(reward=data.rewards, terminated=data.terminations, truncated=data.truncations)
    for prefix, states in (("", data.observations), ("next_", data.next_observations)):
        frame = frame.join(pd.DataFrame(states).add_prefix(f"{prefix}x"))
    frame.sample(frac=1, random_state=0).to_csv(tmp_path / "logs.csv")
    frame.to_parquet(tmp_path / "logs.parquet")
    with h5py.File(tmp_path / "logs.hdf5", "w") as file:
        for name in TRANSITION:
            file[{"terminations": "terminals", "truncations": "timeouts"}.get(name, name)] = getattr(data, name)
    sources = [frame, offrl.to_minari(data, f"formats/same-{tabular}-v0"), *tmp_path.iterdir()]
    policy = follows(np.full((6, 3), 1 / 3)) if tabular else always([0.1])
    for other in map(offrl.load_dataset, sources):
        assert_same(other, data)
        assert (
            offrl.evaluate(policy, other, "lstdq", net="linear").value
            == offrl.evaluate(policy, data, "lstdq", net="linear").value
        )


def test_converting_keeps_labels_groups_and_last_rewards(load):
    data = load(CLEAN, columns={"group": "patient_id"})
    back = offrl.load_dataset(offrl.to_minari(data, "formats/clinic-v0"))
    assert_same(back, data)
    assert (back.schema, back.groups.tolist(), back.episode_returns.tolist()) == (data.schema, [*"bbaa"], [6, -1.25])
    with pytest.raises(ValueError, match="never overwritten"):
        offrl.to_minari(data, "formats/clinic-v0")


def test_lists_in_cells_and_several_action_columns():
    frame = pd.DataFrame({"x": [[1.0, 2], [3, 4]], "action_0": [0, 5], "action_1": ["up", "down"], "reward": [1, 2]})
    data = offrl.load_dataset(frame, ends="terminated")
    assert (data.observations.tolist(), [data.schema.actions[at] for at in data.actions]) == (
        [[1, 2], [3, 4]],
        [(0, "up"), (5, "down")],
    )
    with pytest.raises(ValueError, match=r"column x, row 2: 1 elements make it ragged"):
        offrl.load_dataset(frame.assign(x=[[1.0, 2], [3.0]]), ends="terminated")


def flat_file(path, observations, **columns):
    count = len(observations)
    with h5py.File(path / "logs.hdf5", "w") as file:
        usual = {"actions": np.zeros((count, 1)), "rewards": np.ones(count), "terminals": np.zeros((count, 1))}
        for name, column in (usual | columns | {"observations": np.array(observations, float)[:, None]}).items():
            file[name] = column
    return offrl.load_dataset(path / "logs.hdf5")


def test_d4rl_episode_ends(tmp_path):
    data = flat_file(tmp_path, [0, 1, 2], timeouts=[0, 0, 1])
    assert (data.next_observations.ravel().tolist(), data.episode_returns.tolist()) == ([1, 2], [3])
    data = flat_file(tmp_path, [0, 1, 0, 1], timeouts=[0, 1, 0, 1], next_observations=[[1.0], [2], [1], [2]])
    assert (len(data), data.num_episodes) == (4, 2)
    data = flat_file(
        tmp_path,
        [0, 1, 2, 3, 4, 0, 1, 2, 3],
        terminals=np.arange(9) == 4,
        next_observations=np.arange(9.0)[:, None] % 5 + 1,
    )
    assert (data.episode_lengths.tolist(), data.truncations[-1]) == ([5, 4], True)
    assert flat_file(tmp_path, [0, 1], terminals=[1, 1]).num_episodes == 2
    assert flat_file(tmp_path, [0, 0.1, 0.2, 0.3], terminals=[0, 1, 1, 1]).episode_returns.tolist() == [4]
    assert flat_file(tmp_path, [0, 0.1, 9, 5], terminals=[0, 1, 1, 1]).num_episodes == 3  # resets between
    assert (
        flat_file(tmp_path, [3, 5, 4, 2, 6, 3], terminals=[0, 1, 1, 0, 1, 1]).num_episodes == 4
    )  # resets look like steps
    assert flat_file(tmp_path, [0, 1, 50, 51], next_observations=[[1.0], [2], [51], [52]]).num_episodes == 2
    data = flat_file(tmp_path, range(6), terminals=[0, 1, 1] * 2, episode_terminals=[0, 0, 1] * 2)
    assert (data.episode_lengths.tolist(), data.terminations.sum()) == ([3, 3], 2)


def test_describe_points_at_a_jump_and_at_an_outcome(tmp_path):
    assert "observation 0 jumps from 0.1 to 20 at transition 1" in " ".join(
        offrl.describe(flat_file(tmp_path, [0, 0.1, 20, 20.1]))["warnings"]
    )
    frame = clinic().assign(cured=lambda rows: rows["reward"] > 0)
    found = offrl.describe(offrl.load_dataset(frame, ends="terminated"))
    assert (found["actions"], found["return"]["mean"]) == (
        frame["action"].value_counts().to_dict(),
        frame["reward"].mean(),
    )
    assert [warning.split()[0] for warning in found["warnings"]] == ["constant", "cured"]
