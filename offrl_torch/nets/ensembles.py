"""The function classes. Every network is an ensemble, and a layer of all its members is one batched matmul."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor, nn

from offrl_torch.nets import convolutions
from offrl_torch.nets.arrays import Array, library
from offrl_torch.nets.encoders import Encoder

FORBIDDEN = -1e30


@dataclass(frozen=True)
class Shape:
    """All that is needed to build a network again."""

    kind: Literal["tabular", "linear", "mlp"]
    states: int  # the number of discrete observations; 0 for a Box
    inputs: int  # the width of an observation (one-hot when discrete), plus that of an action if one goes in
    outputs: int
    hidden: tuple[int, ...] = ()
    layer_norm: bool = False
    members: int = 1
    image: tuple[int, ...] = ()  # the shape of the picture that an observation starts with, for convolutions
    mask: tuple[int, ...] = ()  # the columns of an observation that say which outputs are allowed actions
    encoder: Encoder | None = None  # a user's module, which is code, and so is never stored

    def build(self, bf16: bool = False) -> Ensemble:
        return MLP(self, bf16) if self.kind == "mlp" else Table(self) if self.kind == "tabular" else Coefficients(self)


class Ensemble(nn.Module):
    """Every parameter has the members along its first axis."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, observations: Tensor, actions: Tensor | None = None, members: int | None = None) -> Tensor:
        """(B, O), and optionally actions (E or 1, K, B, A), to (E, K·B, outputs). `members` keeps the first few."""
        raise NotImplementedError

    def infer(self, observations: np.ndarray) -> np.ndarray:
        """`forward` of a frozen network on the CPU, on arrays."""
        return self.forward(torch.from_numpy(observations)).detach().numpy()

    def scale_outputs(self, factor: float | Tensor) -> Self:
        raise NotImplementedError

    def allowing(self, scores: Array, observations: Array) -> Array:
        """Scores or logits of the discrete actions, with those that the observation's mask forbids far below."""
        if not self.shape.mask:
            return scores
        xp = library(scores)
        allowed = xp.stack([observations[..., column] for column in self.shape.mask], -1) > 0.5
        return xp.where(allowed | ~allowed.any(-1)[..., None], scores, FORBIDDEN)

    def member(self, index: int) -> Ensemble:
        """A frozen view of one member."""
        return Ensemble.of(self.shape, {name: weight[index][None] for name, weight in self.state_dict().items()})

    @staticmethod
    def of(shape: Shape, weights: dict[str, Tensor]) -> Ensemble:
        """A frozen fp32 network that holds the given weights, with as many members as they have."""
        shape = replace(
            shape,
            hidden=tuple(shape.hidden),
            image=tuple(shape.image),
            mask=tuple(shape.mask),
            members=len(next(iter(weights.values()))),
        )
        with torch.device("meta"):  # draws no random numbers
            network = shape.build()
        network.load_state_dict(weights, assign=True)
        return network.requires_grad_(False)


class Table(Ensemble):
    """One number for each state and output."""

    GAIN = 64.0  # Adam moves an entry by its learning rate a step: this lets the networks' rates serve tables too

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.entries = nn.Parameter(torch.zeros(shape.members, shape.states, shape.outputs))

    def forward(self, observations: Tensor, actions: Tensor | None = None, members: int | None = None) -> Tensor:
        return self.GAIN * self.entries[:members].index_select(1, observations[:, 0].long())

    @torch.no_grad()
    def scale_outputs(self, factor: float | Tensor) -> Self:
        self.entries.mul_(factor)
        return self

    @torch.no_grad()
    def fill(self, values: np.ndarray | Tensor) -> Self:
        """Makes it answer the given (E, S, outputs) values."""
        self.entries.copy_(torch.as_tensor(values / self.GAIN).float())
        return self


