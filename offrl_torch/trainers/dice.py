"""Weights by a squared loss (survey, section 6.2): DualDICE, or dynamic programming with clipped weights."""

from typing import Literal

import numpy as np
from pydantic import PositiveFloat

from offrl_torch.data.packed import Batch
from offrl_torch.engine.acceleration import Metrics
from offrl_torch.engine.optimiser import Adam
from offrl_torch.linear.basis import Basis
from offrl_torch.linear.flows import clipped_occupancies
from offrl_torch.linear.lstdq import Solution
from offrl_torch.nets.ensembles import frozen_copy, track
from offrl_torch.nets.roles import Critic
from offrl_torch.objectives.bellman import minimax_bellman_loss, regression_loss
from offrl_torch.objectives.weights import weight_iteration_loss
from offrl_torch.trainers.estimator import EstimatorSettings
from offrl_torch.trainers.weighting import Discriminated

TARGET_RATE = 0.1
CORRECTION = 0.9


class DICESettings(EstimatorSettings):
    form: Literal["dual", "dp"] = "dual"
    """DualDICE's saddle point, or repeated regression on the flow that clipped weights pass on."""
    weight_cap: PositiveFloat = 100.0
    """With form=dp, the largest d_π/μ that flows on. What is cut off counts as a reward of 0 for ever."""


class DICE(Discriminated):
    schema = DICESettings
    settings: DICESettings

    def build_networks(self) -> list[Critic]:
        self.kernel, self.shift = None, self.blank_critic()  # w − 1
        trained = [self.shift]
        if self.settings.form == "dual":
            self.potential = self.blank_critic()  # ν/span − 1
            trained.append(self.potential)
        self.target = frozen_copy(trained[-1])
        self.optimiser = Adam(*trained, lr=self.settings.lr, decay_steps=self.steps)
        return trained

    def update(self, batch: Batch) -> Metrics:
        pair, (following, starts) = (batch.observations, batch.actions), self.ends(batch)
        weights = 1 + self.shift(*pair)
        if self.settings.form == "dp":
            cap = self.settings.weight_cap / (self.per_step * self.span)
            inflows = (1 + self.target(*pair)).clamp(0, cap) * batch.discounts * (1 + self.shift(*following))
            loss, tracked = weight_iteration_loss(weights, 1 + self.shift(*starts), inflows, self.span), self.shift
        else:  # ν is the critic of the reward w, and minimises ½·E[w²] − E_d0[ν]/span
            values, start_values = (self.span * (1 + self.potential(*at)) for at in (pair, starts))
            targets, backups = (
                batch.discounts * self.span * (1 + net(*following)) for net in (self.target, self.potential)
            )
            expected = CORRECTION * weights + 1 - CORRECTION
            loss = minimax_bellman_loss(values, targets, backups, expected) / 2 - start_values.mean() / self.span
            loss, tracked = loss + regression_loss(weights, values - targets), self.potential
        loss = self.optimiser.minimise(loss)
        track(self.target, tracked, TARGET_RATE)
        return {"loss/weights": loss}

    def value(self, basis: Basis, solutions: list[Solution]) -> tuple[float, dict[str, float]]:
        for solution in solutions if self.settings.form == "dp" else ():
            cap = self.settings.weight_cap / self.per_step
            solution.occupancies = clipped_occupancies(solution, cap)
        return float(np.mean([solution.weighted_value for solution in solutions])), {}
