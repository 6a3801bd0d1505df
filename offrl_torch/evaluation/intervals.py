"""From scores to the interval of a value, or of a paired difference."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit

from offrl_torch.evaluation.problem import Problem
from offrl_torch.evaluation.scores import FEWEST_EFFECTIVE, Scores
from offrl_torch.linear import Influence

MUCH = 0.05  # of a policy. If more lies outside the logs, the logged range is no guide to it
HEAVY = 0.5  # the tail index above which the variance is infinite. From 1 the mean is too
FEWEST_IN_TAIL = 15


class Interval(NamedTuple):
    """An open end is infinite."""

    value: float
    lower: float
    upper: float


class Intervals:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.level, self.clusters = problem, problem.settings.level, problem.data.clusters
        rewards, stated = problem.whole.rewards, problem.settings.reward_range
        self.unstated = np.array([end is None for end in stated])
        self.tails = [tail(sign * rewards) for sign in (-1, 1)]
        self.unseen = np.ptp(rewards) - np.ptp(problem.data.rewards)  # extremes that the judged episodes lack
        whole = problem.whole
        lengths_matter = rewards[0] and whole.terminations.any() and np.ptp(whole.episode_lengths)
        self.is_constant = not np.ptp(rewards) and not lengths_matter

    def of(self, scores: Scores) -> Interval:
        """It stays in the possible range, unless the value itself does not."""
        value, (below, above) = scores.value, self._margins(scores.influence, scores)
        lower, upper = scores.bounds or (value - scores.below - below, value + scores.above + above)
        (least, most), (opens_below, opens_above) = self._range(value, below, above), self.open_ends(scores)
        return Interval(
            value,
            -math.inf if opens_below else float(np.clip(lower, min(least, value), value)),
            math.inf if opens_above else float(np.clip(upper, value, max(most, value))),
        )

    def difference(self, first: Scores, second: Scores) -> Interval:
        """The first value less the second. They are from the same episodes, so their shared noise cancels."""
        ours, theirs = self.of(first), self.of(second)
        value, lower, upper = ours.value - theirs.value, ours.lower - theirs.upper, ours.upper - theirs.lower
        if first.bounds is None and second.bounds is None:
            parts = first.influence, second.influence
            paired = Influence(parts[0].terms - parts[1].terms, parts[0].hidden + parts[1].hidden)
            below, above = self._margins(paired, first, second)
            lower = max(lower, value - first.below - second.above - below) if lower > -math.inf else lower
            upper = min(upper, value + first.above + second.below + above) if upper < math.inf else upper
        return Interval(value, float(lower), float(upper))

    def open_ends(self, scores: Scores) -> np.ndarray:
        """Rewards that never vary, or a handful of them, show nothing of how large another one might be."""
        return self.unstated & (scores.outside > MUCH or self.is_constant or len(self.problem.whole) < FEWEST_EFFECTIVE)

    def _range(self, value: float, *margins: float) -> tuple[float, float]:
        """A logged extreme that occurred once is probably not the limit, so there sampling error may pass it."""
        rewards, (low, high) = self.problem.whole.rewards, self.problem.possible
        once = self.unstated & [(rewards == edge).sum() == 1 for edge in (rewards.min(), rewards.max())]
        below, above = once * np.nan_to_num(np.array(margins), posinf=0)
        return min(low, value - below), max(high, value + above)

    def _margins(self, influence: Influence, first: Scores, second: Scores | None = None) -> np.ndarray:
        """Below and above the value: Student's, at least the rule of three, and then what heavy tails may hide."""
        each, spread = [first, second] if second else [first], np.ptp(self.problem.whole.rewards)
        largest = max(scores.unseen + scores.resolution * self.unseen for scores in each)
        if max(influence.standard_error(self.clusters), largest) < 1e-6 * self.problem.size:  # no residual was seen
            stated = [end for end in self.problem.settings.reward_range if end is not None]
            largest = first.resolution * (spread or np.ptp([*stated, self.problem.whole.rewards[0]]))
        margins = np.maximum(student(influence, self.clusters, self.level), -math.log((1 - self.level) / 2) * largest)
        hidden = np.array(
            [extreme * min(index / max(1 - index, 1e-9), 10) * (index > HEAVY) for index, extreme in self.tails]
        )
        return margins + first.resolution * hidden + (second.resolution * hidden[::-1] if second else 0)


def student(influence: Influence, clusters: np.ndarray, level: float) -> np.ndarray:
    """Margins below and above, with Satterthwaite's degrees of freedom and the Cornish-Fisher term for skewness."""
    error = influence.standard_error(clusters)
    if not np.isfinite(error) or not error:
        return np.full(2, error if error == 0 else np.inf)
    sums = np.bincount(clusters, influence.terms) / error
    freedom = np.clip(2 / max(np.sum(sums**4) - 1 / len(sums), 1e-12), 2, max(len(sums) - 1, 2))
    normal, quantile = ndtri((1 + level) / 2), stdtrit(freedom, (1 + level) / 2)
    shift = np.sum(sums**3) * (2 * normal**2 + 1) / 6
    return error * np.maximum(quantile + np.array([-shift, shift]), normal)


def tail(values: np.ndarray) -> tuple[float, float]:
    """A lower bound on the upper tail's Pareto index, and the largest excess over the median.

    Hill's log spacings are exponential with the index as their mean. Their median ignores one gap between clusters.
    """
    excesses = np.sort(values[values > np.median(values)] - np.median(values))[::-1]
    count = int(min(2 * len(values) ** 0.5, len(excesses) / 5))
    if count < FEWEST_IN_TAIL:
        return 0.0, 0.0
    spacings = -np.diff(np.log(excesses[: count + 1])) * np.arange(1, count + 1)
    return float(np.median(spacings) / -math.log(betaincinv(count / 2, count / 2, 0.025))), float(excesses[0])
