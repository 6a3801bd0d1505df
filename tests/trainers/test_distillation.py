import numpy as np
import pytest
import torch
from tasks import SMALL, one_step, same_weights

import offrl_torch as offrl
from offrl_torch.nets.ensembles import FORBIDDEN
from offrl_torch.policies.distillation import faithful

SETTINGS = SMALL | {"rounds": 5, "holdout": 0}


def quadrants():
    """One decision, whose best action is the number of the state's quadrant."""
    rng = np.random.default_rng(0)
    states, actions = rng.normal(size=(2000, 2)), rng.integers(4, size=2000)
    best = (states < 0) @ [1, 2]
    return one_step(actions, 1.0 * (actions == best), states), best


def test_one_network_takes_the_actions_of_the_stored_critics():
    data, best = quadrants()
    one, every = (offrl.PSPI(data, distil=distil, **SETTINGS).fit(300) for distil in (True, False))
    assert (one.net.shape.members, every.net.shape.members) == (1, 6)
    assert (one.act(data.observations) == every.act(data.observations)).mean() > 0.97
    assert (one.act(data.observations) == best).mean() > 0.93


def test_a_network_that_is_not_faithful_is_not_used(monkeypatch):
    monkeypatch.setattr("offrl_torch.policies.distillation.CLONING_LR", 0.0)
    kept, every = (offrl.PSPI(quadrants()[0], distil=distil, **SETTINGS).fit(30) for distil in (True, False))
    assert same_weights(kept.net, every.net)


def test_a_finished_run_keeps_its_network_and_a_longer_one_makes_another(tmp_path):
    data, _ = quadrants()
    first = offrl.PSPI(data, **SETTINGS).fit(200, out=tmp_path)
    assert same_weights(first.net, offrl.PSPI(data, **SETTINGS).fit(200, out=tmp_path, resume=True).net)
    longer = offrl.PSPI(data, **SETTINGS).fit(250, out=tmp_path, resume=True)
    assert first.net.shape.members == longer.net.shape.members == 1
    assert not same_weights(first.net, longer.net)


@pytest.mark.parametrize(
    ("logits", "mistakes", "verdict"),
    [
        ([0, -1], 9, True),  # a random action's squared regret is 1/2, and a hundredth of that is 10 in 2,000
        ([0, -1], 11, False),
        ([0, -1, FORBIDDEN], 9, True),
        ([0, -1, FORBIDDEN], 11, False),
        ([0, -6], 4, True),  # a sample takes the worse action 4.9 times in 2,000
        ([0, -6], 6, False),
    ],
)
def test_faithful_allows_the_mistakes_of_a_sample_or_a_tenth_of_a_random_regret(logits, mistakes, verdict):
    regrets = -torch.tensor(logits, dtype=torch.float32).repeat(2000, 1)
    assert faithful((torch.arange(2000) < mistakes).long(), regrets) == verdict
