"""Policies as users have them."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from tasks import SMALL, detour, one_step
from torch import nn

import offrl_torch as offrl

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"age": RNG.integers(20, 90, 600), "ward": RNG.choice(["east", "West"], 600)})
RIGHT = np.where(FRAME["age"] > 65, "SMS", "email")  # sorted otherwise by scikit-learn than by the table reader
FRAME["action"] = RNG.choice(["SMS", "email"], 600)
FRAME["reward"] = 1 * (FRAME["action"] == RIGHT)
DATA, OLD = offrl.load_dataset(FRAME, ends="terminated"), np.mean(RIGHT == "SMS")
COLUMNS = make_column_transformer((OneHotEncoder(), ["ward"]), (StandardScaler(), ["age"]))
PIPELINE = make_pipeline(COLUMNS, DecisionTreeClassifier()).fit(FRAME[["ward", "age"]], RIGHT)
FLAT = DecisionTreeClassifier().fit(DATA.observations, RIGHT)
PLACES = DecisionTreeClassifier().fit(DATA.observations, 1 * (RIGHT == "SMS"))


def scores():
    """Of email and SMS, from the flat rows."""
    layer = nn.Linear(3, 2)
    layer.load_state_dict({"weight": torch.tensor([[0.0, 0, 0], [100, 0, 0]]), "bias": torch.tensor([0.0, -6550])})
    return layer


RIGHT_POLICIES = {
    "rule": offrl.rule(lambda rows: np.where(rows["age"] > 65, "SMS", "email")),
    "rule by label": offrl.rule(lambda rows: {"SMS": rows["age"] > 65, "email": rows["age"] <= 65}),
    "rule of a frame": offrl.rule(
        lambda rows: pd.DataFrame({"SMS": 1.0 * (rows.age > 65), "email": 1.0 * (rows.age <= 65)})
    ),
    "labels": lambda rows: ["sms" if age > 65 else "Email" for age in rows[:, 0]],
    "classifier": FLAT,
    "predict_proba": FLAT.predict_proba,
    "fitted on places": PLACES.predict_proba,
    "pipeline": PIPELINE,
    "pipeline's predict": PIPELINE.predict,
    "pipeline's predict_proba": PIPELINE.predict_proba,
    "module of scores": nn.Sequential(nn.Dropout(0.9), scores()),
    "module of probabilities": nn.Sequential(scores(), nn.Softmax(1)).double(),
    "tensor with a gradient": lambda rows: scores()(torch.tensor(rows).float()).softmax(1),
    "Stable-Baselines3": lambda rows: (1 * (rows[:, 0] > 65), None),
}


@pytest.mark.parametrize("name", RIGHT_POLICIES)
def test_a_policy_that_is_always_right_is_worth_1(name):
    found = offrl.evaluate(RIGHT_POLICIES[name], DATA, "wis")
    assert (found.value, found.verdict) == (pytest.approx(1), "better")
    assert found.action_shares == pytest.approx({"SMS": OLD, "email": 1 - OLD})
    assert RIGHT_POLICIES["module of scores"].training


def test_constants_and_a_paired_comparison():
    found = offrl.evaluate(offrl.always("email"), DATA, against=offrl.always("SMS"))
    assert (found.value, found.against.value) == pytest.approx((1 - OLD, OLD), abs=0.02)
    assert (found.verdict, found.action_shares) == ("better", {"email": 1, "SMS": 0})
    assert found.logged.value == FRAME["reward"].mean()
    ranking = offrl.rank({"right": FLAT, "SMS": offrl.always("SMS")}, DATA, against=offrl.always("email"))
    assert [each.verdict for each in ranking.estimates.values()] == ["better", "worse"]


def test_pairing_cancels_the_noise_that_two_policies_share():
    x, actions = RNG.normal(size=(4000, 1)), RNG.integers(2, size=4000)
    data = one_step(actions, actions + RNG.normal(size=4000), x)
    found = offrl.evaluate(offrl.always(1), data, against=lambda rows: 1 * (rows[:, 0] > -1.9))
    assert (
        found.difference.lower
        < 0.029
        < found.difference.upper
        < found.difference.lower + 0.45 * (found.upper - found.lower)
    )
    assert found.verdict == "better" and found.lower < found.against.upper


def test_a_regressor_gives_doses():
    x, doses = RNG.uniform(-1, 1, (2000, 1)), RNG.uniform(-1, 1, 2000)
    data = one_step(doses, -((doses - x[:, 0] / 2) ** 2), x)
    assert offrl.evaluate(LinearRegression().fit(x, x[:, 0] / 2), data).value == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize("data", [DATA, detour(discrete=False, episodes=300)], ids=["table", "continuous"])
def test_an_export_is_judged_as_its_policy_is(data, tmp_path):
    policy = offrl.FQI(data, gamma=0.5, **SMALL).fit(100)
    own, exported = (offrl.evaluate(each, data) for each in (policy, offrl.export(policy, tmp_path / "policy.onnx")))
    assert (exported.gamma, exported.episodes) == (own.gamma, own.episodes) == (0.5, data.num_episodes // 5)
    assert (exported.value, exported.lower) == pytest.approx((own.value, own.lower), abs=1e-3)


def test_another_tools_onnx_file(tmp_path):
    torch.onnx.export(
        nn.Sequential(scores(), nn.Softmax(1)).eval(),
        (torch.zeros(2, 3),),
        tmp_path / "model.onnx",
        dynamic_shapes=({0: "batch"},),
        external_data=False,
    )
    assert offrl.evaluate(tmp_path / "model.onnx", DATA, "wis").value == pytest.approx(1)


def test_a_policy_is_judged_at_its_own_discount(tmp_path):
    data = detour(discrete=True, episodes=300)
    offrl.BC(data, gamma=0.5, **SMALL).fit(5).save(tmp_path / "policy")
    policy = offrl.load_policy(tmp_path / "policy")
    assert offrl.evaluate(policy, data).gamma == offrl.FQE(data, policy).settings.gamma == 0.5
    assert offrl.evaluate(policy, data, gamma=0.9).gamma == 0.9
    with pytest.raises(ValueError, match="different discounts"):
        offrl.rank([policy, offrl.BC(data, **SMALL).fit(5)], data)


def test_constants_and_rules_roll_out():
    assert offrl.rollout(offrl.always(1), "CartPole-v1", 3).mean < 12
    assert offrl.rollout(offrl.rule(lambda rows: 1 * (rows[:, 2] + rows[:, 3] > 0)), "CartPole-v1", 3).mean > 100


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (offrl.always("post"), "post is not among 'email', 'SMS'"),
        (offrl.rule(lambda rows: rows["height"]), "asks for 'height', and the observations are: age, ward"),
        (offrl.rule(lambda rows: {"SMS": 0.3}), "must be 1"),
        (LogisticRegression().fit(pd.DataFrame({"height": [0, 1]}), ["SMS", "email"]), "fitted on height"),
        (nn.Linear(7, 2), "cannot take the observations"),
    ],
)
def test_a_policy_that_does_not_fit_is_named(policy, message):
    with pytest.raises(ValueError, match=message):
        offrl.evaluate(policy, DATA)


def test_a_rule_gets_the_cells_of_the_data_frame(tmp_path):
    extra = {
        "zip": RNG.choice(["02139", "10001"], 600),
        "vip": RNG.random(600) < 0.5,
        "note": RNG.choice(["1.5", None], 600),
    }
    frame, given = FRAME.assign(**extra), []
    frame.to_csv(tmp_path / "logs.csv", index=False)
    for source in (frame, tmp_path / "logs.csv"):
        data = offrl.load_dataset(source, ends="terminated")
        offrl.evaluate(offrl.rule(lambda rows: given.append(rows) or "SMS"), data, "wis")
    pd.testing.assert_frame_equal(given[0], frame[["age", "ward", *extra]])
    pd.testing.assert_frame_equal(given[-1], pd.read_csv(tmp_path / "logs.csv")[list(given[0])], check_dtype=False)
    assert given[-1]["vip"].dtype == bool
