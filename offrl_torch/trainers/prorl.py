"""PRO-RL (Zhan et al., 2022; survey, section 6.3): the regularised linear programme for the best occupancy,

    min over v, max over w ≥ 0, of E_d0[v]/span + E_μ[w·(r + γ·v(s′) − v(s)) − α·(w − 1)²/2].

The policy is the logged actions, cloned with the weights w. No policy is ever evaluated.
"""

from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from offrl_torch.data.packed import Batch
from offrl_torch.data.units import step_noise
from offrl_torch.engine.acceleration import Metrics
from offrl_torch.engine.optimiser import Adam
from offrl_torch.engine.settings import LearnerSettings, Share, Widths
from offrl_torch.engine.trainer import Learner
from offrl_torch.linear.flows import regularised_weights
from offrl_torch.nets.ensembles import frozen_copy, track
from offrl_torch.nets.policy import Policy
from offrl_torch.objectives.bellman import minimax_bellman_loss, regression_loss, td_target
from offrl_torch.objectives.weights import best_weights, flow_violation, health

START_BATCH = 64
WEIGHT_CAP = 100.0
LINEAR_ROUNDS = 500


class PRORLSettings(LearnerSettings):
    steps: PositiveInt = 15_000
    hidden: Widths = (128, 128)
    alpha: PositiveFloat = 0.1
    """The price of moving away from the logged occupancy, in units of the noise of one step's return."""
    output: Literal["greedy", "last"] = "greedy"
    """The clone's most likely action, or with discrete actions samples of it."""
    lr: PositiveFloat = 1e-3
    """The first learning rate of every network. It falls to 0."""
    correction: Annotated[float, Field(ge=0, le=1)] = 0.8
    """The weight of the gradient's term at the next state: 1 is exact but slow."""
    target_rate: Share = 0.05
    """How far the target values move in an update."""


class PRORL(Learner):
    schema = PRORLSettings
    settings: PRORLSettings
    closed_forms = ("tabular", "linear")
    in_returns = True
    theta: Tensor

    def build(self) -> None:
        settings = self.settings
        self.alpha = settings.alpha * step_noise(self.data, settings.gamma)  # in reward units
        if self.exact:
            self.basis = self.make_basis()
            self.register_buffer("theta", torch.zeros(self.basis.size, dtype=torch.float64))
            return
        self.value, self.advantage = self.network(1, layer_norm=True), self.blank_critic()
        self.actor = self.make_actor(layer_norm=True)
        self.value.scale_outputs(0.0)
        self.target = frozen_copy(self.value)
        self.optimiser = Adam(self.value, self.advantage, self.actor, lr=settings.lr, decay_steps=self.steps)

    def solve(self, batch: Batch) -> Metrics:
        rounds = self.budget if self.tabular else min(self.budget, LINEAR_ROUNDS)
        weights = regularised_weights(self.basis, self.alpha, self.span, self.floor, rounds)
        self.theta.copy_(torch.from_numpy(self.basis.clone(weights if weights.any() else np.ones_like(weights))))
        return {}

    def update(self, batch: Batch) -> Metrics:
        alpha, kept = self.alpha / self.units.scale, self.settings.correction
        values, starts = self.value(batch.observations)[..., 0], self.packed.sample_starts(START_BATCH)
        targets, backups = (self._backups(net, batch) for net in (self.target, self.value))
        advantages = self.advantage(batch.observations, batch.actions)
        weights = self._weights(advantages.detach())
        answered = alpha * (weights - 1)  # the part of the expected advantage that the bounds let w answer
        flow = flow_violation(self.value(starts.observations), torch.ones(()), backups - values, self.span)
        bellman = minimax_bellman_loss(values, targets - (advantages - answered), backups, -kept * answered)
        advantage_loss = regression_loss(advantages, targets - values)
        actor_loss = (weights * self.actor(batch.observations).miss(batch.actions)).mean()
        self.optimiser.minimise(alpha * flow + bellman / 2 + advantage_loss + actor_loss)
        track(self.target, self.value, self.settings.target_rate)
        return {"loss/helper": advantage_loss.detach(), "loss/actor": actor_loss.detach()}

    def product(self) -> Policy:
        output = self.settings.output if self.discrete else "greedy"
        if self.exact:
            return self.basis.policy(self.theta.numpy()[None], output=output, seed=self.settings.seed)
        return Policy(self.codec, self.actor.net, output, self.settings.seed)

    def curves(self, product: Policy) -> dict[str, float]:
        if self.exact:
            return {}
        batch, starts = self.packed.spread(self.packed.rows), self.packed.spread(self.packed.start_rows)
        errors = self._backups(self.value, batch) - self.value(batch.observations)[..., 0]
        weights = self._weights(self.advantage(batch.observations, batch.actions))
        start = {"value/start": self.units.decode(float(self.value(starts.observations).mean()))}
        return super().curves(product) | health(weights, self.units.scale * errors) | start

    def _backups(self, value: nn.Module, batch: Batch) -> Tensor:
        return td_target(batch.rewards, batch.discounts, value(batch.next_observations)[..., 0])

    def _weights(self, advantages: Tensor) -> Tensor:
        return best_weights(advantages, 1.0, self.alpha / self.units.scale, WEIGHT_CAP)
