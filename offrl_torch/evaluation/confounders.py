"""Covariates beyond the observation that may drive both actions and rewards: time, shared ids and the past."""

import numpy as np

from offrl_torch.data.dataset import Dataset
from offrl_torch.nuisances.covariates import standardised

MOST_ACTIONS = 16  # columns of an action that are summarised
MOST_EARLIER = 40  # columns of the previous observation that are repeated


def context(data: Dataset, actions: np.ndarray) -> np.ndarray:
    """The rank of an episode's timestamp, a fixed effect for each stratum, and the means of its group's others."""
    parts: list[np.ndarray] = [np.zeros((len(data), 0))]
    if data.timestamps is not None and np.ptp(data.timestamps):
        parts.append(np.searchsorted(np.sort(data.timestamps), data.timestamps)[:, None])
    for column in () if data.strata is None else data.strata.T:
        parts.append(column[:, None] == np.unique(column))
    if data.clusters.max() + 1 < data.num_episodes:
        parts.append(_others_means(data, actions))
    return standardised(np.hstack(parts)).astype(np.float32)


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


def _others_means(data: Dataset, actions: np.ndarray) -> np.ndarray:
    """Mundlak's device. Where a whole group gets one action, that is the design, and there is nothing to adjust for."""
    means = np.add.reduceat(_outcomes(data, actions), data.episode_starts) / data.episode_lengths[:, None]
    sums, counts = np.zeros((data.clusters.max() + 1, means.shape[1])), np.bincount(data.clusters)[data.clusters, None]
    np.add.at(sums, data.clusters, means)
    if np.allclose(sums[data.clusters, 1:] / counts, means[:, 1:]):
        return np.zeros((len(data), 0))
    return ((sums[data.clusters] - means) / counts)[data.row_episodes]
