import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete
from tasks import SMALL, detour, one_step
from torch.nn import functional

import offrl_torch as offrl
from offrl_torch.data.codec import Codec
from offrl_torch.nets.distributions import Gaussian
from offrl_torch.nets.ensembles import Shape
from offrl_torch.nets.roles import Critic


@pytest.mark.parametrize("bf16", [False, True])
def test_an_ensemble_is_its_members_taken_one_by_one(bf16):
    torch.manual_seed(0)
    net = Shape("mlp", 0, 5, 1, (16, 16), layer_norm=True, members=3).build(bf16)
    observations, actions = torch.randn(7, 3), torch.randn(3, 4, 7, 2)
    values = Critic(net, discrete=False).each(observations, actions)
    for member, draw in np.ndindex(3, 4):
        x = torch.cat([observations, actions[member, draw]], 1)
        for weight, bias in ((net.weight0, net.bias0), (net.weight1, net.bias1)):
            x = functional.layer_norm(x @ weight[member] + bias[member], [16]).relu()
        expected = (x @ net.weight2[member] + net.bias2[member])[:, 0]
        torch.testing.assert_close(values[member, draw], expected, rtol=0, atol=0.02 if bf16 else 1e-5)


def test_the_gaussian_agrees_with_pytorchs():
    torch.manual_seed(0)
    first, second = (Gaussian(torch.randn(4, 2), torch.rand(4, 2) + 0.1) for _ in range(2))
    normals = [torch.distributions.Normal(*law) for law in (first, second)]
    torch.testing.assert_close(first.kl(second), torch.distributions.kl_divergence(*normals).sum(-1))
    torch.testing.assert_close(first.log_prob(second.mean), normals[0].log_prob(second.mean).sum(-1))


@pytest.mark.parametrize("net", ["tabular", "mlp"])
@pytest.mark.parametrize(("labels", "space"), [([0, 2, 3], None), ([-1, 0, 1], Discrete(3, start=-1))])
def test_a_policy_answers_in_the_logged_labels(net, labels, space):
    data = one_step(np.array(labels), np.zeros(3), np.array([7, 6, 5]), action_space=space)
    policy = offrl.BC(data, net=net, **SMALL).fit(100)
    assert policy.actions.tolist() == policy.act([7, 6, 5]).tolist() == labels
    assert policy.act(7) == labels[0]
    np.testing.assert_array_equal(policy.probs([7, 6, 5]), np.eye(3))
    with pytest.raises(ValueError, match="8 is not in Discrete"):
        policy.act(8)


def test_act_samples_probs():
    policy = offrl.PSPI(one_step(np.array([0, 1, 1, 1, 2]), np.ones(5)), output="last").fit()
    np.testing.assert_allclose(policy.probs(0), [0.2, 0.6, 0.2], atol=0.02)
    np.testing.assert_allclose(np.bincount(policy.act(np.zeros(20_000))) / 20_000, policy.probs(0), atol=0.015)


def test_bad_observations_are_refused():
    policy = offrl.BC(detour(discrete=False), **SMALL).fit(1)
    for observation, message in ((np.ones((2, 4)), "shape"), ([1, np.nan, 1], "not a finite")):
        with pytest.raises(ValueError, match=message):
            policy.act(observation)
    with pytest.raises(ValueError, match="continuous"):
        policy.probs(np.ones(3))


@pytest.mark.parametrize("layer_norm", [False, True])
@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize("output", ["greedy", "last"])
def test_one_observation_in_numpy_gets_the_answer_of_pytorch(layer_norm, discrete, output):
    torch.manual_seed(0)
    data = detour(discrete, episodes=20)
    codec = Codec.fit(data)
    shape = Shape("mlp", 0, codec.input_size, codec.action_size * (2 - discrete), (16, 8), layer_norm)
    policy = offrl.Policy(codec, shape.build().scale_outputs(5.0), output)
    rows = torch.randn(40, codec.input_size) * torch.logspace(-3, 6, 40)[:, None]
    found = np.concatenate([policy.encoded_answers(row[None]) for row in rows.numpy()], 1)
    np.testing.assert_allclose(found, policy.encoded_answers(rows), atol=1e-4)
