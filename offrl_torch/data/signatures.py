"""Coarse hashes of a dataset, by which a rounded, rescaled, shortened or thinned copy of it is recognised.

Episodes whose numbers fall in the same bins have the same hash. An independent sample shares hashes with the dataset
as often as the dataset's own episodes do with each other, and a copy more often. That is a permutation test.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Discrete

from offrl_torch.data.columns import chunks
from offrl_torch.data.dataset import Dataset

PREFIXES = (1, 2, 4, 16)  # the first steps of an episode that are hashed together. 0 stands for each row by itself
WIDTHS = (1.0, 0.12, 0.01)  # of bins, in mean absolute deviations
DECIMALS = (0, 1, 2)
OFFSET = 0.371  # of the bins, so that no edge lies at a mean
MOST_COLUMNS, MOST_HASHES = 16, 2048  # of observations; and the smallest hashes that are kept of each kind
FEW_VALUES = 50  # in a column. With no more, episodes recur, and a small new sample looks just like a thinned copy
SURE = 4.0  # standard deviations
ODD = np.int64(0x2545F4914F6CDD1D)
Arrays = dict[str, np.ndarray]


class _Steps(NamedTuple):
    """The first steps of each episode."""

    labels: np.ndarray  # a hash of each row's discrete parts
    numbers: np.ndarray  # its other parts, the reward last
    episodes: np.ndarray
    whole: bool  # whether an episode has one hash, or one for each row

    @classmethod
    def of(cls, data: Dataset, prefix: int) -> _Steps:
        rows = np.flatnonzero(data.row_steps < (prefix or len(data)))
        labels, numbers = data.row_steps[rows] * bool(prefix), []
        for column, space in ((data.observations, data.observation_space), (data.actions, data.action_space)):
            flat = column.reshape(len(data), -1)
            if isinstance(space, Discrete):
                labels = mixed(labels) + flat[rows, 0]
            else:
                numbers.append(flat[:, :: -(-flat.shape[1] // MOST_COLUMNS)][rows])
        return cls(labels, np.column_stack([*numbers, data.rewards[rows]]), data.row_episodes[rows], bool(prefix))

    @property
    def moments(self) -> np.ndarray:
        mean = self.numbers.mean(0)
        spread = np.array([np.abs(column - centre).mean() for column, centre in zip(self.numbers.T, mean, strict=True)])
        return np.stack([mean, np.where(spread > 1e-9 * np.abs(mean), spread, 1e30)])

    def counts(self, moments: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """For each way of binning, the distinct hashes and how many episodes have each."""
        for width in WIDTHS if self.whole else WIDTHS[1:2]:
            yield f"width {width}", self._counted(partial(_bins, moments, width))
        for decimals in DECIMALS if self.whole else ():
            yield f"decimals {decimals}", self._counted(partial(_rounded, decimals))

    def _counted(self, binned: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        keys = mixed(np.arange(self.numbers.shape[1]))
        sums = [binned(self.numbers[at]).clip(-1e18, 1e18).astype(np.int64) @ keys for at in chunks(self.numbers)]
        hashes = mixed(np.concatenate([keys[:0], *sums]) + mixed(self.labels))
        if self.whole:
            hashes = mixed(np.add.reduceat(hashes, np.flatnonzero(np.diff(self.episodes, prepend=-1))))
        else:
            hashes = hashes[np.unique(hashes + self.episodes, return_index=True)[1]]
        return np.stack(np.unique(hashes >> 32, return_counts=True)).astype(np.int32)


def of(data: Dataset) -> Arrays:
    found = {}
    for prefix in _prefixes(data):
        steps = _Steps.of(data, prefix)
        found[f"{prefix}/moments"] = moments = steps.moments
        found |= {f"{prefix}/{name}": counts[:, :MOST_HASHES] for name, counts in steps.counts(moments)}
    sample = np.sort(_Steps.of(data, PREFIXES[-1]).numbers[:8192], 0)
    return found | {"recurring": np.array((np.diff(sample, axis=0) != 0).sum(0).max() < FEW_VALUES)}


def resembles(stored: Arrays, data: Dataset, asked: np.ndarray) -> bool:
    """Whether the `asked` episodes share some with the stored dataset, or cannot be told from a part of it."""
    prefixes = [prefix for prefix in _prefixes(data) if f"{prefix}/moments" in stored]
    for prefix in prefixes:
        steps, theirs = _Steps.of(data, prefix), stored[f"{prefix}/moments"]
        own, rows = steps.moments, asked[steps.episodes]
        steps = _Steps(steps.labels[rows], steps.numbers[rows], steps.episodes[rows], steps.whole)
        if own.shape != theirs.shape:
            return True
        ratio = np.where((own[1] < 1e30) & (theirs[1] < 1e30), own[1] / theirs[1], 1)
        converted = theirs * 10 ** np.rint(np.log10(ratio))  # the same units, or cents
        rewards = own[:, -1], own[:, -1] * [1, -1]  # in other units, or turned into costs
        for moments in (converted, own, *(np.column_stack([converted[:, :-1], each]) for each in rewards)):
            for name, counts in steps.counts(moments):
                old, new = _aligned(stored[f"{prefix}/{name}"], counts)
                finest = name == f"width {WIDTHS[-1]}" and prefix == max(prefixes)
                if _too_alike(old, new, steps.whole) or (finest and stored["recurring"] and (new <= old).all()):
                    return True
    return False


def mixed(values: np.ndarray) -> np.ndarray:
    for _ in range(2):
        values = (values ^ (values >> 29) ^ 0x9E3779B9) * ODD
    return values


def _bins(moments: np.ndarray, width: float, numbers: np.ndarray) -> np.ndarray:
    return np.floor((numbers - moments[0]) / moments[1] / width + OFFSET)


def _rounded(decimals: int, numbers: np.ndarray) -> np.ndarray:
    return np.rint(numbers * 10**decimals)


def _prefixes(data: Dataset) -> list[int]:
    longest = data.episode_lengths.max()
    return [*(prefix for prefix in PREFIXES if prefix <= longest), 0]


def _aligned(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """The two counts of each hash, among those small enough to have been kept."""
    new = new[:, new[0] <= old[0, -1]] if old.shape[1] == MOST_HASHES else new
    hashes = np.union1d(old[0], new[0])
    return np.array([np.bincount(np.searchsorted(hashes, side[0]), side[1], len(hashes)) for side in (old, new)])


def _too_alike(old: np.ndarray, new: np.ndarray, independent: bool) -> bool:
    """By the share of each item's equals that lie in the other sample, against its mean if the two were shuffled.

    Rows of one episode are not independent, so for them a large part of the smaller sample must match.
    """
    total, share, both = (old + new).sum(), new.sum() / (old + new).sum(), (old + new)[old + new > 1]
    matches, spread = (old * new / np.maximum(old + new - 1, 1)).sum(), share * (1 - share)
    excess = matches - both.sum() * spread * total / max(total - 1, 1)
    variance = (1 - 2 * share) ** 2 * spread * both.sum() * (1 - both.sum() / total)
    variance += 2 * spread**2 * (both / (both - 1)).sum()
    return bool(excess > 1 + SURE * variance**0.5 and (independent or excess > min(old.sum(), new.sum()) / 5))
