"""The version space's interval: the least and the greatest J_q among the critics that fit the data.

With networks, the classes are the last layers of a critic and a weight network that were trained against each other.
The bounds then hold for those linear classes, and not for every function that the networks could have learned.
"""

from typing import Annotated, Any, cast

import numpy as np
from pydantic import Field, NonNegativeFloat

from offrl_torch.base import Estimator
from offrl_torch.data import possible_range
from offrl_torch.engine import CODE, TrainingProblem
from offrl_torch.function_classes import Networks
from offrl_torch.function_classes.linear import Given
from offrl_torch.linear import DenseBasis, End, Plan, Solution
from offrl_torch.linear.games import Game
from offrl_torch.nets import Critic
from offrl_torch.policies import TargetPolicy
from offrl_torch.solvers.evaluation import NEEDS_FEATURES, PolicyEvaluation, Value
from offrl_torch.trainers.brm_estimator import BellmanResidual, BRMEstimatorSettings

ARGUMENTS = (*CODE, "weight_features")


class IntervalSettings(BRMEstimatorSettings):
    level: Annotated[float, Field(gt=0, lt=1)]
    """The confidence level."""


class VersionSpaceSettings(IntervalSettings):
    epsilon: NonNegativeFloat | None
    """The largest Bellman loss in the version space, in squared reward units. With null it is bootstrapped."""


class IntervalObjective(BellmanResidual):
    """Its critic's diagnostics hold `lower` and `upper`. Its value is LSTDQ's, brought inside them."""

    def __init__(self, problem: TrainingProblem, settings: Any, weight_features: Given | None) -> None:
        """`weight_features` gives the weights a linear class of their own. By default they share the critic's."""
        super().__init__(problem, settings)
        self.weight_features = weight_features

    def ends(self, lower: End, upper: End) -> dict[str, float]:
        raise NotImplementedError

    def closed_form(self, fit: PolicyEvaluation) -> Value:
        value = super().closed_form(fit)[0]
        if not fit.finished:
            return value, {}
        tests = None if self.weight_features is None else fit.weight_basis(self.weight_features)
        found = [self._bounds(fit, *member, tests) for member in zip(fit.plans, fit.solutions, strict=True)]
        facts = {name: float(np.mean([each[name] for each in found])) for name in found[0]}
        return float(np.clip(value, facts["lower"], facts["upper"])), facts

    def build(self, networks: Networks, policy: TargetPolicy) -> list[Critic]:
        if self.weight_features is not None:
            raise ValueError(NEEDS_FEATURES)
        return super().build(networks, policy)

    def _bounds(
        self, fit: PolicyEvaluation, plan: Plan, solution: Solution, tests: DenseBasis | None
    ) -> dict[str, float]:
        problem, critics = self.problem, cast(DenseBasis, fit.basis)
        level = 1 - (1 - self.settings.level) / (len(fit.plans) * (1 + fit.holdout.rivals))
        rival = (tests, Game(critics, tests, plan(0), max(*map(abs, problem.range), 1e-100))) if tests else None
        low, high = possible = possible_range(problem.data, problem.gamma, problem.horizon)
        gaps = fit.basis.unlogged.any()
        ends = [
            End(fit.solution_with(plan, edge) if gaps else solution, sign, level, self.settings.seed, rival)
            for sign, edge in zip((-1, 1), possible, strict=True)
        ]
        found, loops, rounding = self.ends(*ends), fit.trapped * (high - low), 1e-9 * max(map(abs, possible))
        if max(found["lower"], low) > min(found["upper"], high) + rounding:  # no critic of the class fits the data
            found = {name: low if "lower" in name else high for name in found}
        return {
            name: float(np.clip(end + (-loops if "lower" in name else loops), low, high)) for name, end in found.items()
        }


class Extremes(IntervalObjective):
    def ends(self, lower: End, upper: End) -> dict[str, float]:
        epsilon = self.settings.epsilon
        return {"lower": lower.version_space(epsilon), "upper": upper.version_space(epsilon)}


class VersionSpace(Estimator):
    algo, schema, objective, arguments = "version_space", VersionSpaceSettings, Extremes, ARGUMENTS
