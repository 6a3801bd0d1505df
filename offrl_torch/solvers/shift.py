"""The bi-level learner's weights τ in a model's rollouts, and its budget on their distance from the logs' own."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from offrl_torch.data import Batch
from offrl_torch.function_classes import Networks
from offrl_torch.policies.rollout_mirror import ROLLOUT, RolloutActor
from offrl_torch.solvers.models import SAMPLE, Models, Transition
from offrl_torch.solvers.penalties import LOST, Penalty, Values, at_pairs, whitener

AVERAGING = 0.25  # the weight of the latest round, in the rollouts' mean features
WEIGHT = 0.5  # the mean charge at the budget, which is then that of the other methods at theirs


class ShiftBudget(Penalty):
    """τ is linear in a model's last hidden layer φ, and is the nearest to 1 under which the logs have the rollouts'
    mean of φ. With φ centred and whitened in the logs, and that mean written m, τ = 1 + φ·m and E[(τ − 1)²] = |m|².
    The lower level's critic is then that of the reward less λ·(τ − 1). Every member has its τ, and the mean counts."""

    def build(self, networks: Networks, policy: RolloutActor, **options: Any) -> Models:
        models, keep, device = super().build(networks, policy), networks.run.keep, networks.problem.device
        self.root = keep("weight_root", torch.zeros(models.members, models.width, models.width, device=device))
        self.centre, self.visited, self.mean, self.slopes = (
            keep(f"weight_{name}", torch.zeros(models.members, 1, models.width, device=device))
            for name in ("centre", "visited", "mean", "slopes")
        )
        return models

    def calibrate(self, behaviour: Batch) -> None:
        """The best episodes set the centre, so that cloning them is no shift. All the logs count as cover."""
        logs, count = self.problem.packed.spread(self.problem.packed.rows, SAMPLE), len(self.problem.data)
        own, every = (self.models.features(batch.observations, batch.actions) for batch in (behaviour, logs))
        self.centre.copy_(own.mean(1, keepdim=True))
        self.root.copy_(count**0.5 * whitener(torch.cat([own, every], 1) - self.centre, count))

    def charge(self, states: Tensor, actions: Tensor, step: Transition, unit: Tensor, values: Values) -> Tensor:
        return unit * (WEIGHT * self._shifts(step.last_layer) / (2 * self.settings.shift_budget)).clamp(0, LOST)

    def observe(self, step: Transition) -> None:
        self.visited += (step.last_layer - self.centre).mean(1, keepdim=True) / ROLLOUT

    def over_budget(self, disagreement: Tensor) -> Tensor:
        self.mean.lerp_(self.visited @ self.root, AVERAGING)
        self.slopes.copy_(self.mean @ self.root.mT)
        self.visited.zero_()
        return (self._shift() / self.settings.shift_budget).log()

    def curves(self) -> dict[str, float]:
        return {"weights/shift": float(self._shift())}

    def weights(self, observations: Any, actions: ArrayLike) -> np.ndarray:
        shifts = at_pairs(
            self.problem, lambda *pairs: self._shifts(self.models.features(*pairs)), observations, actions
        )
        return np.clip(1 + shifts, 0, self.settings.weight_cap)

    def _shifts(self, features: Tensor) -> Tensor:
        """τ − 1."""
        return ((features - self.centre) * self.slopes).sum(-1).mean(0)

    def _shift(self) -> Tensor:
        """½·E[(τ − 1)²]."""
        return self.mean.square().sum(-1).mean() / 2
