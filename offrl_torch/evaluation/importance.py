"""Importance sampling over episodes of any length (survey, section 2). Weights are kept as logarithms."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from offrl_torch.data import Dataset

LARGEST_LOG = 150.0  # of an unnormalised weight, so that its fourth power is finite
NEGLIGIBLE_TAIL = 1e-4  # of the value
NEVER = -1e6  # the logarithm of a weight of 0


class Sums(NamedTuple):
    value: float
    terms: np.ndarray  # each episode's share of the error


class Episodes:
    """The first `horizon` steps of each logged episode, with the target policy's cumulative weights."""

    def __init__(self, data: Dataset, log_ratios: np.ndarray, gamma: float, horizon: int | None) -> None:
        """`log_ratios` holds log π(a | s) − log μ(a | s) of each row."""
        steps = data.row_steps
        self.rows = np.flatnonzero(steps < ((horizon or math.inf) if gamma else 1))
        self.steps, self.episodes = steps[self.rows], data.row_episodes[self.rows]
        self.firsts = np.flatnonzero(self.steps == 0)
        self.lasts = np.append(self.firsts[1:], len(self.rows)) - 1
        self.discounts = (gamma ** np.arange(self.steps.max() + 1))[self.steps]
        self.longest = int(self.steps.max()) + 1
        lasts = self.lasts[~data.terminations[self.rows[self.lasts]]]
        counts = (self.discounts[lasts] * gamma > NEGLIGIBLE_TAIL) & (self.steps[lasts] + 1 != horizon)
        self.cuts = lasts[counts]  # among `rows`, those after which an episode was cut while its future still counted
        never = log_ratios[self.rows] <= NEVER
        self.logs = np.where(self._running(never) > 0, NEVER, self._running(np.where(never, 0, log_ratios[self.rows])))

    def total(self, values: np.ndarray) -> np.ndarray:
        """Each episode's discounted sum of a value for each of `rows`."""
        return np.add.reduceat(self.discounts * values, self.firsts)

    def whole(self, values: np.ndarray, weighted: bool) -> Sums:
        """Each episode's sum takes its last weight."""
        returns, count = self.total(values), len(self.firsts)
        if weighted:
            shares = self.final_weights / count
            return Sums(float(shares @ returns), shares * (returns - shares @ returns))
        samples = np.exp(self.logs[self.lasts].clip(max=LARGEST_LOG)) * returns
        return Sums(float(samples.mean()), (samples - samples.mean()) / count)

    def per_decision(self, values: np.ndarray, weighted: bool) -> Sums:
        """Each step's value takes the weight up to that step. An episode that is over keeps its last weight."""
        count = len(self.firsts)
        if not weighted:
            samples = self.total(np.exp(self.logs.clip(max=LARGEST_LOG)) * values)
            return Sums(float(samples.mean()), (samples - samples.mean()) / count)
        totals = self._log_totals(1)
        shares = np.exp(self.logs - totals[self.steps]) * (self.logs > NEVER)
        means = np.bincount(self.steps, shares * self.discounts * values)
        terms = np.add.reduceat(shares * (self.discounts * values - means[self.steps]), self.firsts)
        for sign in (1, -1):  # the later means, in which an episode that is over still has a share
            logs = np.log(sign * means, out=np.full(len(means), -np.inf), where=sign * means > 0) - totals
            later = np.append(np.logaddexp.accumulate(logs[::-1])[::-1][1:], -np.inf)
            terms -= sign * np.exp(self.logs[self.lasts] + later[self.steps[self.lasts]])
        return Sums(float(means.sum()), terms)

    @property
    def weights_before(self) -> np.ndarray:
        """Of each row's state: the product of the ratios before it."""
        return np.exp(np.where(self.steps > 0, np.roll(self.logs, 1), 0).clip(max=LARGEST_LOG))

    def survival(self, probs: np.ndarray) -> np.ndarray:
        """That an event has not happened before each row, from its probability in each."""
        logs = np.log1p(-probs.clip(max=1 - 1e-12))
        return np.exp(self._running(logs) - logs)

    @cached_property
    def final_weights(self) -> np.ndarray:
        """Of each episode, with a mean of 1 unless all are 0."""
        logs = self.logs[self.lasts]
        return len(logs) * np.exp(logs - logsumexp(logs)) * (logs > NEVER)

    @property
    def effective_size(self) -> float:
        return float(self.final_weights.sum() ** 2 / max(self.final_weights @ self.final_weights, 1e-300))

    @property
    def shortfall(self) -> float:
        """Of the last weights' mean below 1: the share of the policy's episodes that the logs have yet to show."""
        return max(1 - float(self._mean_weights[0][-1] + self._mean_weights[1][-1]) / 2, 0)

    @property
    def is_consistent(self) -> bool:
        """Weights have a mean of 1. One that is surely far above it shows that the propensities are wrong."""
        return bool((self._mean_weights[0] < 2).all() and self.logs.max() < LARGEST_LOG)

    @cached_property
    def missing(self) -> np.ndarray:
        """A mean that is surely below 1 leaves room for episodes that could not have been logged."""
        return np.maximum.accumulate((1 - self._mean_weights[1]).clip(0, 1))

    @cached_property
    def _mean_weights(self) -> tuple[np.ndarray, np.ndarray]:
        """At each step, the mean weight less and plus three standard errors."""
        count = len(self.firsts)
        mean, square = (np.exp(self._log_totals(power).clip(max=power * LARGEST_LOG)) / count for power in (1, 2))
        margin = 3 * np.sqrt((square / np.maximum(mean, 1e-150) ** 2 - 1).clip(0, count) / count) * mean
        return mean - margin, mean + margin

    def _log_totals(self, power: int) -> np.ndarray:
        """At each step, of the weights of all episodes, raised to `power`."""
        logs, length = power * self.logs, self.steps.max() + 1
        over = np.logaddexp.accumulate(_log_sums(self.steps[self.lasts] + 1, logs[self.lasts], length + 1))[:-1]
        return np.logaddexp(_log_sums(self.steps, logs, length), over)

    def _running(self, values: np.ndarray) -> np.ndarray:
        sums = np.cumsum(values)
        return sums - (sums - values)[self.firsts][self.episodes]


def _log_sums(places: np.ndarray, logs: np.ndarray, length: int) -> np.ndarray:
    peaks = np.full(length, -np.inf)
    np.maximum.at(peaks, places, logs)
    sums = np.bincount(places, np.exp(logs - peaks[places]), length)
    return peaks + np.log(sums, out=np.zeros(length), where=sums > 0)


def bernstein_lower(samples: np.ndarray, cap: float, alpha: float) -> float:
    """Maurer and Pontil's bound on the mean of independent samples ≥ 0. Capping them can only lower it."""
    count, samples, log = len(samples), samples.clip(max=cap), math.log(2 / alpha)
    if count < 2:
        return 0.0
    return float(samples.mean() - math.sqrt(2 * samples.var(ddof=1) * log / count) - 7 * cap * log / (3 * (count - 1)))
