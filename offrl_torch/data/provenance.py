"""Which episodes a policy was trained on, so that it is never judged on them."""

from typing import NamedTuple

import numpy as np

from offrl_torch.data.codec import CHUNK
from offrl_torch.data.dataset import Dataset

FEWEST_CLUSTERS = 20  # with fewer, training cannot spare any, and those set aside could show nothing
ODD = np.int64(0x2545F4914F6CDD1D)


def set_aside(data: Dataset, share: float) -> np.ndarray:
    """A mask of episodes, in whole groups. It ignores the run's seed, so all runs on one dataset can be compared."""
    count = data.clusters.max() + 1
    if not share or count < FEWEST_CLUSTERS:
        return np.zeros(data.num_episodes, bool)
    places = np.random.default_rng(0).permutation(count)
    return places[data.clusters] < np.clip(round(share * count), 1, count - 1)


def episode_digests(data: Dataset) -> np.ndarray:
    """One int64 for each episode, from its observations, actions and rewards at float32 precision."""
    rows = np.zeros(len(data), np.int64)
    for at in range(0, len(data), CHUNK):
        part = [column[at : at + CHUNK] for column in (data.observations, data.actions, data.rewards)]
        bits = np.hstack([column.reshape(len(column), -1) for column in part], dtype=np.float32).view(np.int32)
        rows[at : at + CHUNK] = _mixed(bits + np.arange(bits.shape[1]) * ODD).sum(1)
    return np.add.reduceat(_mixed(rows + data.row_steps), data.episode_starts)


class Provenance(NamedTuple):
    digests: np.ndarray  # of every episode of the run's dataset, in order
    used: np.ndarray  # whether each was trained on

    def seen(self, data: Dataset) -> np.ndarray:
        """A mask of the episodes of `data` that were trained on, or share a group with one that was.

        Short episodes recur by chance. Where the run's did, only a run of consecutive ones that is too long to recur
        identifies them.
        """
        theirs = episode_digests(data)
        seen = self.used if np.array_equal(theirs, self.digests) else self._found_in(theirs)
        return np.isin(data.clusters, data.clusters[seen])

    def _found_in(self, theirs: np.ndarray) -> np.ndarray:
        ours, length, seen = self.digests, 1, np.zeros(len(theirs), bool)
        recurring = len(np.unique(ours)) < len(ours)
        while recurring and 2 * length <= len(ours):  # one doubling beyond the first without repeats
            recurring = len(np.unique(ours)) < len(ours)
            ours, theirs = (_mixed(runs[:-length]) + runs[length:] for runs in (ours, theirs))
            length *= 2
        order = np.argsort(ours)
        places = order[np.searchsorted(ours, theirs, sorter=order).clip(max=len(ours) - 1)]
        found = np.flatnonzero(ours[places] == theirs)
        for offset in range(length if len(found) else 0):
            seen[found + offset] |= self.used[places[found] + offset]
        return seen


def _mixed(values: np.ndarray) -> np.ndarray:
    for _ in range(2):
        values = (values ^ (values >> 29) ^ 0x9E3779B9) * ODD
    return values
