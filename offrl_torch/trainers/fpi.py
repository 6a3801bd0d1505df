"""Fitted policy iteration (survey, section 3.4): fit a critic to a fixed policy, then make the policy greedy."""

import math

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from offrl_torch.data.packed import Batch
from offrl_torch.linear.planning import Planner
from offrl_torch.nets.ensembles import frozen_copy, track
from offrl_torch.nets.roles import Actor, Critic
from offrl_torch.trainers.greedy import Greedy, GreedySettings


class FPISettings(GreedySettings):
    rounds: PositiveInt = 30
    """The number of policies that are evaluated."""


class FPI(Greedy):
    schema = FPISettings
    settings: FPISettings

    def plan(self, planner: Planner) -> np.ndarray:
        return planner.policy_iteration(self.settings.rounds)

    def build(self) -> None:
        super().build()
        if not self.exact:
            self.evaluated = Actor(frozen_copy(self._improved().net), self.discrete, self.codec.action_size)

    @torch.no_grad()
    def next_actions(self, batch: Batch) -> Tensor:
        return self.evaluated(batch.next_observations).mode()

    def after(self, done: int) -> None:
        super().after(done)
        if not self.exact and done % math.ceil(self.steps / self.settings.rounds) == 0:
            track(self.evaluated, self._improved(), 1.0)

    def _improved(self) -> Actor | Critic:
        return self.actor if self.has_actor else self.critic
