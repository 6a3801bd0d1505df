"""Which episodes a learner trains on, and which judge its policy."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from offrl_torch.data import Codec, Dataset
from offrl_torch.data.provenance import FEWEST_CLUSTERS
from offrl_torch.policies import target


class Holdout(NamedTuple):
    seen: np.ndarray  # for each policy, a mask of the episodes that it was trained on, or may have been
    rivals: int  # how many other policies they were chosen among on these data. All their intervals must hold together

    @property
    def self_graded(self) -> bool:
        """Whether no episode is new to all the policies."""
        return bool(self.seen.any(0).all())

    @property
    def left_out(self) -> np.ndarray:
        """The episodes that do not judge. If that would be all of them, none is left out."""
        return np.asarray(self.seen.any(0) & (not self.self_graded))


def for_learning(data: Dataset, share: float) -> np.ndarray:
    """A mask of episodes, in whole groups. It ignores the run's seed, so all runs on one dataset can be compared."""
    count = data.clusters.max() + 1
    if not share or count < FEWEST_CLUSTERS:
        return np.zeros(data.num_episodes, bool)
    places = np.random.default_rng(0).permutation(count)
    return places[data.clusters] < np.clip(round(share * count), 1, count - 1)


def for_evaluation(
    policies: Iterable[target.Target], data: Dataset, independent: bool, codec: Codec | None = None
) -> Holdout:
    """Of a plain function nothing is known. A policy of ours that has no record may have seen every episode."""
    seen, rivals = [], 0
    for policy in policies:
        own = None if independent else target.trained(policy)
        seen.append(np.full(data.num_episodes, own is not None))
        if own and own.provenance and own.codec:
            target.check(policy, codec := codec or Codec.fit(data))
            seen[-1] = own.provenance.seen(known := target.as_known_to(own.codec, codec, data))
            rivals += own.provenance.rivals(known) - 1 if own.provenance.choices > 1 else 0
    return Holdout(np.array(seen), rivals)
