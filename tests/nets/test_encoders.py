import numpy as np
import pytest
import torch
from tasks import LEARNERS, SMALL, always, detour, detour_progress, one_step, same_weights
from torch import nn

import offrl_torch as offrl


def encoder(width=8):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(3, width), nn.BatchNorm1d(width), nn.Dropout(), nn.Tanh())


def test_an_encoder_is_all_that_the_policy_sees_and_is_trained_unless_frozen():
    states = np.random.default_rng(0).normal(size=(1000, 2))
    data, first = one_step((states[:, 1] > 0) * 1, np.zeros(1000), states), nn.Linear(2, 1, bias=False)
    first.weight.data = torch.tensor([[1.0, 0.0]])  # blind to the column that matters
    trained = offrl.BC(data, encoder=first, lr=0.01, **SMALL).fit(400)
    assert (trained.act(states) == data.actions).mean() > 0.97
    assert first.weight.tolist() == [[1, 0]]
    frozen = offrl.BC(data, encoder=first.requires_grad_(False), lr=0.01, **SMALL).fit(100)
    assert frozen.probs([0.3, 2.0]).tolist() == frozen.probs([0.3, -2.0]).tolist()


def test_pspi_with_an_encoder_takes_the_detour_reloads_and_exports(tmp_path):
    data = detour(discrete=True)
    policy = offrl.PSPI(data, encoder=encoder(), rounds=8, eta=2, **SMALL).fit(400, out=tmp_path)
    assert detour_progress(policy).tolist() == [1, 1]
    with pytest.raises(ValueError, match="pass encoder= again"):
        offrl.load_policy(tmp_path)
    for other in (encoder(9), encoder()[:3].append(nn.ReLU())):
        with pytest.raises(ValueError, match="do not fit this encoder"):
            offrl.load_policy(tmp_path, encoder=other)
    rows, again = data.observations[:50], offrl.load_policy(tmp_path, encoder=encoder())
    program = torch.export.load(offrl.export(again, tmp_path / "policy.pt2")).module()
    np.testing.assert_array_equal(program(torch.tensor(rows).float())[0], policy.act(rows))


@pytest.mark.parametrize("name", LEARNERS)
def test_every_learner_takes_one_and_resumes(name, tmp_path):
    def fit(**options):
        return getattr(offrl, name)(detour(False, episodes=50), encoder=encoder(), **SMALL).fit(6, **options)

    assert same_weights(fit(out=tmp_path).net, fit(out=tmp_path, resume=True).net)


def test_an_estimate_through_an_encoder():
    found = offrl.evaluate(always([0, 1, 0]), detour(True), "fqe", gamma=0.9, encoder=encoder(), steps=600, **SMALL)
    assert found.value == pytest.approx(0, abs=0.05)  # standing still earns nothing


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"encoder": np.tanh}, "must be a torch.nn.Module"),
        ({"encoder": nn.Linear(4, 2)}, r"observations of shape \(3,\)"),
        ({"encoder": encoder(), "net": "linear"}, "in front of net=mlp"),
    ],
)
def test_a_wrong_encoder_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        offrl.BC(detour(True, episodes=50), **settings).fit(1)
