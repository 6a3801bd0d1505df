"""Gaps in the logged observations, such as the walls of a maze. Models can agree there, and all be wrong."""

from itertools import combinations

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

MOST_COLUMNS, MOST_PAIRS = 128, 32
BINS = 1.5  # times the cube root of the number of observations
MOST_MISSES = 2e-4  # the share of the models' predictions that may fall in a pair's gaps
ENCLOSING = 10  # observations on each side of an empty cell. With fewer, it may lie in a thinning tail


class Gaps:
    """The empty cells of each two columns' histogram that lie between logged observations.

    A pair is left out if the models' own predictions of the logged steps fall there, as they do between a contact
    force's two modes. A rollout could not avoid such a gap.
    """

    def __init__(self, logged: Tensor, predicted: Tensor) -> None:
        self.bins, self.least = round(BINS * len(logged) ** (1 / 3)), logged.amin(0)
        self.width = (logged.amax(0) - self.least).clamp(min=1e-6) / self.bins
        cells, guesses = (self._cells(each).cpu().numpy().T.copy() for each in (logged, predicted))
        depths = {}
        for i, j in combinations(range(len(cells)), 2):
            counts = np.bincount(cells[i] * self.bins + cells[j], minlength=self.bins**2)
            found = _depths(counts.reshape(self.bins, -1)).ravel()
            if found.any() and (found[guesses[i] * self.bins + guesses[j]] > 0).sum() <= MOST_MISSES * len(predicted):
                depths[i, j] = found
        kept = sorted(depths, key=lambda pair: -depths[pair].sum())[:MOST_PAIRS]
        self.pairs = torch.tensor(kept, dtype=torch.long, device=logged.device).view(-1, 2)
        self.tables = torch.tensor(np.array([depths[pair] for pair in kept])).to(logged)

    def depth(self, observations: Tensor) -> Tensor:
        """How many cells deep each observation lies in a gap, for the pair of columns in which it lies deepest."""
        if not len(self.pairs):
            return torch.zeros_like(observations[:, 0])
        first, second = self._cells(observations).T[self.pairs].unbind(1)
        return self.tables.gather(1, first * self.bins + second).amax(0)

    def _cells(self, observations: Tensor) -> Tensor:
        return ((observations - self.least) / self.width).clamp(0, self.bins - 1).long()


def _depths(counts: np.ndarray) -> np.ndarray:
    """A cell next to a logged one has depth 0, which forgives a model's small errors.

    Values that a column never takes, as between those of a count, are no gap.
    """
    enclosed = _enclosed(counts) | _enclosed(counts.T).T | _enclosed_diagonally(counts)
    enclosed |= _enclosed_diagonally(counts[::-1])[::-1]
    possible = np.outer(counts.any(1), counts.any(0))
    return np.float32(enclosed * possible * (ndimage.distance_transform_edt(counts == 0) - 1).clip(min=0))


def _enclosed(counts: np.ndarray) -> np.ndarray:
    """Along each column."""
    before = counts.cumsum(0)
    return np.minimum(before, before[-1] - before) >= ENCLOSING


def _enclosed_diagonally(counts: np.ndarray) -> np.ndarray:
    rows, columns = np.indices(counts.shape)
    sheared = np.zeros((len(counts), 2 * len(counts)), int)
    sheared[rows, rows + columns] = counts
    return _enclosed(sheared)[rows, rows + columns]
