"""How each logged episode compares with the best ones. Logs often mix several policies, and a blend of them is none."""

import numpy as np

from offrl_torch.data.codec import Codec
from offrl_torch.data.dataset import Dataset

BEST = 0.97  # the quantile of the transitions whose episodes count as the best
FURTHEST = 4.0  # standard deviations: so that no episode's weight vanishes
MOST_FEATURES = 64
RIDGES = np.geomspace(1e-4, 1e4, 9)  # times the number of episodes


def shortfalls(data: Dataset, codec: Codec) -> np.ndarray:
    """For each transition, how far its episode's return is below the best ones', in standard deviations.

    What an episode's first observation predicts of its return is not the policy's doing, and is left out. Nor is
    the moment at which the logging stopped: a cut episode goes on at its own mean reward, as long as the longest.
    """
    starts = codec.state_points(data.observations[data.episode_starts])
    lengths, cut = data.episode_lengths, ~data.terminations[data.episode_starts + data.episode_lengths - 1]
    returns = data.episode_returns * np.where(cut, lengths[cut].max(initial=1) / lengths, 1)
    merits = np.repeat(_unexplained(starts, returns), lengths)
    if merits.std() <= 1e-9 * np.abs(data.rewards).max():
        return np.zeros(len(data))
    return ((np.quantile(merits, BEST) - merits) / merits.std()).clip(0, FURTHEST)


def _unexplained(points: np.ndarray, returns: np.ndarray) -> np.ndarray:
    """The residuals of a quadratic ridge regression, at the ridge with the least leave-one-out error."""
    if points.shape[1] > MOST_FEATURES:
        points = points @ np.random.default_rng(0).normal(size=(points.shape[1], MOST_FEATURES))
    points = _standardised(points.astype(float))
    axes, spectrum, _ = np.linalg.svd(np.hstack([points, _standardised(points**2)]), full_matrices=False)
    kept = spectrum[:, None] ** 2 / (spectrum[:, None] ** 2 + len(returns) * RIDGES)
    centred = returns - returns.mean()
    residuals = centred[:, None] - axes @ (kept * (axes.T @ centred)[:, None])
    left_out = residuals / (1 - 1 / len(returns) - axes**2 @ kept).clip(min=1e-12)
    return residuals[:, np.square(left_out).sum(0).argmin()]


def _standardised(columns: np.ndarray) -> np.ndarray:
    return (columns - columns.mean(0)) / (columns.std(0) + 1e-9)
