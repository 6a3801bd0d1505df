"""What a dataset holds, and what in it looks wrong."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from offrl_torch.data import Codec
from offrl_torch.data.dataset import Dataset, require_dataset
from offrl_torch.data.provenance import FEWEST_CLUSTERS, episode_digests

JUMP = 20  # times the change between two steps that 99% stay within
TELLING = 0.95  # a correlation
UNMARKED = "is an episode's end unmarked?"
RARE = 10  # rows
MOST_COLUMNS = 1024  # beyond which observations are not examined column by column


def describe(data: Dataset) -> dict[str, Any]:
    """Plain values, as for JSON. `warnings` is a list of sentences."""
    require_dataset(data)
    found: dict[str, Any] = {
        "dataset": data.name,
        "transitions": len(data),
        "episodes": data.num_episodes,
        "terminated": int(data.terminations.sum()),
        "propensities": data.propensities is not None,
        "length": _summary(data.episode_lengths),
        "return": _summary(data.logged_returns),
        "reward": _summary(data.rewards),
    }
    codec = Codec.fit(data)
    if codec.discrete:
        counts = np.bincount(np.searchsorted(codec.labels, data.actions), minlength=codec.action_size)
        found["actions"] = dict(zip(map(str, codec.named_labels.tolist()), counts.tolist(), strict=True))
    else:
        found |= {f"action {at}": _summary(column) for at, column in enumerate(data.actions.reshape(len(data), -1).T)}
    return found | {"warnings": [*_about_logs(data, found.get("actions", {})), *_about_observations(data)]}


def _summary(values: np.ndarray) -> dict[str, float]:
    numbers = values.min(), np.median(values), values.mean(), values.max()
    return dict(zip(("least", "median", "mean", "most"), map(float, numbers), strict=True))


def _about_logs(data: Dataset, counts: dict[str, int]) -> Iterator[str]:
    if data.clusters.max() + 1 < FEWEST_CLUSTERS:
        yield f"With fewer than {FEWEST_CLUSTERS} episodes or groups, none can be held out to judge a policy on."
    if not np.ptp(data.logged_returns):
        yield "Every episode has the same return, so the logs show no decision to be better than another."
    if rare := [name for name, count in counts.items() if count < RARE <= len(data) / len(counts)]:
        yield f"These actions occur fewer than {RARE} times: {', '.join(rare[:20])}."
    if data.terminations.sum() == data.num_episodes > 1 < data.episode_lengths[0] and not np.ptp(data.episode_lengths):
        yield "Every episode terminates after the same number of steps. If that is a time limit, they were truncated."
    if len(data.lone_rewards):
        yield f"{len(data.lone_rewards):,} episodes are one cut row that leads nowhere: only their rewards count."
    if data.propensities is not None and counts and (data.propensities > 0.999).mean() > 0.5:
        yield "Most propensities are 1, so in most states the logs show no alternative."
    if isinstance(data.observation_space, Box):
        digests = episode_digests(data)[data.episode_lengths > 2]
        if (copies := len(digests) - len(np.unique(digests))) and not data.schema:
            yield f"{copies:,} episodes are exact copies of others."


def _about_observations(data: Dataset) -> Iterator[str]:
    if not isinstance(data.observation_space, Box) or data.observations[0].size > MOST_COLUMNS:
        return
    states, following = (rows.reshape(len(data), -1) for rows in (data.observations, data.next_observations))
    names = (data.schema and data.schema.names) or [f"observation {at}" for at in range(states.shape[1])]
    firsts, going_on = data.episode_starts, ~data.terminations
    for name, column, later in zip(names, states.T, following.T, strict=True):
        changes = np.abs(later.astype(float) - column) * going_on
        usual = np.quantile(changes[changes > 0], 0.99, method="lower") if changes.any() else np.inf
        if not np.ptp(column):
            yield f"{name} is constant."
        elif changes.max() > JUMP * usual:
            row = int(changes.argmax())
            yield f"{name} jumps from {column[row]:.4g} to {later[row]:.4g} at transition {row}: {UNMARKED}"
        elif _telling(column, data.rewards) or (not changes.any() and _telling(column[firsts], data.episode_returns)):
            yield f"{name} all but equals the reward or the return: if it is known only afterwards, leave it out."
    if (broken := np.flatnonzero((following[:-1] != states[1:]).any(1) & (np.diff(data.row_episodes) == 0))).size:
        yield f"The next observation of transition {broken[0]} is not the one that follows it: {UNMARKED}"


def _telling(first: np.ndarray, second: np.ndarray) -> bool:
    return len(first) > RARE and np.ptp(first) > 0 < np.ptp(second) and abs(np.corrcoef(first, second)[0, 1]) > TELLING
