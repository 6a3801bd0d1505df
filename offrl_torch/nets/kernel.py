"""A mixture of Gaussian kernels on pairs, through random Fourier features."""

import torch
from torch import Tensor

from offrl_torch.data import Codec
from offrl_torch.nets.features import Features
from offrl_torch.nets.layers import Layer

SIZE = 192


class Kernel:
    def __init__(self, codec: Codec, seed: int, device: torch.device) -> None:
        count = min(SIZE, Features.room(codec, joint=not codec.discrete) // 3)
        self.layer = Layer.fourier(codec, count, seed, takes_actions=not codec.discrete)
        self.net = self.layer.net.member(0).to(device)

    def __call__(self, observations: Tensor, actions: Tensor) -> Tensor:
        """ψ(s, a), scaled so that ψ·ψ′ is the kernel."""
        joint, scale = self.layer.takes_actions, (2 / self.net.shape.outputs) ** 0.5
        waves = scale * self.net(observations, actions[None, None] if joint else None)[0].cos()
        return waves if joint else (waves[:, :, None] * actions[:, None]).flatten(1)
