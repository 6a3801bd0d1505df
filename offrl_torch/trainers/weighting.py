"""What the estimators of section 6 share: a discriminator that is a network or a kernel, and the flow equation."""

from typing import Literal

import torch
from torch import Tensor

from offrl_torch.data.dataset import Dataset
from offrl_torch.data.packed import Batch
from offrl_torch.engine.settings import Checked
from offrl_torch.nets.features import Features
from offrl_torch.nets.layers import Layer
from offrl_torch.trainers.estimator import Estimator

KERNEL_SIZE = 192


class DiscriminatorSettings(Checked):
    discriminator: Literal["neural", "kernel"] = "neural"
    """A second network, or the unit ball of a mixture of Gaussian kernels, through random features."""


class Kernel(torch.nn.Module):
    """ψ(s, a), scaled so that ψ·ψ′ is the kernel."""

    def __init__(self, estimator: Estimator) -> None:
        super().__init__()
        codec = estimator.codec
        count = min(KERNEL_SIZE, Features.room(codec, joint=not codec.discrete) // 2)
        self.layer = Layer.fourier(codec, count, estimator.settings.seed, takes_actions=not codec.discrete)
        self.net = self.layer.net.member(0).to(estimator.device)

    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:
        joint, scale = self.layer.takes_actions, (2 / self.net.shape.outputs) ** 0.5
        waves = scale * self.net(observations, actions[None, None] if joint else None)[0].cos()
        return waves if joint else (waves[:, :, None] * actions[:, None]).flatten(1)


class Discriminated(Estimator):
    """A kernel's features join the last layers in the closed form."""

    kernel: Kernel | None

    def layers(self, logs: Dataset) -> list[Layer]:
        return super().layers(logs) + ([self.kernel.layer] if self.kernel else [])

    def ends(self, batch: Batch) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
        """The policy's pairs at the next observations, and at as many start states."""
        starts = self.packed.sample_starts(len(batch.rows))
        return (batch.next_observations, self.draw(batch.rows + 1)), (starts.observations, self.draw(starts.rows))
