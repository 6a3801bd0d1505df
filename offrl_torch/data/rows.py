"""From rows that hold one observation each, in episode order, to transitions."""

from dataclasses import replace
from typing import Any

import numpy as np

from offrl_torch.data import columns
from offrl_torch.data.dataset import Dataset


def chain(log: dict[str, Any], **spaces: Any) -> Dataset:
    """`log` has the columns of `Dataset.from_arrays`, and every episode's last row has a flag.

    Without next observations, a row leads to the next of its episode. The last row of a cut episode then leads
    nowhere that is known: it is no transition, but its reward still counts in the logged return.
    """
    if "next_observations" in log:
        return Dataset.from_arrays(**log, **spaces)
    observations, ended = log["observations"], log["terminations"]
    cut = log["truncations"] & ~ended
    following = observations[np.arange(len(ended)) + ~(ended | cut)]
    whole = Dataset.from_arrays(**log, next_observations=following, **spaces)  # so that an error names the true row
    if not cut.any():
        return whole
    if cut.all():
        raise ValueError("every episode is one row that was cut, so nothing shows what followed: pass ends=terminated")
    kept, dropped = whole.rewards[~cut], whole.rewards[cut]
    if (beyond := int(((dropped < kept.min()) | (dropped > kept.max())).sum())) >= max(0.1 * len(dropped), 5):
        raise ValueError(
            f"the last rewards of {beyond} cut episodes lie beyond all the others, and no value could count them, "
            "because nothing shows what followed. Mark those rows as terminated, or give the next observations"
        )
    lasts = np.flatnonzero(ended | cut)
    alone = cut[lasts] & (whole.episode_lengths == 1)
    truncations = whole.truncations | (np.roll(cut, -1) & ~ended)
    return replace(
        replace(whole, truncations=columns.frozen(truncations)).take(~cut),
        last_rewards=(whole.rewards * cut)[lasts[~alone]],
        lone_rewards=whole.rewards[lasts[alone]],
    )
