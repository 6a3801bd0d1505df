"""Which episodes a policy was trained on, so that it is never judged on them."""

from typing import NamedTuple

import numpy as np

from offrl_torch.data import signatures
from offrl_torch.data.columns import chunks
from offrl_torch.data.dataset import Dataset
from offrl_torch.data.signatures import ODD, Arrays, mixed

FEWEST_CLUSTERS = 20  # with fewer, training cannot spare any, and those held out could show nothing
HARDLY = 0.005  # the share of episodes that may repeat another, for a single match to identify one


def episode_digests(data: Dataset, rewards: bool = True) -> np.ndarray:
    """One int64 for each episode, from its observations, actions and rewards at float32 precision."""
    rows = np.zeros(len(data), np.int64)
    for at in chunks(data.observations):
        part = [column[at] for column in (data.observations, data.actions, data.rewards)[: 2 + rewards]]
        bits = np.hstack([column.reshape(len(column), -1) for column in part], dtype=np.float32).view(np.int32)
        rows[at] = mixed(bits + np.arange(bits.shape[1]) * ODD).sum(1)
    return np.add.reduceat(mixed(rows + data.row_steps), data.episode_starts)


class Provenance(NamedTuple):
    """Formats 2 and 3 lack the last two parts, and so cannot tell an altered copy from new data."""

    digests: np.ndarray  # of every episode of the run's dataset, in order
    used: np.ndarray  # whether each was trained on
    choices: int = 1  # how many policies it was chosen among, on the episodes that were held out
    decisions: np.ndarray | None = None  # digests without the rewards, which know an episode whose outcome was recoded
    signatures: Arrays | None = None

    @classmethod
    def of(cls, data: Dataset, used: np.ndarray) -> Provenance:
        return cls(episode_digests(data), used, 1, episode_digests(data, rewards=False), signatures.of(data))

    def arrays(self) -> Arrays:
        own = {name: np.array(part) for name, part in self._asdict().items() if isinstance(part, np.ndarray | int)}
        return own | {f"signatures/{name}": np.array(part, order="C") for name, part in (self.signatures or {}).items()}

    @classmethod
    def restore(cls, stored: Arrays) -> Provenance:
        coarse = {name.removeprefix("signatures/"): part for name, part in stored.items() if "/" in name}
        return cls(
            stored["digests"], stored["used"], int(stored.get("choices", 1)), stored.get("decisions"), coarse or None
        )

    def seen(self, data: Dataset) -> np.ndarray:
        """A mask of the episodes of `data` that were trained on or may have been, or share a group with one such.

        Short episodes recur by chance, and leaving out those that match would choose episodes by their rewards. So a
        match counts only if the episodes come in the run's order, or in the run's numbers, or hardly ever recur. If
        the rest resemble the run's dataset, no episode is known to be new.
        """
        theirs = episode_digests(data)
        if data.origin and np.array_equal(episode_digests(data.origin[0])[data.origin[1]], theirs):
            return self.seen(data.origin[0])[data.origin[1]]
        seen = self.used if np.array_equal(theirs, self.digests) else self._by_count(theirs)
        if seen is None:
            seen, known = self._matched(self.digests, theirs)
            if not known.all() and self._is_altered_copy(data, ~known):
                return np.ones(len(theirs), bool)
        return np.isin(data.clusters, data.clusters[seen])

    def rivals(self, data: Dataset) -> int:
        """`choices`, unless the data cannot hold an episode that the choice was made on."""
        ours = self.digests if self.decisions is None else self.decisions
        return self.choices if np.isin(episode_digests(data, self.decisions is None), ours[~self.used]).any() else 1

    def _is_altered_copy(self, data: Dataset, unknown: np.ndarray) -> bool:
        """Whether the `unknown` episodes repeat the run's decisions with other rewards, or resemble its dataset."""
        if self.decisions is None or self.signatures is None:
            return True
        theirs, counts = episode_digests(data, rewards=False), np.unique(self.decisions, return_counts=True)[1]
        reordered = len(set(counts)) > 3 and np.array_equal(np.sort(theirs), np.sort(self.decisions))
        recoded = (self._matched(self.decisions, theirs)[1] & unknown).sum() > 1 + 6 * HARDLY * unknown.sum()
        return bool(reordered or recoded or signatures.resembles(self.signatures, data, unknown))

    def _by_count(self, theirs: np.ndarray) -> np.ndarray | None:
        """If each kind of episode occurs just as often as in the run's dataset, equal episodes are interchangeable."""
        kinds, places, counts = np.unique(self.digests, return_inverse=True, return_counts=True)
        at = np.searchsorted(kinds, theirs).clip(max=len(kinds) - 1)
        if not ((kinds[at] == theirs).all() and (np.bincount(at, minlength=len(kinds)) == counts)[at].all()):
            return None
        order, ranks = np.argsort(at, kind="stable"), np.empty(len(at), int)
        ranks[order] = np.arange(len(at)) - np.searchsorted(at[order], at[order])
        return np.asarray(ranks < np.bincount(places, self.used)[at])

    def _matched(self, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        """Which episodes were trained on, and which are known to be of the run's dataset.

        They are matched in runs of consecutive ones, twice as long as those that hardly ever recur.
        """
        length, found = 1, np.zeros((2, len(theirs)), bool)
        recurring = len(np.unique(ours)) < (1 - HARDLY) * len(ours)
        while recurring and 2 * length <= len(ours):
            recurring = len(np.unique(ours)) < len(ours)
            ours, theirs = (mixed(runs[:-length]) + runs[length:] for runs in (ours, theirs))
            length *= 2
        order = np.lexsort([~self.used[: len(ours)], ours])  # of equal episodes, one that was trained on is first
        places = order[np.searchsorted(ours, theirs, sorter=order).clip(max=len(ours) - 1)]
        starts = np.flatnonzero((ours[places] == theirs) & (not recurring))
        for offset in range(length if len(starts) else 0):
            found[0, starts + offset] |= self.used[places[starts] + offset]
            found[1, starts + offset] = True
        return found
