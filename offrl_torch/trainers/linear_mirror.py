"""The mirror step for a linear class, where the sum of the stored critics is one more linear function."""

import numpy as np
import torch
from torch import Tensor

from offrl_torch.data.packed import Batch
from offrl_torch.data.units import Units
from offrl_torch.engine.optimiser import Adam
from offrl_torch.linear.basis import Basis
from offrl_torch.nets.ensembles import Coefficients, Ensemble, frozen_copy
from offrl_torch.nets.linear import thetas
from offrl_torch.nets.policy import anchored
from offrl_torch.nets.roles import Actor, Critic
from offrl_torch.trainers.mirror import Mirror


class LinearMirror(Mirror):
    """Its critics are in the user's reward units."""

    def __init__(self, basis: Basis, first: np.ndarray, units: Units, anchor: float) -> None:
        actor = Actor(Coefficients.holding(first[None]), discrete=True, action_size=0)
        super().__init__(actor, Adam(actor, lr=0.0), anchor)
        actor.net.get_parameter("entries").copy_(torch.from_numpy(first))
        self.basis, self.scale = basis, units.scale

    def iterates(self, every: bool) -> Ensemble:
        return super().iterates(every) if every else Coefficients.holding(self._theta[None].numpy())

    def chances(self) -> np.ndarray:
        return self._chances

    def gap(self, critic: Critic, batch: Batch) -> Tensor:
        """Under an even blend of π_1 and π_k, so that it neither fades as π_k settles nor follows unlogged actions."""
        values = self.basis.table(thetas(critic.net)[0])[self.basis.here]
        chances = (self._first + self._chances)[self.basis.here] / 2
        variances = (chances * (values - (chances * values).sum(1, keepdims=True)) ** 2).sum(1)
        return torch.tensor(np.sqrt(variances.mean()) / self.scale)

    def step(self, critic: Ensemble, eta: Tensor) -> None:
        self.history.append(frozen_copy(critic).scale_outputs(eta / self.scale))
        self.restored()

    def restored(self) -> None:
        members = self.history.members().get_parameter("entries")
        self._theta = anchored(members[0], members[1:].sum(0), len(members) - 1, self.anchor)
        self._chances = self._softmax(self._theta)
        if not hasattr(self, "_first"):
            self._first = self._softmax(members[0])

    def _softmax(self, theta: Tensor) -> np.ndarray:
        return torch.from_numpy(self.basis.table(theta.numpy())).softmax(1).numpy()
