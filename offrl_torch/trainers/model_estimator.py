"""A policy's value in a maximum-likelihood model (survey, section 4.7).

For a table or a linear class that is certainty equivalence. For networks it is the mean over rollouts in an ensemble.
"""

from typing import Any

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt

from offrl_torch.data.packed import Batch
from offrl_torch.engine.acceleration import Metrics
from offrl_torch.engine.optimiser import Adam
from offrl_torch.engine.settings import Settings, Widths
from offrl_torch.engine.trainer import Trainer
from offrl_torch.linear.basis import Basis
from offrl_torch.linear.lstdq import Solution
from offrl_torch.nets.distributions import Categorical
from offrl_torch.nets.dynamics import Dynamics
from offrl_torch.nets.roles import Critic
from offrl_torch.trainers.estimator import Estimator, EstimatorSettings
from offrl_torch.trainers.target_policy import TargetPolicy

SAMPLE = 1 << 18  # transitions that set the model's scales and limits
ROLLOUTS, EARLY_ROLLOUTS = 1024, 32  # of each member, at the end of a run and during it
NEGLIGIBLE = 1e-3  # a rollout ends when this much weight is left
MOST_STEPS = 10_000


class ModelSettings(Settings):
    hidden: Widths = (128, 128)
    members: PositiveInt = 4
    """The number of models in a network ensemble."""
    model_lr: PositiveFloat = 3e-3
    """The models' first learning rate. Every rate falls to 0."""
    lr: PositiveFloat = 1e-3
    """The critics' first learning rate."""


def make_dynamics(trainer: Trainer[Any], settings: ModelSettings) -> Dynamics:
    packed, terminal = trainer.packed, torch.from_numpy(trainer.data.terminations.nonzero()[0][:1024])
    rows = torch.cat([packed.spread(packed.rows, SAMPLE).rows, packed.rows[terminal]])
    return Dynamics(
        trainer.codec.states, packed.batch(rows), settings.hidden, settings.members, settings.gamma, trainer.units
    )


class ModelEstimatorSettings(ModelSettings, EstimatorSettings):
    steps: PositiveInt = 6_000


class ModelEstimator(Estimator):
    """Its critic, weights and interval are those of LSTDQ on the default linear features."""

    schema = ModelEstimatorSettings
    settings: ModelEstimatorSettings
    sees_steps = False

    def build_networks(self) -> list[Critic]:
        self.dynamics = make_dynamics(self, self.settings)
        self.optimiser = Adam(self.dynamics, lr=self.settings.model_lr, decay_steps=self.steps)
        return []

    def update(self, batch: Batch) -> Metrics:
        return {"loss/model": self.optimiser.minimise(self.dynamics.loss(batch))}

    def value(self, basis: Basis, solutions: list[Solution]) -> tuple[float, dict[str, float]]:
        if self.exact:
            return super().value(basis, solutions)
        count = ROLLOUTS if self.finished else EARLY_ROLLOUTS
        values = self._rollouts(-(-count // len(solutions)) * len(solutions), len(solutions))
        return float(values.mean()), {"disagreement": float(values.std())}

    def _rollouts(self, count: int, policies: int) -> np.ndarray:
        """The mean return in each model. An episode's chance of having ended is carried as a weight."""
        codec, starts, device = self.codec, self.packed.start_rows, self.device
        states = self.packed.states[starts[torch.arange(count, device=device) * len(starts) // count]]
        states = states[torch.randperm(count).to(device)].expand(self.settings.members, -1, -1)
        returns, weights = torch.zeros(states.shape[:2], device=device), torch.ones(states.shape[:2], device=device)
        every = torch.arange(weights.numel(), device=device)
        for step in range(self.horizon or MOST_STEPS):
            raw = codec.decode_observations(states.flatten(0, 1).cpu().numpy())
            actions = TargetPolicy(self.policy, raw, codec, device, step).draw(every)[every % policies, every]
            if self.discrete:
                actions = Categorical(actions.log() - (-torch.rand_like(actions).log()).log()).mode()
            rewards, discounts, states = self.dynamics(states, actions.view(*weights.shape, -1))
            returns, weights = returns + weights * rewards, weights * discounts
            if weights.mean() < NEGLIGIBLE:
                break
        else:
            if not self.horizon and self.settings.gamma == 1:
                raise ValueError("in the learned model this policy never terminates: use a gamma below 1")
            if self.horizon:  # what is left is worth 0, not the units' centre
                returns = returns + weights * self.units.encode(0.0)
        return self.units.decode(returns.mean(1).double().cpu().numpy())
