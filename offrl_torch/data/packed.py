"""A dataset as one scaled matrix on the training device."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from offrl_torch.data import columns
from offrl_torch.data.codec import Codec
from offrl_torch.data.dataset import Dataset
from offrl_torch.data.sharing import shared
from offrl_torch.data.units import Units, discounts

EXTRA = -1.0  # in place of the discount, marks a row that is only a next observation


class Batch(NamedTuple):
    rows: Tensor  # (B,): where each observation is in Packed.states; the next one is at rows + 1
    observations: Tensor  # (B, O)
    actions: Tensor  # (B, A): one-hot when discrete
    rewards: Tensor  # (B,)
    discounts: Tensor  # (B,): γ·(1 − terminated)
    next_observations: Tensor  # (B, O)


class Layout:
    """The logged states in one list, in which a transition's observation is followed by its next observation.

    An extra entry follows each transition whose successor is not the next transition's observation. So a state is
    stored once, a batch reads adjacent memory, and what is cached for a state serves both its roles.
    """

    def __init__(self, data: Dataset) -> None:
        jumps = data.next_observations[:-1] != data.observations[1:]
        self.breaks = np.append(jumps.any(tuple(range(1, jumps.ndim))), True) | data.terminations | data.truncations
        self.rows = np.arange(len(data)) + np.cumsum(self.breaks) - self.breaks  # where each observation is
        self._data = data

    def states(self) -> np.ndarray:
        """The list, in the user's units."""
        data = self._data
        return np.insert(data.observations, np.flatnonzero(self.breaks) + 1, data.next_observations[self.breaks], 0)


def room(device: torch.device) -> float:
    """The bytes that data may take on a device: half of a GPU's free memory."""
    return torch.cuda.mem_get_info(device)[0] / 2 if device.type == "cuda" else np.inf


class Packed:
    """Each row is [observation, action, reward, discount], in the order of a Layout. Extra rows are never sampled."""

    def __init__(self, data: Dataset, codec: Codec, units: Units, gamma: float, device: torch.device) -> None:
        self.layout = layout = Layout(data)
        rows, breaks = layout.rows, layout.breaks
        actions = codec.encode_actions(data.actions)
        as_bytes = data.observations.dtype == np.uint8  # images stay so, in a matrix of their own
        self.widths = [0 if as_bytes else len(codec.mean), actions.shape[1], 1, 1]
        width = self.widths[0]

        matrix = np.zeros((len(data) + breaks.sum(), sum(self.widths)), np.float32)
        if not as_bytes:
            for at in columns.chunks(data.observations):
                matrix[rows[at], :width] = codec.encode_observations(data.observations[at])
            matrix[rows[breaks] + 1, :width] = codec.encode_observations(data.next_observations[breaks])
        matrix[rows, width:-2] = actions
        matrix[rows, -2] = units.rewards(data, gamma)
        matrix[rows[breaks] + 1, -1] = EXTRA
        matrix[rows, -1] = discounts(data, gamma)

        pixels = layout.states().reshape(len(matrix), -1) if as_bytes else np.zeros(0, np.uint8)
        self.streamed = matrix.nbytes + pixels.nbytes > room(device)  # each batch is then copied from the host
        self.matrix, self.pixels = (
            torch.from_numpy(shared(part)).to("cpu" if self.streamed else device) for part in (matrix, pixels)
        )
        self._mean, self._std = (
            torch.tensor(part, dtype=torch.float32, device=device) for part in (codec.mean, codec.std)
        )
        self.rows = torch.from_numpy(rows).to(device)
        self.start_rows = torch.from_numpy(rows[data.start_rows]).to(device)
        self._choices = torch.arange(codec.action_size, device=device) if codec.discrete else None

    def __len__(self) -> int:
        """The number of states in the layout."""
        return len(self.matrix)

    def states(self, rows: Tensor) -> Tensor:
        if len(self.pixels):
            return (self._take(self.pixels, rows) - self._mean) / self._std
        return self._gather(rows)[0]

    def sample(self, size: int, rows: Tensor | None = None) -> Batch:
        """From the given rows, or from all."""
        rows = self.rows if rows is None else rows
        return self.batch(rows.index_select(0, torch.randint(len(rows), (size,), device=rows.device)))

    def sample_starts(self, size: int) -> Batch:
        """First transitions of episodes."""
        return self.sample(size, self.start_rows)

    def spread(self, rows: Tensor, size: int = 1024) -> Batch:
        """At most `size` of the given rows, evenly spaced: the same ones every time."""
        size = min(size, len(rows))
        return self.batch(rows[torch.arange(size, device=rows.device) * len(rows) // size])

    def batch(self, rows: Tensor) -> Batch:
        observations, actions, rewards, discount = self._gather(rows)
        observations = self.states(rows) if len(self.pixels) else observations
        return Batch(rows, observations, self._vectors(actions), rewards[:, 0], discount[:, 0], self.states(rows + 1))

    def next_actions(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The actions logged at the next observations, and whether there was one."""
        _, actions, _, discount = self._gather(rows + 1)
        return self._vectors(actions), discount[:, 0] != EXTRA

    def _gather(self, rows: Tensor) -> tuple[Tensor, ...]:
        return self._take(self.matrix, rows).split_with_sizes(self.widths, 1)

    def _take(self, matrix: Tensor, rows: Tensor) -> Tensor:
        return matrix.index_select(0, rows.cpu()).to(rows.device) if self.streamed else matrix.index_select(0, rows)

    def _vectors(self, actions: Tensor) -> Tensor:
        return actions if self._choices is None else (actions == self._choices).float()
