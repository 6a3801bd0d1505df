"""Which episodes a policy was trained on, so that it is never judged on them."""

from typing import NamedTuple

import numpy as np

from offrl_torch.data.columns import chunks
from offrl_torch.data.dataset import Dataset

FEWEST_CLUSTERS = 20  # with fewer, training cannot spare any, and those set aside could show nothing
SURE = 5  # standard deviations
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
    for at in chunks(data.observations):
        part = [column[at] for column in (data.observations, data.actions, data.rewards)]
        bits = np.hstack([column.reshape(len(column), -1) for column in part], dtype=np.float32).view(np.int32)
        rows[at] = _mixed(bits + np.arange(bits.shape[1]) * ODD).sum(1)
    return np.add.reduceat(_mixed(rows + data.row_steps), data.episode_starts)


class Provenance(NamedTuple):
    digests: np.ndarray  # of every episode of the run's dataset, in order
    used: np.ndarray  # whether each was trained on
    choices: int = 1  # how many policies it was chosen among, on the episodes that were set aside

    def seen(self, data: Dataset) -> np.ndarray:
        """A mask of the episodes of `data` that were trained on, or share a group with one that was.

        Short episodes recur by chance, so a match alone proves nothing. It counts if the episodes come in the run's
        order, or in the run's numbers, or match far more often than chance allows.
        """
        return self._seen(data, episode_digests(data))

    def _seen(self, data: Dataset, theirs: np.ndarray) -> np.ndarray:
        if data.origin:
            whole, chosen = data.origin
            if np.array_equal((every := episode_digests(whole))[chosen], theirs):
                return self._seen(whole, every)[chosen]
        seen = self.used if np.array_equal(theirs, self.digests) else self._by_count(theirs)
        return np.isin(data.clusters, data.clusters[seen])

    def rivals(self, data: Dataset) -> int:
        """`choices`, unless the data cannot hold an episode that the choice was made on."""
        return self.choices if np.isin(episode_digests(data), self.digests[~self.used]).any() else 1

    def _by_count(self, theirs: np.ndarray) -> np.ndarray:
        kinds, places, counts = np.unique(self.digests, return_inverse=True, return_counts=True)
        at = np.searchsorted(kinds, theirs).clip(max=len(kinds) - 1)
        known, used = kinds[at] == theirs, np.bincount(places, self.used)[at]
        if known.all() and (np.bincount(at, minlength=len(kinds)) == counts)[at].all():
            order, ranks = np.argsort(at, kind="stable"), np.empty(len(at), int)  # equal episodes are interchangeable
            ranks[order] = np.arange(len(at)) - np.searchsorted(at[order], at[order])
            return ranks < used
        by_chance = 2 * (counts == 2).sum() * len(theirs) / len(self.digests)  # Good and Turing's estimate
        in_order = self._found_in(theirs)
        strays = known & (counts[at] == 1) & (used > 0) & ~in_order
        return in_order | (known & (used > 0) & (strays.sum() > by_chance + SURE * by_chance**0.5))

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
