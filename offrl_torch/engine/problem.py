"""What a run learns from: the training episodes, the discount and the horizon."""

from functools import cached_property
from typing import Any

import torch

from offrl_torch.data import Codec, Dataset, Packed, TimedDataset
from offrl_torch.data.units import Units, effective_horizon, occupancy_scale, value_range
from offrl_torch.engine.settings import Settings


class TrainingProblem:
    """With a horizon, networks see `timed`, in which the step is a part of the observation."""

    def __init__(
        self, data: Dataset, codec: Codec, settings: Settings, device: torch.device, scales_returns: bool
    ) -> None:
        self.data, self.codec, self.device, self._scales_returns = data, codec, device, scales_returns
        self.gamma, self.horizon, self.discrete = settings.gamma, settings.horizon, codec.discrete
        self.range = value_range(data, self.gamma, self.horizon)
        self.floor = min(self.range[0], 0.0)  # the value of an unlogged action, which might also end the episode

    @cached_property
    def timed(self) -> Dataset:
        return TimedDataset.of(self.data, self.horizon) if self.horizon else self.data

    @cached_property
    def units(self) -> Units:
        return Units.of_returns(self.timed, self.gamma) if self._scales_returns else Units.of_rewards(self.data)

    @cached_property
    def packed(self) -> Packed:
        return Packed(self.timed, self.codec, self.units, self.gamma, self.device)

    @cached_property
    def untimed(self) -> Packed:
        """For a model of the dynamics, which do not depend on the step."""
        if not self.horizon:
            return self.packed
        return Packed(self.data, self.codec.without_clock(), self.units, self.gamma, self.device)

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """`range`, in the critics' units."""
        return self.units.encode(self.range[0]), self.units.encode(self.range[1])

    @cached_property
    def effective_horizon(self) -> float:
        if self.codec.horizon:
            return effective_horizon(self.timed, self.gamma)
        return min(effective_horizon(self.data, self.gamma), self.horizon or float("inf"))

    @cached_property
    def occupancy_scale(self) -> float:
        return occupancy_scale(self.data, self.gamma, self.horizon)

    def typical_value(self, steps_left: float) -> float:
        """What a closed form assumes where nothing was logged, unless it is pessimistic."""
        return float(self.data.rewards.mean()) * min(steps_left, self.effective_horizon)


class Objective:
    """What a method minimises. Each solver's subclass says what it asks of one."""

    def __init__(self, problem: TrainingProblem, settings: Any) -> None:
        self.problem, self.settings = problem, settings
