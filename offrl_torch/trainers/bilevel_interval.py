"""Zhou's (2023) confidence interval, whose weights pay for distribution shift through a detection function."""

from typing import Annotated

from pydantic import Field, PositiveFloat

from offrl_torch.base import Estimator
from offrl_torch.linear import End
from offrl_torch.linear.detection import Detection, Name
from offrl_torch.trainers.version_space import ARGUMENTS, IntervalObjective, IntervalSettings


class BiLevelIntervalSettings(IntervalSettings):
    detection: Name
    """The measure of distribution shift: quadratic, kl, renyi or bhattacharyya."""
    order: Annotated[float, Field(gt=0, le=4)]
    """The α of renyi."""
    penalty: PositiveFloat
    """λ, as a multiple of the one that makes the interval narrowest."""


class PenalisedBounds(IntervalObjective):
    def ends(self, lower: End, upper: End) -> dict[str, float]:
        detection = Detection.named(self.settings.detection, self.settings.order)
        (least, below), (most, above) = (end.bilevel(detection, self.settings.penalty) for end in (lower, upper))
        return {"lower": least - below, "upper": most + above, "bias_lower": least, "bias_upper": most}


class BiLevelInterval(Estimator):
    algo, schema, objective, arguments = "bilevel_interval", BiLevelIntervalSettings, PenalisedBounds, ARGUMENTS
