"""The sampling error of a fitted value.

To first order that error is E_d0[q(s, π)] − J + E_n[w·δ]: noise in the start states, and noise in the Bellman
errors of the true critic. A fitted critic hides some of the second, all of it at a pair that was logged once, so each
transition also counts its leverage times the errors' pooled variance. And a rare outcome may not have met the policy
yet, so one more transition counts too, of typical weight and with the largest error that was logged.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from offrl_torch.linear.basis import Basis
from offrl_torch.linear.lstdq import Stage

DRAWS = 400
NUMBERS_AT_ONCE = 1 << 22
MOST_CLUSTERS = NUMBERS_AT_ONCE // DRAWS  # more are merged, which leaves them independent


class Influence(NamedTuple):
    terms: np.ndarray  # each episode's share of the error
    hidden: float  # the variance that the terms do not show

    def standard_error(self, clusters: np.ndarray) -> float:
        sums = np.bincount(clusters, self.terms)
        return float(np.sqrt(sums @ sums * len(sums) / max(len(sums) - 1, 1) + self.hidden))

    @classmethod
    def mean(cls, parts: list[Influence]) -> Influence:
        """Of the mean of several estimates from the same episodes."""
        return cls(np.mean([part.terms for part in parts], 0), float(np.mean([part.hidden for part in parts])))


def influence(basis: Basis, start_values: np.ndarray, stages: Iterable[Stage]) -> Influence:
    """Episodes may be few, so the variance is never put below that of independent transitions."""
    (shares, unseen), rare = np.zeros((2, len(basis.data))), 0.0
    for weights, errors in stages:
        shares += weights * errors / len(errors)
        unseen += np.abs(weights) * pooled_deviation(basis, errors) / len(errors)
        rare += np.abs(errors).max() * (weights @ weights) / max(np.abs(weights).sum(), 1e-300) / len(errors)
    starts = (start_values - start_values.mean()) / len(start_values)
    terms = starts + np.bincount(basis.data.row_episodes, shares - shares.mean(), len(starts))
    shortfall = max(shares @ shares + starts @ starts - terms @ terms, 0)
    return Influence(terms, float(shortfall + unseen**2 @ basis.leverages + rare**2))


def pooled_deviation(basis: Basis, errors: np.ndarray) -> float:
    """A class that can fit every transition leaves nothing to measure, so the rewards' own spread stands in."""
    freedom = len(errors) - basis.rank
    return float(np.sqrt(errors @ errors / freedom) if freedom > 0 else basis.data.rewards.std())


class Bootstrap:
    """A multiplier bootstrap over episodes or groups. Its draws for the start states and each stage go together."""

    def __init__(self, basis: Basis, seed: int) -> None:
        self.basis, self.seed = basis, seed
        self.clusters = basis.data.clusters % MOST_CLUSTERS
        at_once = int(np.clip(NUMBERS_AT_ONCE // max(basis.rows_at_once, basis.size), 1, DRAWS))
        self.sizes = np.diff([*range(0, DRAWS, at_once), DRAWS])

    def starts(self, start_values: np.ndarray) -> np.ndarray:
        """Draws of the error of their mean."""
        centred = np.bincount(self.clusters, start_values - start_values.mean()) / len(start_values)
        return np.concatenate([centred @ multipliers for multipliers, _ in self._multipliers()])

    def errors(self, errors: np.ndarray, tests: Basis) -> Iterator[np.ndarray]:
        """Blocks of draws of E_n[ψ·δ(Q^π)], one a column, for the features ψ of `tests`."""
        basis, clusters = self.basis, self.clusters[self.basis.data.row_episodes]
        shown = 1 - 1 / (basis.data.clusters.max() + 1)  # fitted errors sum to 0, which hides one cluster's worth
        unseen = np.sqrt(basis.leverages * pooled_deviation(basis, errors) ** 2 + (1 - shown) * errors**2)

        def noise(multipliers: np.ndarray, rng: np.random.Generator, rows: slice) -> np.ndarray:
            own = multipliers[clusters[rows]]
            signs = 2 * rng.integers(2, size=own.shape, dtype=np.int8) - 1
            return errors[rows, None] * own + unseen[rows, None] * signs

        for multipliers, rng in self._multipliers():
            yield tests.mean_of(partial(noise, multipliers, rng))

    def _multipliers(self) -> Iterator[tuple[np.ndarray, np.random.Generator]]:
        for block, size in enumerate(self.sizes):
            rng = np.random.default_rng([self.seed, block])
            yield rng.normal(size=(self.clusters.max() + 1, size)), rng
