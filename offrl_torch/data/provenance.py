"""Which episodes a policy was trained on, so that it is never judged on them."""

from typing import NamedTuple

import numpy as np

from offrl_torch.data import signatures
from offrl_torch.data.columns import chunks
from offrl_torch.data.dataset import Dataset
from offrl_torch.data.signatures import ODD, Arrays, mixed

FEWEST_CLUSTERS = 20  # with fewer, training cannot spare any, and those set aside could show nothing
SURE = 5  # standard deviations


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
        rows[at] = mixed(bits + np.arange(bits.shape[1]) * ODD).sum(1)
    return np.add.reduceat(mixed(rows + data.row_steps), data.episode_starts)


class Provenance(NamedTuple):
    digests: np.ndarray  # of every episode of the run's dataset, in order
    used: np.ndarray  # whether each was trained on
    choices: int = 1  # how many policies it was chosen among, on the episodes that were set aside
    signatures: Arrays | None = None  # formats 2 and 3 have none, and so cannot tell an altered copy from new data

    @classmethod
    def of(cls, data: Dataset, used: np.ndarray) -> "Provenance":
        return cls(episode_digests(data), used, 1, signatures.of(data))

    def arrays(self) -> Arrays:
        coarse = {f"signatures/{name}": np.array(part, order="C") for name, part in (self.signatures or {}).items()}
        return {"digests": self.digests, "used": self.used, "choices": np.array(self.choices)} | coarse

    @classmethod
    def restore(cls, stored: Arrays) -> "Provenance":
        coarse = {name.removeprefix("signatures/"): part for name, part in stored.items() if "/" in name}
        return cls(stored["digests"], stored["used"], int(stored.get("choices", 1)), coarse or None)

    def seen(self, data: Dataset) -> np.ndarray:
        """A mask of the episodes of `data` that were trained on or may have been, or share a group with one such.

        Short episodes recur by chance, so a match alone proves nothing. It counts if the episodes come in the run's
        order, or in the run's numbers, or match far more often than chance allows. The episodes that are not
        identified in these ways count as new only if they do not resemble the run's dataset.
        """
        return self._seen(data, episode_digests(data))

    def _seen(self, data: Dataset, theirs: np.ndarray) -> np.ndarray:
        if data.origin:
            whole, chosen = data.origin
            if np.array_equal((every := episode_digests(whole))[chosen], theirs):
                return self._seen(whole, every)[chosen]
        seen = self.used
        if not np.array_equal(theirs, self.digests):
            seen, identified = self._by_count(theirs)
            rest = None if identified.all() else data.select(~identified)
            if rest and (not self.signatures or signatures.resembles(self.signatures, rest)):
                seen = seen | ~identified
        return np.isin(data.clusters, data.clusters[seen])

    def rivals(self, data: Dataset) -> int:
        """`choices`, unless the data cannot hold an episode that the choice was made on."""
        return self.choices if np.isin(episode_digests(data), self.digests[~self.used]).any() else 1

    def _by_count(self, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The episodes that were trained on, and those that are known to be of the run's dataset."""
        kinds, places, counts = np.unique(self.digests, return_inverse=True, return_counts=True)
        at = np.searchsorted(kinds, theirs).clip(max=len(kinds) - 1)
        known, used = kinds[at] == theirs, np.bincount(places, self.used)[at]
        if known.all() and (np.bincount(at, minlength=len(kinds)) == counts)[at].all():
            order, ranks = np.argsort(at, kind="stable"), np.empty(len(at), int)  # equal episodes are interchangeable
            ranks[order] = np.arange(len(at)) - np.searchsorted(at[order], at[order])
            return ranks < used, known
        by_chance = 2 * (counts == 2).sum() * len(theirs) / len(self.digests)  # Good and Turing's estimate
        trained, in_order = self._found_in(theirs)
        strays = known & (counts[at] == 1) & ~in_order
        surely = known & (strays.sum() > by_chance + SURE * by_chance**0.5)
        return trained | (surely & ~in_order & (used > 0)), in_order | surely

    def _found_in(self, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `_by_count`, for runs of episodes that come in the run's order."""
        ours, length, (seen, matched) = self.digests, 1, np.zeros((2, len(theirs)), bool)
        recurring = len(np.unique(ours)) < len(ours)
        while recurring and 2 * length <= len(ours):  # one doubling beyond the first without repeats
            recurring = len(np.unique(ours)) < len(ours)
            ours, theirs = (mixed(runs[:-length]) + runs[length:] for runs in (ours, theirs))
            length *= 2
        order = np.argsort(ours)
        places = order[np.searchsorted(ours, theirs, sorter=order).clip(max=len(ours) - 1)]
        found = np.flatnonzero(ours[places] == theirs)
        for offset in range(length if len(found) else 0):
            seen[found + offset] |= self.used[places[found] + offset]
            matched[found + offset] = True
        return seen, matched
