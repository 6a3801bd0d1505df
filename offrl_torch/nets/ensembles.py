"""The function classes. Every network is an ensemble, and a layer of all its members is one batched matmul."""

import copy
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from typing import Literal, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

Module = TypeVar("Module", bound=nn.Module)


@dataclass(frozen=True)
class Shape:
    """All that is needed to build a network again."""

    kind: Literal["tabular", "mlp"]
    states: int  # the number of discrete observations; 0 for a Box
    inputs: int  # the width of an observation (one-hot when discrete), plus that of an action if one goes in
    outputs: int
    hidden: tuple[int, ...] = ()
    layer_norm: bool = False
    members: int = 1

    def build(self, bf16: bool = False) -> "Ensemble":
        return Table(self) if self.kind == "tabular" else MLP(self, bf16)


class Ensemble(nn.Module):
    """Every parameter has the members along its first axis."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, observations: Tensor, actions: Tensor | None = None, members: int | None = None) -> Tensor:
        """(B, O), and optionally actions (E or 1, K, B, A), to (E, K·B, outputs). `members` keeps the first few."""
        raise NotImplementedError

    def scale_outputs(self, factor: float | Tensor) -> Self:
        raise NotImplementedError

    def fill(self, values: np.ndarray | Tensor) -> None:
        """Makes a table answer the given (E, S, outputs) values."""
        raise NotImplementedError

    @staticmethod
    def of(shape: Shape, weights: dict[str, Tensor]) -> "Ensemble":
        """A frozen fp32 network that holds the given weights, with as many members as they have."""
        shape = replace(shape, hidden=tuple(shape.hidden), members=len(next(iter(weights.values()))))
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
    def fill(self, values: np.ndarray | Tensor) -> None:
        self.entries.copy_(torch.as_tensor(values / self.GAIN).float())


class MLP(Ensemble):
    """ReLU layers, with an optional LayerNorm (without gain or bias) before each ReLU.

    With `bf16`, the hidden-to-hidden products, which are nearly all of the work, take bf16 operands. Inputs,
    outputs and stored weights stay fp32.
    """

    def __init__(self, shape: Shape, bf16: bool = False) -> None:
        super().__init__(shape)
        self.bf16, self.depth = bf16, len(shape.hidden)
        for layer, (fan_in, fan_out) in enumerate(pairwise([shape.inputs, *shape.hidden, shape.outputs])):
            for name, rows in (("weight", fan_in), ("bias", 1)):
                values = torch.empty(shape.members, rows, fan_out).uniform_(-(fan_in**-0.5), fan_in**-0.5)
                self.register_parameter(f"{name}{layer}", nn.Parameter(values))

    def forward(self, observations: Tensor, actions: Tensor | None = None, members: int | None = None) -> Tensor:
        x = observations
        if self.shape.states:
            x = (x == torch.arange(self.shape.states, device=x.device)).float()
        if actions is not None:
            x = torch.cat([x.expand(*actions.shape[:-1], -1), actions], -1).flatten(1, 2)
        x = x.expand(members or self.shape.members, -1, -1)
        for layer in range(self.depth + 1):
            weight, bias = self._layer(layer)
            if members:
                weight, bias = weight[:members], bias[:members]
            product = _bf16_product if self.bf16 and 0 < layer < self.depth else torch.bmm
            x = product(x, weight).add_(bias)
            if layer < self.depth:
                x = (functional.layer_norm(x, x.shape[-1:]) if self.shape.layer_norm else x).relu_()
        return x

    @torch.no_grad()
    def scale_outputs(self, factor: float | Tensor) -> Self:
        for parameter in self._layer(self.depth):
            parameter.mul_(factor)
        return self

    def _layer(self, index: int) -> tuple[Tensor, Tensor]:
        return getattr(self, f"weight{index}"), getattr(self, f"bias{index}")


@cache
def cpu_has_bf16() -> bool:
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def _bf16_product(x: Tensor, weight: Tensor) -> Tensor:
    x, weight = x.bfloat16(), weight.bfloat16()
    if x.device.type == "cpu" and not cpu_has_bf16():  # the same rounding, without PyTorch's 100 times slower kernel
        x, weight = x.float(), weight.float()
    return torch.bmm(x, weight).bfloat16().float()


def frozen_copy(module: Module) -> Module:
    return copy.deepcopy(module).requires_grad_(False)


@torch.no_grad()
def track(target: nn.Module, source: nn.Module, rate: float) -> None:
    """Moves a target network the given share of the way to its source."""
    for slow, fast in zip(target.parameters(), source.parameters(), strict=True):
        slow.lerp_(fast, rate)
