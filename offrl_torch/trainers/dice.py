"""Weights by a squared loss (survey, section 6.2): DualDICE, or dynamic programming with clipped weights."""

from typing import Literal

from pydantic import PositiveFloat
from torch import Tensor

from offrl_torch.base import Estimator
from offrl_torch.data import Batch
from offrl_torch.function_classes import Networks
from offrl_torch.linear.flows import clipped_occupancies
from offrl_torch.nets import Critic, soft_update
from offrl_torch.objectives.bellman import minimax_bellman_loss, regression_loss
from offrl_torch.objectives.weights import weight_iteration_loss
from offrl_torch.solvers.evaluation import PolicyEvaluation, Value
from offrl_torch.trainers.fqe import TDSettings
from offrl_torch.trainers.mwl import WIDTHS, Pair, WeightObjective

TARGET_RATE = 0.1


class DICESettings(TDSettings):
    form: Literal["dual", "dp"]
    """DualDICE's saddle point, or repeated regression on the flow that clipped weights pass on."""
    weight_cap: PositiveFloat
    """With form=dp, the largest d_π/μ that flows on. What is cut off counts as a reward of 0 for ever."""


class SquaredFlow(WeightObjective):
    def closed_form(self, fit: PolicyEvaluation) -> Value:
        for solution in fit.solutions if self.settings.form == "dp" else ():
            solution.occupancies = clipped_occupancies(solution, self.settings.weight_cap / fit.per_step)
        return super().closed_form(fit)

    def build_rivals(self, networks: Networks) -> list[Critic]:
        problem, dual = self.problem, self.settings.form == "dual"
        self.cap = self.settings.weight_cap / (problem.occupancy_scale * problem.effective_horizon)
        self.iterated = networks.critic("nu", hidden=WIDTHS) if dual else self.w  # DualDICE's is ν/H − 1
        self.earlier = networks.target("weight_target", self.iterated)
        return [self.iterated] * dual

    def weight_loss(self, batch: Batch, pair: Pair, following: Pair, starts: Pair) -> Tensor:
        soft_update(self.earlier, self.iterated, TARGET_RATE)
        weights, horizon = 1 + self.w(*pair), self.problem.effective_horizon
        if self.settings.form == "dp":
            inflows = (1 + self.earlier(*pair)).clamp(0, self.cap) * batch.discounts * (1 + self.w(*following))
            return weight_iteration_loss(weights, 1 + self.w(*starts), inflows, horizon)
        # ν is the critic of the reward w, and minimises ½·E[w²] − E_d0[ν]/H.
        values, start_values = (horizon * (1 + self.iterated(*at)) for at in (pair, starts))
        targets, backups = (batch.discounts * horizon * (1 + net(*following)) for net in (self.earlier, self.iterated))
        loss = minimax_bellman_loss(values, targets, backups, weights) / 2 - start_values.mean() / horizon
        return loss + regression_loss(weights, values - targets)


class DICE(Estimator):
    algo, schema, objective = "dice", DICESettings, SquaredFlow
