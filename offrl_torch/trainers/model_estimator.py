"""A policy's value in a maximum-likelihood model (survey, section 4.7).

For a table or a linear class that is certainty equivalence. For networks it is the mean over rollouts in an ensemble.
"""

import math
from typing import Any

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from offrl_torch.data.packed import Batch, Packed
from offrl_torch.engine.acceleration import Metrics
from offrl_torch.engine.optimiser import Adam
from offrl_torch.engine.settings import Checked
from offrl_torch.engine.trainer import Trainer, Update
from offrl_torch.linear.basis import Basis
from offrl_torch.linear.lstdq import Solution
from offrl_torch.nets.distributions import Categorical
from offrl_torch.nets.dynamics import Dynamics
from offrl_torch.nets.roles import Critic
from offrl_torch.trainers.lstdq import LSTDQ, LSTDQSettings
from offrl_torch.trainers.target_policy import TargetPolicy

SAMPLE = 1 << 18  # transitions that set the model's scales and limits
MODEL_BATCH = 128
ROLLOUTS, EARLY_ROLLOUTS = 512, 16  # at least, in each member: at the end of a run, and during it
MOST_STARTS = 4096
NEGLIGIBLE = 3e-3  # rollouts end when this much weight is left, which then gets the data's typical value
MOST_STEPS = 10_000


class ModelSettings(Checked):
    members: PositiveInt = 4
    """The number of models in a network ensemble."""
    model_lr: PositiveFloat = 3e-3
    """The models' first learning rate. Every rate falls to 0."""


def make_dynamics(trainer: Trainer[Any], packed: Packed, members: int) -> Dynamics:
    settings = trainer.settings
    terminal = torch.from_numpy(trainer.data.terminations.nonzero()[0][:1024])
    sample = packed.batch(torch.cat([packed.spread(packed.rows, SAMPLE).rows, packed.rows[terminal]]))
    return Dynamics(trainer.codec.states, sample, settings.hidden, members, settings.gamma, trainer.units)


class ModelEstimatorSettings(ModelSettings, LSTDQSettings):
    pass


class ModelEstimator(LSTDQ):
    """Beside the models it trains LSTDQ's critic, which gives `q`, the weights and the sampling error."""

    schema = ModelEstimatorSettings
    settings: ModelEstimatorSettings
    model_every = 1  # updates of the critic

    def build_networks(self) -> list[Critic]:
        self.plain_codec, self.plain = self.codec, self.packed
        if self.horizon:  # dynamics do not depend on the step
            self.plain_codec = self.codec.without_clock()
            self.plain = Packed(self.data, self.plain_codec, self.units, self.settings.gamma, self.device)
        self.dynamics = make_dynamics(self, self.plain, self.settings.members)
        updates = math.ceil(self.steps / self.model_every)
        self.model_optimiser = Adam(self.dynamics, lr=self.settings.model_lr, decay_steps=updates)
        return super().build_networks()

    def stage(self, step: int) -> Update:
        return super().stage(step) if self.exact or step % self.model_every else self.update_both

    def update_both(self, batch: Batch) -> Metrics:
        loss = self.model_optimiser.minimise(self.dynamics.loss(self.plain.sample(MODEL_BATCH)))
        return self.update(batch) | {"loss/model": loss}

    def value(self, basis: Basis, solutions: list[Solution]) -> tuple[float, dict[str, float]]:
        if self.exact:
            return super().value(basis, solutions)
        starts = self.plain.spread(self.plain.start_rows, MOST_STARTS if self.finished else EARLY_ROLLOUTS).observations
        starts = starts.repeat(-(-(ROLLOUTS if self.finished else 1) // len(starts)), 1)
        values = self.units.decode(self._rollouts(starts).mean(1).double().cpu().numpy())
        return float(values.mean()), {"disagreement": float(values.std(ddof=len(values) > 1))}

    def _rollouts(self, starts: Tensor) -> Tensor:
        """The return from each start in each model. The chance that an episode has ended is carried as a weight."""
        states = starts.expand(self.settings.members, -1, -1)
        weights = torch.ones(states.shape[:2], device=self.device)
        returns = torch.zeros_like(weights)
        members = torch.randperm(weights.numel()).to(self.device) % self.pi.members
        for step in range(self.horizon or MOST_STEPS):
            actions = self._act(states.flatten(0, 1), members, step)
            rewards, discounts, states = self.dynamics(states, actions.view(*weights.shape, -1))
            returns, weights = returns + weights * rewards, weights * discounts
            if weights.mean() < NEGLIGIBLE:
                break
        else:
            if self.horizon:  # what is left is worth 0, not the units' centre
                returns = returns + weights * self.units.encode(0.0)
            elif self.settings.gamma == 1 and self.finished:
                raise ValueError("in the learned model this policy never terminates: use a gamma below 1")
        return returns

    def _act(self, states: Tensor, members: Tensor, step: int) -> Tensor:
        raw, every = (
            self.plain_codec.decode_observations(states.cpu().numpy()),
            torch.arange(len(states), device=self.device),
        )
        actions = TargetPolicy(self.policy, raw, self.plain_codec, self.device, step).draw(every)[members, every]
        return Categorical(actions.log() - (-torch.rand_like(actions).log()).log()).mode() if self.discrete else actions
