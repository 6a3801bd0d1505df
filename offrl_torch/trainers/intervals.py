"""Estimators whose answer is an interval: the version space, the minimax value interval, and Zhou's.

With networks, the classes are the last layers of a critic and a weight network that were trained against each other.
The bounds then hold for those linear classes, and not for every function that the networks could have learned.
"""

from typing import Annotated, Any

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from offrl_torch.data.dataset import Dataset
from offrl_torch.data.units import possible_range
from offrl_torch.engine import classes
from offrl_torch.engine.settings import LEVEL
from offrl_torch.linear.basis import Basis, Plan
from offrl_torch.linear.bounds import End
from offrl_torch.linear.dense import DenseBasis
from offrl_torch.linear.detection import Detection, Name
from offrl_torch.linear.games import Game
from offrl_torch.linear.lstdq import Solution
from offrl_torch.trainers import target_policy
from offrl_torch.trainers.brm import BRMEstimator, BRMEstimatorSettings
from offrl_torch.trainers.target_policy import Target


class IntervalSettings(BRMEstimatorSettings):
    level: Annotated[float, Field(gt=0, lt=1)] = LEVEL
    """The chance that the interval holds the value."""


class IntervalEstimator(BRMEstimator):
    """Its critic's diagnostics hold `lower` and `upper`. Its value is LSTDQ's, brought inside them."""

    settings: IntervalSettings
    arguments = ("weight_features",)

    def __init__(
        self,
        data: Dataset,
        policy: Target,
        weight_features: classes.Given | None = None,
        **settings: Any,
    ) -> None:
        """`weight_features` gives the weights a linear class of their own. By default they share the critic's."""
        super().__init__(data, policy, **settings)
        self.rivals = 1 if self.settings.independent else target_policy.rivals(self.policy, data)
        self.weight_class = None
        if weight_features is not None:
            if not self.features or self.horizon:
                raise ValueError("weight_features needs features for the critic too, and no horizon")
            self.weight_class = classes.features(data, self.codec, weight_features, self.settings.seed)

    def ends(self, lower: End, upper: End) -> dict[str, float]:
        raise NotImplementedError

    def value(self, basis: Basis, solutions: list[Solution]) -> tuple[float, dict[str, float]]:
        value = super().value(basis, solutions)[0]
        if not self.finished:
            return value, {}
        own = self.weight_class
        tests = DenseBasis(self.data, self.codec, self.settings.gamma, own, False) if own else None
        found = [self._bounds(plan, solution, tests) for plan, solution in zip(self.plans, solutions, strict=True)]
        facts = {name: float(np.mean([each[name] for each in found])) for name in found[0]}
        return float(np.clip(value, facts["lower"], facts["upper"])), facts

    def _bounds(self, plan: Plan, solution: Solution, tests: DenseBasis | None) -> dict[str, float]:
        rival, level = None, 1 - (1 - self.settings.level) / (len(self.plans) * self.rivals)
        if tests and isinstance(self.basis, DenseBasis):
            rival = tests, Game(self.basis, tests, plan(0), max(*map(abs, self.range), 1e-100))
        low, high = possible = possible_range(self.data, self.settings.gamma, self.horizon)
        gaps = self.basis.unlogged.any()
        ends = [
            End(self.solution_with(plan, edge) if gaps else solution, sign, level, self.settings.seed, rival)
            for sign, edge in zip((-1, 1), possible, strict=True)
        ]
        found, loops, rounding = self.ends(*ends), self.trapped * (high - low), 1e-9 * max(map(abs, possible))
        if max(found["lower"], low) > min(found["upper"], high) + rounding:  # no critic of the class fits the data
            found = {name: low if "lower" in name else high for name in found}
        return {
            name: float(np.clip(end + (-loops if "lower" in name else loops), low, high)) for name, end in found.items()
        }


class VersionSpaceSettings(IntervalSettings):
    epsilon: NonNegativeFloat | None = None
    """The largest Bellman loss in the version space, in squared reward units. By default it is bootstrapped."""


class VersionSpace(IntervalEstimator):
    schema = VersionSpaceSettings
    settings: VersionSpaceSettings

    def ends(self, lower: End, upper: End) -> dict[str, float]:
        return {
            "lower": lower.version_space(self.settings.epsilon),
            "upper": upper.version_space(self.settings.epsilon),
        }


class MinimaxIntervalSettings(IntervalSettings):
    weight_bound: PositiveFloat = 10.0
    """With `weight_features`, the largest root mean square of d_π/μ in their class."""


class MinimaxInterval(IntervalEstimator):
    """It holds J(π) if either class is right. Which of the two problems gives the lower end depends on which."""

    schema = MinimaxIntervalSettings
    settings: MinimaxIntervalSettings

    def ends(self, lower: End, upper: End) -> dict[str, float]:
        found = [end.minimax(self.settings.weight_bound / self.per_step) for end in (lower, upper)]
        return {
            "lower": min(value - margin for value, margin in found),
            "upper": max(value + margin for value, margin in found),
            "bias_lower": min(value for value, _ in found),
            "bias_upper": max(value for value, _ in found),
        }


class BiLevelIntervalSettings(IntervalSettings):
    detection: Name = "quadratic"
    """The measure of distribution shift: quadratic, kl, renyi or bhattacharyya."""
    order: Annotated[float, Field(gt=0, le=4)] = 1.5
    """The α of renyi."""
    penalty: PositiveFloat = 1.0
    """λ, as a multiple of the one that makes the interval narrowest."""


class BiLevelInterval(IntervalEstimator):
    schema = BiLevelIntervalSettings
    settings: BiLevelIntervalSettings

    def ends(self, lower: End, upper: End) -> dict[str, float]:
        detection = Detection.named(self.settings.detection, self.settings.order)
        (least, below), (most, above) = (end.bilevel(detection, self.settings.penalty) for end in (lower, upper))
        return {"lower": least - below, "upper": most + above, "bias_lower": least, "bias_upper": most}