class Coefficients(Ensemble):
    """The θ of linear functions, in float64. It has no forward: `Features` evaluates them."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.entries = nn.Parameter(torch.zeros(shape.members, shape.inputs, dtype=torch.float64))

    @classmethod
    def holding(cls, thetas: np.ndarray) -> Ensemble:
        """From (E, d) coefficients."""
        return cls.of(Shape("linear", 0, thetas.shape[1], 1), {"entries": torch.tensor(thetas)})

    @torch.no_grad()
    def scale_outputs(self, factor: float | Tensor) -> Self:
        self.entries.mul_(factor)
        return self


class MLP(Ensemble):
    """ReLU layers, with an optional LayerNorm (without gain or bias) before each ReLU.

    With `bf16`, the hidden-to-hidden products, which are nearly all of the work, take bf16 operands. Inputs,
    outputs and stored weights stay fp32.
    """

    def __init__(self, shape: Shape, bf16: bool = False) -> None:
        super().__init__(shape)
        self.bf16, self.depth = bf16, len(shape.hidden)
        inputs = shape.inputs
        if shape.image:
            for name, values in convolutions.initial(shape.image, shape.members).items():
                self.register_parameter(name, nn.Parameter(values))
            inputs += convolutions.size(shape.image) - math.prod(shape.image)
        if shape.encoder:
            shape.encoder.attach(self, shape.members)
            inputs += shape.encoder.size - math.prod(shape.encoder.shape)
        for layer, (fan_in, fan_out) in enumerate(pairwise([inputs, *shape.hidden, shape.outputs])):
            for name, rows in (("weight", fan_in), ("bias", 1)):
                values = torch.empty(shape.members, rows, fan_out).uniform_(-(fan_in**-0.5), fan_in**-0.5)
                self.register_parameter(f"{name}{layer}", nn.Parameter(values))

    def forward(self, observations: Tensor, actions: Tensor | None = None, members: int | None = None) -> Tensor:
        """Observations may also be (E, B, O), a batch for each member."""
        return self.head(self.features(observations, actions, members))

    def infer(self, observations: np.ndarray) -> np.ndarray:
        shape = self.shape
        if len(observations) * shape.members != 1 or shape.states or shape.image or shape.encoder:
            return super().infer(observations)
        return self.head(self._hidden(observations))[None]  # one row through one member is quicker in NumPy

    def features(self, observations: Tensor, actions: Tensor | None = None, members: int | None = None) -> Tensor:
        """The last hidden layer."""
        x = observations
        if self.shape.states:
            x = torch.cat([(x[..., :1] == torch.arange(self.shape.states, device=x.device)).float(), x[..., 1:]], -1)
        if self.shape.image:
            x = convolutions.apply(self, self.shape.image, x, members or self.shape.members)
        if self.shape.encoder:
            x = self.shape.encoder.apply(self, x, members or self.shape.members)
        if actions is not None:
            x = x.unsqueeze(-3)
            rows = max(x.shape[0] if x.ndim == 4 else 1, actions.shape[0]), *actions.shape[1:3]
            x = torch.cat([x.expand(*rows, -1), actions.expand(*rows, -1)], -1).flatten(1, 2)
        return self._hidden(x.expand(members or self.shape.members, -1, -1))

    def head(self, features: Array) -> Array:
        return self._affine(features, self.depth, library(features).matmul)

    @torch.no_grad()
    def scale_outputs(self, factor: float | Tensor) -> Self:
        for parameter in self._layer(self.depth):
            parameter.mul_(factor)
        return self

    def _hidden(self, x: Array) -> Array:
        xp = library(x)
        for layer in range(self.depth):
            x = self._affine(x, layer, _bf16_matmul if self.bf16 and layer else xp.matmul)
            x = xp.relu_(xp.layer_norm(x) if self.shape.layer_norm else x)
        return x

    def _affine(self, x: Array, layer: int, matmul: Callable[[Array, Array], Array]) -> Array:
        weight, bias = self._views[layer] if isinstance(x, np.ndarray) else self._layer(layer, x.shape[0])
        x = matmul(x, weight)
        x += bias
        return x

    def _layer(self, index: int, members: int | None = None) -> list[Any]:
        pair: list[Any] = [self._parameters[f"{name}{index}"] for name in ("weight", "bias")]  # getattr is slow
        return [each[:members] for each in pair] if members and members < pair[0].shape[0] else pair

    @cached_property
    def _views(self) -> list[list[np.ndarray]]:
        return [[each.numpy()[0] for each in self._layer(index)] for index in range(self.depth + 1)]


class ResidualMLP(MLP):
    """SiLU layers with skip connections, which fit smooth dynamics far better. All hidden widths must be equal."""

    def _hidden(self, x: Any) -> Any:
        x = nn.functional.silu(self._affine(x, 0, torch.matmul))
        for layer in range(1, self.depth):
            x = x + nn.functional.silu(self._affine(x, layer, _bf16_matmul if self.bf16 else torch.matmul))
        return x


@cache
def cpu_has_bf16() -> bool:
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def _bf16_matmul(x: Tensor, weight: Tensor) -> Tensor:
    x, weight = x.bfloat16(), weight.bfloat16()
    if x.device.type == "cpu" and not cpu_has_bf16():  # the same rounding, without PyTorch's 100 times slower kernel
        x, weight = x.float(), weight.float()
    return torch.bmm(x, weight).bfloat16().float()


def frozen_copy[Module: nn.Module](module: Module) -> Module:
    return copy.deepcopy(module).requires_grad_(False)


@torch.no_grad()
def soft_update(target: nn.Module, source: nn.Module, rate: float) -> None:
    """Moves a target network the given share of the way to its source."""
    for slow, fast in zip(target.parameters(), source.parameters(), strict=True):
        slow.lerp_(fast, rate)
