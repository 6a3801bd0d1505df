"""Pessimistic soft policy iteration (survey, section 4.4).

Each round's critic is the least kind to the current policy among those that fit the data: it minimises the
Lagrangian of Eq 40, β·(pessimism term) + ½·Ê(f; π_k).
"""

import math
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from offrl_torch.data.packed import Batch
from offrl_torch.data.units import horizon, value_range
from offrl_torch.engine.acceleration import Metrics
from offrl_torch.engine.optimiser import Adam
from offrl_torch.engine.settings import Share, Widths
from offrl_torch.nets.ensembles import frozen_copy, track
from offrl_torch.nets.roles import Critic
from offrl_torch.objectives.bellman import minimax_bellman_loss, regression_loss, td_target
from offrl_torch.objectives.pessimism import absolute_pessimism, relative_pessimism
from offrl_torch.trainers.mirror import TableMirror
from offrl_torch.trainers.soft_iteration import SoftIteration, SoftIterationSettings

HELPER_WIDTHS = (64, 64)
START_BATCH = 64


class PSPISettings(SoftIterationSettings):
    steps: PositiveInt = 15_000
    hidden: Widths = (128, 128)
    pessimism: Literal["relative", "absolute"] = "relative"
    """What the critic minimises: the policy's lead over the logged one, or its value at the start states."""
    beta: NonNegativeFloat = 0.5
    """The weight of pessimism, in units of the spread of logged returns over the square root of the data's size."""
    correction: Annotated[float, Field(ge=0, le=1)] = 0.95
    """The weight of the minimax gradient's term at the next state: 1 is exact but slow, 0 is TD learning."""
    target_rate: Share = 0.05
    """How far the target critic moves in an update."""


class PSPI(SoftIteration):
    schema = PSPISettings
    settings: PSPISettings
    discrete_defaults: ClassVar[dict[str, Any]] = {"eta": 0.5, "correction": 0.8, "lr": 1e-3}

    def build(self) -> None:
        super().build()
        self.compile_from = 12_000 if self.discrete else 6_000
        self.beta = self.settings.beta / math.sqrt(len(self.data))
        self.low, self.high = map(self.units.encode, value_range(self.data, self.settings.gamma))
        self.horizon = horizon(self.data, self.settings.gamma)
        if not self.exact:
            self.target, self.helper = frozen_copy(self.critic), self.make_critic(hidden=HELPER_WIDTHS)
            self.helper.net.scale_outputs(0.0)
            self.optimiser = Adam(self.critic, self.helper, lr=self.settings.lr, decay_steps=self.critic_steps)

    def update(self, batch: Batch) -> Metrics:
        values, pessimism = self._values_and_pessimism(batch)
        next_actions = self.mirror.at(batch.rows + 1, batch.next_observations).draw()
        targets, backups = (self._backups(critic, batch, next_actions) for critic in (self.target, self.critic))
        expected_errors = self.helper(batch.observations, batch.actions)
        bellman = minimax_bellman_loss(values, targets, backups, self.settings.correction * expected_errors)
        helper_loss = regression_loss(expected_errors, values - targets)
        self.optimiser.minimise(self.beta * pessimism + bellman / 2 + helper_loss)
        track(self.target, self.critic, self.settings.target_rate)
        return {
            "loss/critic": bellman.detach(),
            "loss/pessimism": pessimism.detach(),
            "loss/helper": helper_loss.detach(),
        }

    def solve(self, batch: Batch) -> Metrics:
        assert isinstance(self.mirror, TableMirror)
        policy = self.mirror.logits.cpu().double().softmax(-1).numpy()
        floor = min(self.units.decode(self.low), 0.0)  # an unlogged action might also end the episode
        q = self.mdp.pessimistic_critic(
            policy, self.beta * self.units.scale, self.settings.pessimism == "relative", floor
        )
        self.critic.net.fill(self.units.encode(q))
        return {}

    def _backups(self, critic: Critic, batch: Batch, next_actions: Tensor) -> Tensor:
        """Clipped for both critics alike, or the correction would keep raising values that the targets ignore."""
        next_values = critic(batch.next_observations, next_actions).clamp(self.low, self.high)
        return td_target(batch.rewards, batch.discounts, next_values)

    def _values_and_pessimism(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """f(s, a), and the pessimism term, which stops pushing at the least possible value."""
        if self.settings.pessimism == "absolute":
            starts = self.packed.sample_starts(START_BATCH)
            start_values = self.critic(starts.observations, self.mirror.at(starts.rows, starts.observations).draw())
            pessimism = absolute_pessimism(start_values.clamp(min=self.low), self.horizon)
            return self.critic(batch.observations, batch.actions), pessimism
        actions = torch.stack([batch.actions, self.mirror.at(batch.rows, batch.observations).draw()])
        values, policy_values = self.critic.each(batch.observations, actions[None]).unbind(1)
        return values, relative_pessimism(policy_values.clamp(min=self.low), values.clamp(min=self.low))
