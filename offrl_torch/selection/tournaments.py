"""Choosing among critics of one policy, with no assumption but that one of them is right (survey, section 5).

Both take each critic's values q(s, a) and its own backups r + γ·q(s′, π), shape (m, n), and give a loss for each.
"""

import numpy as np

BIN_COUNTS = (4, 8, 16, 32, 64)  # across the critics' range
FEWEST_A_GROUP = 20  # on average; with fewer, a group's mean backup is mostly noise


def bvft(values: np.ndarray, backups: np.ndarray) -> np.ndarray:
    """A critic's largest distance, over partners, from its backups' means in the groups that their bins make."""
    unit = (values - values.min()) / max(np.ptp(values), 1e-300)
    losses: list[np.ndarray] = []
    for count in BIN_COUNTS:
        bins, worst = (unit * count).astype(int), np.zeros(len(values))
        if losses and len(np.unique(bins)) ** 1.5 * FEWEST_A_GROUP > values.shape[1]:
            break
        for own, partner in np.ndindex(len(values), len(values)):
            groups = bins[own] * (count + 1) + bins[partner]
            means = np.bincount(groups, backups[own])[groups] / np.bincount(groups)[groups]
            worst[own] = max(worst[own], np.sqrt(np.mean((values[own] - means) ** 2)))
        losses.append(worst)
    return np.min(losses, 0)


def lstd_tournament(values: np.ndarray, backups: np.ndarray) -> np.ndarray:
    """A critic's largest |E[φ·δ]| over φ = itself and its difference from each other one, each of unit size."""
    losses = []
    for own, errors in zip(values, backups - values, strict=True):
        tests = np.vstack([own, values - own])
        sizes = np.sqrt(np.mean(tests**2, 1))  # not a standard deviation, which is 0 for critics a constant apart
        losses.append(np.max(np.abs(tests @ errors) / len(errors) / np.where(sizes > 0, sizes, 1)))
    return np.array(losses)
