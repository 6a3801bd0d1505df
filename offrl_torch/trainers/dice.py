"""Weights by a squared loss (survey, section 6.2): DualDICE, or dynamic programming with clipped weights."""

from typing import Literal

from pydantic import PositiveFloat
from torch import Tensor

from offrl_torch.data.packed import Batch
from offrl_torch.linear.basis import Basis
from offrl_torch.linear.flows import clipped_occupancies
from offrl_torch.linear.lstdq import Solution
from offrl_torch.nets.ensembles import frozen_copy, track
from offrl_torch.nets.roles import Critic
from offrl_torch.objectives.bellman import minimax_bellman_loss, regression_loss
from offrl_torch.objectives.weights import weight_iteration_loss
from offrl_torch.trainers.lstdq import LSTDQSettings
from offrl_torch.trainers.weighting import WEIGHT_WIDTHS, WeightLearner

TARGET_RATE = 0.1


class DICESettings(LSTDQSettings):
    form: Literal["dual", "dp"] = "dual"
    """DualDICE's saddle point, or repeated regression on the flow that clipped weights pass on."""
    weight_cap: PositiveFloat = 100.0
    """With form=dp, the largest d_π/μ that flows on. What is cut off counts as a reward of 0 for ever."""


class DICE(WeightLearner):
    schema = DICESettings
    settings: DICESettings

    def build_weights(self) -> list[Critic]:
        dual = self.settings.form == "dual"
        self.iterated = self.blank_critic(hidden=WEIGHT_WIDTHS) if dual else self.shift  # for DualDICE, ν/span − 1
        self.earlier = frozen_copy(self.iterated)
        return [self.iterated] * dual

    def weight_loss(self, batch: Batch) -> Tensor:
        track(self.earlier, self.iterated, TARGET_RATE)
        pair, (following, starts) = (batch.observations, batch.actions), self.ends(batch)
        weights = 1 + self.shift(*pair)
        if self.settings.form == "dp":
            cap = self.settings.weight_cap / (self.per_step * self.span)
            inflows = (1 + self.earlier(*pair)).clamp(0, cap) * batch.discounts * (1 + self.shift(*following))
            return weight_iteration_loss(weights, 1 + self.shift(*starts), inflows, self.span)
        # ν is the critic of the reward w, and minimises ½·E[w²] − E_d0[ν]/span.
        values, start_values = (self.span * (1 + self.iterated(*at)) for at in (pair, starts))
        targets, backups = (
            batch.discounts * self.span * (1 + net(*following)) for net in (self.earlier, self.iterated)
        )
        loss = minimax_bellman_loss(values, targets, backups, weights) / 2 - start_values.mean() / self.span
        return loss + regression_loss(weights, values - targets)

    def value(self, basis: Basis, solutions: list[Solution]) -> tuple[float, dict[str, float]]:
        for solution in solutions if self.settings.form == "dp" else ():
            cap = self.settings.weight_cap / self.per_step
            solution.occupancies = clipped_occupancies(solution, cap)
        return super().value(basis, solutions)
