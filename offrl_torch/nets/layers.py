"""Feature maps that are small frozen networks, and so can be stored: one-hot, random Fourier, or a last layer."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from offrl_torch.data import Codec
from offrl_torch.nets.ensembles import MLP, Ensemble, Shape
from offrl_torch.nets.fitted import Fitted

FREQUENCIES = (0.25, 4.0)  # the least and the most radians between two typical points, in standardised units


class Layer(Fitted):
    """The features are the network's outputs, or with `periodic` their cosines. The first is a constant."""

    kind = "layer"

    def __init__(self, codec: Codec, net: Ensemble, periodic: bool = False) -> None:
        super().__init__(codec, net, periodic=periodic)
        self.periodic = periodic
        self.takes_actions = net.shape.inputs > codec.input_size

    def __call__(self, observations: np.ndarray, actions: np.ndarray | None = None) -> np.ndarray:
        outputs = self.net(*self._inputs(observations, actions))[0]
        return (outputs.cos() if self.periodic else outputs).numpy()

    def _inputs(self, observations: np.ndarray, actions: np.ndarray | None) -> tuple[Tensor, Tensor | None]:
        if actions is None or not self.takes_actions:
            return self._encode(observations), None
        return self._encode(observations), torch.from_numpy(self.codec.encode_actions(actions))[None, None]

    @classmethod
    def one_hot(cls, codec: Codec) -> Layer:
        return cls(codec, _affine(codec, torch.eye(codec.states), torch.zeros(codec.states)))

    @classmethod
    def fourier(cls, codec: Codec, count: int, seed: int, takes_actions: bool = False) -> Layer:
        """Features of a mixture of Gaussian kernels, whose widths span a range so that none has to be chosen."""
        generator, inputs = torch.Generator().manual_seed(seed), codec.input_size + takes_actions * codec.action_size
        lengths = torch.from_numpy(np.geomspace(*FREQUENCIES, count)).float() / (len(codec.mean) + takes_actions) ** 0.5
        weight = lengths * torch.randn(inputs, count, generator=generator, dtype=torch.float32)
        bias = 2 * torch.pi * torch.rand(count, generator=generator, dtype=torch.float32)
        weight[:, 0], bias[0] = 0, 0
        return cls(codec, _affine(codec, weight, bias), periodic=True)

    @classmethod
    def last(cls, codec: Codec, net: Ensemble, most: int, observations: np.ndarray, actions: np.ndarray) -> Layer:
        """The last member's last hidden layer, along its at `most` main directions in the given sample."""
        whole = cls(codec, net.member(-1))
        if not isinstance(whole.net, MLP):
            raise ValueError("features must come from a network, and this is a table or a linear function")
        hidden = whole.net.features(*whole._inputs(observations, actions))[0]
        axes = torch.eye(hidden.shape[1], dtype=torch.float32)
        if len(axes) >= most:
            axes = torch.linalg.eigh(hidden.T @ hidden).eigenvectors[:, 1 - most :]
        weight = torch.nn.functional.pad(axes, (1, 0))[None]
        bias = (torch.arange(weight.shape[-1]) == 0).float()[None, None]
        weights = whole.net.state_dict() | {f"weight{whole.net.depth}": weight, f"bias{whole.net.depth}": bias}
        return cls(codec, Ensemble.of(replace(net.shape, outputs=weight.shape[-1]), weights))


def _affine(codec: Codec, weight: Tensor, bias: Tensor) -> Ensemble:
    shape = Shape("mlp", codec.states, *weight.shape)
    return Ensemble.of(shape, {"weight0": weight[None].float(), "bias0": bias[None, None].float()})
