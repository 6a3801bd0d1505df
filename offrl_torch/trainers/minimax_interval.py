"""The minimax value interval (survey, section 6.1). It holds J(π) if either function class is right."""

from pydantic import PositiveFloat

from offrl_torch.base import Estimator
from offrl_torch.linear import End
from offrl_torch.trainers.version_space import ARGUMENTS, IntervalObjective, IntervalSettings


class MinimaxIntervalSettings(IntervalSettings):
    weight_bound: PositiveFloat
    """With `weight_features`, the largest root mean square of d_π/μ in their class."""


class MinimaxBounds(IntervalObjective):
    def ends(self, lower: End, upper: End) -> dict[str, float]:
        """Which of the two problems gives the lower end depends on which class is right."""
        found = [end.minimax(self.settings.weight_bound / self.problem.occupancy_scale) for end in (lower, upper)]
        return {
            "lower": min(value - margin for value, margin in found),
            "upper": max(value + margin for value, margin in found),
            "bias_lower": min(value for value, _ in found),
            "bias_upper": max(value for value, _ in found),
        }


class MinimaxInterval(Estimator):
    algo, schema, objective, arguments = "minimax_interval", MinimaxIntervalSettings, MinimaxBounds, ARGUMENTS
