"""What the estimators of section 6 share: a discriminator that is a network or a kernel, and the flow equation."""

from typing import Literal

import torch
from torch import Tensor

from offrl_torch.data.dataset import Dataset
from offrl_torch.data.packed import Batch
from offrl_torch.engine.acceleration import Metrics
from offrl_torch.engine.optimiser import Adam
from offrl_torch.engine.settings import Checked
from offrl_torch.linear.basis import Basis
from offrl_torch.linear.dense import DenseBasis
from offrl_torch.linear.lstdq import Solution
from offrl_torch.nets.features import Features
from offrl_torch.nets.layers import Layer
from offrl_torch.nets.roles import Critic
from offrl_torch.trainers.estimator import Estimator
from offrl_torch.trainers.lstdq import LSTDQ, LSTDQSettings

KERNEL_SIZE = 192
FORBIDDING = 1e4
WEIGHT_WIDTHS = (64, 64)


class DiscriminatorSettings(Checked):
    discriminator: Literal["neural", "kernel"] = "neural"
    """A second network, or the unit ball of a mixture of Gaussian kernels, through random features."""


class Kernel(torch.nn.Module):
    """ψ(s, a), scaled so that ψ·ψ′ is the kernel."""

    def __init__(self, estimator: Estimator) -> None:
        super().__init__()
        codec = estimator.codec
        count = min(KERNEL_SIZE, Features.room(codec, joint=not codec.discrete) // 3)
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


class WeightLearner(Discriminated, LSTDQ):
    """Weights give the right value if Q^π is among their discriminators, and nothing in their own loss knows the
    reward. So in the closed form the discriminators are the last layer of a TD critic, trained beside them."""

    settings: LSTDQSettings

    def build_weights(self) -> list[Critic]:
        raise NotImplementedError

    def weight_loss(self, batch: Batch) -> Tensor:
        """Of all the networks of `build_weights`, each of which gets its own gradient from it."""
        raise NotImplementedError

    def build_networks(self) -> list[Critic]:
        self.kernel, self.shift = None, self.blank_critic(hidden=WEIGHT_WIDTHS)  # w − 1, where the logs' own w is 1
        trained = [self.shift, *self.build_weights()]
        self.weight_optimiser = Adam(*trained, lr=self.settings.lr, decay_steps=self.steps)
        return [*super().build_networks(), *trained]

    def update(self, batch: Batch) -> Metrics:
        return super().update(batch) | {"loss/weights": self.weight_optimiser.minimise(self.weight_loss(batch))}

    def last_layers(self) -> DenseBasis:
        """The weights of a deterministic continuous policy are spikes, whose features a critic must not use."""
        basis = super().last_layers()
        basis.damping = basis.damping if self.discrete else FORBIDDING
        return basis

    def value(self, basis: Basis, solutions: list[Solution]) -> tuple[float, dict[str, float]]:
        return sum(solution.weighted_value for solution in solutions) / len(solutions), {}
