"""Fitted Q evaluation (survey, section 3): regress a critic on its own backups under a fixed policy."""

import math
from typing import Any

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from offrl_torch.data.dataset import Dataset
from offrl_torch.data.episodes import PolicyFunction
from offrl_torch.data.packed import Batch
from offrl_torch.data.units import Units, horizon, value_range
from offrl_torch.engine import devices
from offrl_torch.engine.acceleration import Metrics
from offrl_torch.engine.optimiser import Adam
from offrl_torch.engine.settings import Settings, Widths
from offrl_torch.engine.trainer import Trainer
from offrl_torch.linear.tabular import EmpiricalMDP
from offrl_torch.nets.ensembles import frozen_copy, track
from offrl_torch.nets.fitted import FittedCritic
from offrl_torch.nets.policy import Policy
from offrl_torch.nets.roles import Critic
from offrl_torch.objectives.bellman import regression_loss, td_target
from offrl_torch.trainers import target_policy

UPDATES_A_BACKUP = 4  # the least that the default budget allows
START_DRAWS = 8192  # a stochastic continuous policy is sampled at least this often over the start states


class FQESettings(Settings):
    steps: PositiveInt = 10_000
    """The number of updates. The default grows for horizons beyond 250 steps."""
    hidden: Widths = (128, 128)
    lr: PositiveFloat = 1e-3
    """Adam's first learning rate. It falls to 0, because noise in a backup is multiplied by the horizon."""
    horizons: PositiveFloat = 10.0
    """How many horizons of backups the target network makes in the run. Too few leave the value near its start."""


class FQE(Trainer[FittedCritic]):
    """A mixture gets one critic for each member, and is worth their mean."""

    schema = FQESettings
    settings: FQESettings
    asked: Tensor
    compile_from = 10_000

    def __init__(self, data: Dataset, policy: Policy | PolicyFunction, **settings: Any) -> None:
        super().__init__(data, **settings)
        target_policy.check(policy, self.codec)
        self._policy = [policy]  # in a list, so that a user's nn.Module does not become a part of this one
        self.exact, gamma = self.tabular, self.settings.gamma
        # The policy's horizon: it may well outlast the logged episodes.
        self.longest = min(5 * horizon(data, gamma), 1 / (1 - gamma) if gamma < 1 else math.inf)
        if "steps" not in settings:
            needed = math.ceil(UPDATES_A_BACKUP * self.settings.horizons * self.longest)
            self.settings = self.settings.model_copy(update={"steps": max(self.settings.steps, needed)})

    def updates_for(self, budget: int) -> int:
        return 1 if self.exact else budget

    def choose_units(self) -> Units:
        return Units.of_returns(self.data, self.settings.gamma)

    def build(self) -> None:
        settings, codec = self.settings, self.codec
        states = int(codec.mean[0]) + np.arange(codec.states) if self.exact else self.packed.raw_states()
        self.pi = target_policy.TargetPolicy(self._policy[0], states, codec, self.device)
        self.register_buffer("asked", self._some_answers())
        self.critic = self.make_critic(members=self.pi.members, layer_norm=True)
        if self.exact:
            self.mdp = EmpiricalMDP(self.data, codec, settings.gamma)
            tables = self.pi.answers.cpu().double().numpy()
            self.solutions = [self.mdp.evaluate(table / table.sum(1, keepdims=True)) for table in tables]
            self.critic.net.fill(self.units.encode(np.stack([solution.q for solution in self.solutions])))
            return
        self.critic.net.scale_outputs(0.0)
        self.target = frozen_copy(self.critic)
        self.optimiser = Adam(self.critic, lr=settings.lr, decay_steps=self.steps)
        self.low, self.high = map(self.units.encode, value_range(self.data, settings.gamma))
        self.target_rate = min(1.0, max(0.01, settings.horizons * self.longest / self.steps))

    def update(self, batch: Batch) -> Metrics:
        if self.exact:
            return {}
        next_values = self._value(self.target, batch.rows + 1, batch.next_observations).clamp(self.low, self.high)
        targets = td_target(batch.rewards, batch.discounts, next_values)
        loss = self.optimiser.minimise(regression_loss(self.critic(batch.observations, batch.actions), targets))
        track(self.target, self.critic, self.target_rate)
        return {"loss/critic": loss}

    @torch.no_grad()
    def product(self) -> FittedCritic:
        with devices.own_randomness(self.device, self.settings.seed):
            diagnostics = self._curves()
            if self.exact:
                value = float(np.mean([solution.value for solution in self.solutions]))
                facts = {"uncovered": float(np.mean([solution.uncovered for solution in self.solutions]))}
            else:
                found = self._start_value()
                possible = min(max(found, self.low), self.high)
                value, facts = self.units.decode(possible), {"out_of_range": self.units.scale * (found - possible)}
        facts |= {
            "bellman_error": diagnostics["bellman/error"],
            "action_distance": diagnostics["policy/action_distance"],
        }
        return FittedCritic(self.codec, self.critic.net, self.units.centre, self.units.scale, value, facts)

    def curves(self, product: FittedCritic) -> dict[str, float]:
        return self._curves() | {"value/start": product.value}

    def restored(self, done: int) -> None:
        now = self._some_answers()  # not a digest, because another processor may round them differently
        if now.shape != self.asked.shape or (now - self.asked).abs().mean() > 1e-3:
            raise ValueError("cannot resume this run: it was started with another policy")

    def _some_answers(self) -> Tensor:
        return self.pi.answers[:, :: 1 + self.pi.answers.shape[1] // 4096].clone()

    def _curves(self) -> dict[str, float]:
        return self.probe(lambda rows, states: self.pi.draw(states[:, 0].long() if self.exact else rows), self.critic)

    def _value(self, critic: Critic, rows: Tensor, observations: Tensor) -> Tensor:
        """q(s, π), shape (M, B)."""
        return critic.each(observations, self.pi.draw(rows)[:, None])[:, 0]

    def _start_value(self) -> float:
        starts = self.packed.start_rows
        if self.pi.limits is not None:
            starts = starts.repeat(-(-START_DRAWS // len(starts)))
        values = torch.cat([self._value(self.critic, rows, self.packed.states[rows]) for rows in starts.split(4096)], 1)
        return float(values.mean())
