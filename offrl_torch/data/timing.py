"""A finite horizon for networks: the step becomes a part of the observation, and the last step a terminal one."""

from dataclasses import dataclass, field, fields

import numpy as np
from gymnasium.spaces import Box, Discrete

from offrl_torch.data.dataset import Dataset


@dataclass(frozen=True, eq=False, repr=False)
class TimedDataset(Dataset):
    """Copies of a log. The first keeps the logged steps, and the others start each episode at a random one.

    Dynamics do not depend on the step, so every transition informs every step, even beyond the logged lengths.
    """

    source: Dataset = field(kw_only=True)

    @classmethod
    def of(cls, data: Dataset, horizon: int, enough_rows: int = 200_000) -> TimedDataset:
        copies = min(horizon, max(2, enough_rows // len(data)))
        strata = np.random.default_rng(0).random(data.num_episodes) + np.arange(-1, copies - 1)[:, None]
        shifts = (1 + strata * (horizon - 1) / max(copies - 1, 1)).astype(int)  # together they cover every step
        shifts[0] = 0
        steps = ((data.row_steps + shifts[:, data.row_episodes]) % horizon).ravel()
        rows = np.tile(np.arange(len(data)), copies)
        columns = {
            "observations": with_clock(data.observations[rows], steps),
            "next_observations": with_clock(data.next_observations[rows], steps + 1),
            "terminations": data.terminations[rows] | (steps == horizon - 1),
            "propensities": None,
            "last_rewards": None,
            **{name: getattr(data, name)[rows] for name in ("actions", "rewards", "truncations")},
        }
        return cls(**{each.name: getattr(data, each.name) for each in fields(Dataset)} | columns, source=data)

    @property
    def start_rows(self) -> np.ndarray:
        return self.source.start_rows

    @property
    def row_episodes(self) -> np.ndarray:
        return np.resize(self.source.row_episodes, len(self))


def with_clock(observations: np.ndarray, steps: int | np.ndarray) -> np.ndarray:
    rows = observations.reshape(len(observations), np.prod(observations.shape[1:], dtype=int))
    clock = np.broadcast_to(steps, len(rows)).astype(np.float32)
    return np.column_stack([rows, clock])


def without_clock(rows: np.ndarray, space: Box | Discrete) -> tuple[np.ndarray, np.ndarray]:
    """The observations and the steps."""
    observations = rows[:, :-1].reshape(len(rows), *space.shape or ())
    return observations.astype(int) if isinstance(space, Discrete) else observations, rows[:, -1].astype(int)
