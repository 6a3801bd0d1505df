"""What every estimator reports, and the interval that follows from it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from offrl_torch.linear.noise import Influence

FEWEST_EFFECTIVE = 10  # samples; with fewer, their own spread says nothing
APPROXIMATE = "approximate: a normal limit over episodes, widened where the logs do not cover the policy"


class Interval(NamedTuple):
    value: float
    lower: float
    upper: float


@dataclass(frozen=True)
class Finding:
    value: float
    influence: Influence
    below: float = 0.0  # how far the truth may lie under the value for other reasons than sampling
    above: float = 0.0
    bounds: tuple[float, float] | None = None  # for a method that makes an interval of its own
    basis: str = APPROXIMATE
    diagnostics: dict[str, float] = field(default_factory=dict)
    weights: np.ndarray = field(default_factory=lambda: np.ones(1))
    notes: tuple[str, ...] = ()

    def interval(self, clusters: np.ndarray, level: float, possible: tuple[float, float]) -> Interval:
        """It stays in the `possible` range, unless the value itself does not."""
        margin = self._margin(self.influence, clusters, level)
        lower, upper = self.bounds or (self.value - self.below - margin, self.value + self.above + margin)
        least, most = min(possible[0], self.value), max(possible[1], self.value)
        return Interval(self.value, float(np.clip(lower, least, self.value)), float(np.clip(upper, self.value, most)))

    def less(self, other: "Finding", clusters: np.ndarray, level: float, possible: tuple[float, float]) -> Interval:
        """This value less another from the same episodes, whose shared noise cancels."""
        ours, theirs = (finding.interval(clusters, level, possible) for finding in (self, other))
        value, lower, upper = ours.value - theirs.value, ours.lower - theirs.upper, ours.upper - theirs.lower
        if self.bounds is None:
            paired = Influence(
                self.influence.terms - other.influence.terms, self.influence.hidden + other.influence.hidden
            )
            margin = self._margin(paired, clusters, level)
            lower = max(lower, value - self.below - other.above - margin)
            upper = min(upper, value + self.above + other.below + margin)
        return Interval(value, float(lower), float(upper))

    @staticmethod
    def _margin(influence: Influence, clusters: np.ndarray, level: float) -> float:
        """Student's, with fewer degrees of freedom where a few clusters make most of the variance."""
        squares = np.bincount(clusters, influence.terms) ** 2
        error = influence.standard_error(clusters)
        if not np.isfinite(error) or not error:
            return error if error == 0 else np.inf
        spread = float(np.sum((squares / error**2) ** 2)) - 1 / len(squares)
        freedom = np.clip(2 / max(spread, 1e-12), 2, max(len(squares) - 1, 2))
        return float(stdtrit(freedom, (1 + level) / 2) * error)
