"""Covariates beyond the observation that may drive both actions and rewards: time, shared ids and the past."""

import numpy as np

from offrl_torch.data import Dataset
from offrl_torch.nuisances.covariates import standardised

MOST_ACTIONS = 16  # columns of an action that are summarised
RECENT = (10, 50)  # episodes, whose means follow patterns that no calendar does
DATES = (3e8, 5e9)  # seconds since 1970, from 1979 to 2128. Times in this range are dates
SPREADSHEET_1970 = 25_569  # so are those in milliseconds, and a spreadsheet's day numbers
MOST_EARLIER = 40  # columns of the previous observation that are repeated


def context(data: Dataset, actions: np.ndarray, confounded_groups: bool) -> np.ndarray:
    """When an episode began, a fixed effect for each stratum, and what its group is like."""
    parts: list[np.ndarray] = [np.zeros((data.num_episodes, 0))]
    if data.timestamps is not None and np.ptp(data.timestamps):
        parts += _of_time(data.timestamps[data.episode_starts], _episode_means(data, actions))
    for column in () if data.strata is None else data.strata[data.episode_starts].T:
        parts.append(column[:, None] == np.unique(column))
    if data.clusters.max() + 1 < data.num_episodes:
        parts += _of_groups(data, _episode_means(data, actions), confounded_groups)
    table = standardised(np.column_stack(parts))
    return table[:, table.any(0)].astype(np.float32)[data.row_episodes]


def history(data: Dataset, actions: np.ndarray, states: np.ndarray) -> np.ndarray:
    """The last two actions and rewards, their means so far, the step, and then the previous observation."""
    past, steps = _outcomes(data, actions), data.row_steps[:, None]
    sums = np.cumsum(past, 0) - past
    sums -= sums[data.episode_starts][data.row_episodes]
    lagged = [np.roll(past, lag, 0) * (steps >= lag) for lag in (1, 2)]
    earlier = np.roll(states[:, : 0 if states.shape[1] > MOST_EARLIER else None], 1, 0) * (steps > 0)
    return np.hstack([standardised(np.hstack([*lagged, sums / steps.clip(1), steps])), earlier], dtype=np.float32)


def history_width(actions: np.ndarray) -> int:
    """Without the previous observation."""
    return 3 * (min(actions.shape[1], MOST_ACTIONS) + 1) + 1


def _outcomes(data: Dataset, actions: np.ndarray) -> np.ndarray:
    return standardised(np.column_stack([data.rewards, actions[:, :MOST_ACTIONS]]))


def _episode_means(data: Dataset, actions: np.ndarray) -> np.ndarray:
    return np.add.reduceat(_outcomes(data, actions), data.episode_starts) / data.episode_lengths[:, None]


def _of_time(times: np.ndarray, means: np.ndarray) -> list[np.ndarray]:
    """The time's rank, the means of the episodes just before, and for dates the hour, the weekday and the day."""
    order = np.lexsort([np.random.default_rng(0).random(len(times)), times])
    sums, ranks = np.vstack([0 * means[:1], means[order].cumsum(0)]), np.argsort(order)
    parts = [np.searchsorted(times[order], times), *((sums[ranks] - sums[(ranks - n).clip(0)]) / n for n in RECENT)]
    for seconds in (times, times / 1000, (times - SPREADSHEET_1970) * 86_400):
        if DATES[0] < seconds.min() and seconds.max() < DATES[1]:
            days, hours = np.divmod(seconds / 3600, 24)
            dates = days.astype("datetime64[D]")
            of_month = (dates - dates.astype("datetime64[M]")).astype(int)
            parts += [(days[:, None] - 4) % 7 == np.arange(7), (days - 4) % 7 > 4, of_month, hours]
            parts += [np.cos(hours * np.pi / 12), np.sin(hours * np.pi / 12)]
    return parts


def _of_groups(data: Dataset, means: np.ndarray, confounded: bool) -> list[np.ndarray]:
    """Mundlak's device: the means of the group's other episodes.

    Those are a noisy measure of a small group. So where groups are `confounded`, it is their own mean action, given
    which actions are compared within groups. Where each group gets one action, that is the design.
    """
    sums, counts = np.zeros((data.clusters.max() + 1, means.shape[1])), np.bincount(data.clusters)[data.clusters, None]
    np.add.at(sums, data.clusters, means)
    if np.allclose(own := sums[data.clusters, 1:] / counts, means[:, 1:]):
        return []
    return [own if confounded else (sums[data.clusters] - means) / counts]
