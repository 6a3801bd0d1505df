"""Pessimism as a game between a critic q and weights τ, which MIS and the bi-level learner both play:

    L = E_d0[q(s, π)]/span + E_μ[τ·δ − λ·(τ − t)²/2].

The helper network estimates E[δ | s, a], which gives the best τ in closed form. λ is also the multiplier of a limit
on the root mean square of τ − t. `span` is the discounted length of a logged episode, so the logs' own weight is 1.
"""

import math
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from pydantic import Field, PositiveFloat
from torch import Tensor

from offrl_torch.data.packed import Batch
from offrl_torch.data.units import discounts, occupancy_scale, step_noise
from offrl_torch.engine.acceleration import Metrics
from offrl_torch.engine.settings import Defaults
from offrl_torch.nets.ensembles import track
from offrl_torch.nets.fitted import FittedCritic
from offrl_torch.nets.policy import Policy
from offrl_torch.objectives.bellman import minimax_bellman_loss, regression_loss, td_target
from offrl_torch.objectives.weights import best_weights, flow_violation, health
from offrl_torch.trainers.minimax_iteration import MinimaxIteration, MinimaxSettings

TRACKING_RATE = 0.01
TOLERANCE = 0.2  # the Bellman error that λ may ask for, over one step's noise. Unlimited, the two feed each other


class WeightGameSettings(MinimaxSettings):
    beta: PositiveFloat = 0.5
    """The weight of pessimism: the least λ in PSPI's units, or for a closed form the factor on the tolerance ε_n."""
    correction: Annotated[float, Field(ge=0, le=1)] = 0.5
    weight_cap: PositiveFloat = 100.0
    """The largest weight of a network, where the logs' own is 1."""


class WeightGame(MinimaxIteration):
    settings: WeightGameSettings
    defaults: ClassVar[Defaults] = {"discrete": {"eta": 0.5, "lr": 1e-3}}
    centred: bool  # whether t is the mean weight, or 0
    penalty: Tensor  # λ
    centre: Tensor  # t

    def reach(self) -> float:
        """The limit on the root mean square of τ − t."""
        raise NotImplementedError

    def build(self) -> None:
        super().build()
        self.least_penalty = self.settings.beta / math.sqrt(len(self.data))
        self.register_buffer("penalty", torch.tensor(self.least_penalty, device=self.device))
        self.register_buffer("centre", torch.tensor(float(self.centred), device=self.device))
        gamma = self.settings.gamma
        self.share = self.span * occupancy_scale(self.data, gamma)  # turns τ into d_π/μ
        # With start=best each of that behaviour's states is a start, and τ is drawn to that behaviour's weights.
        self.restart = float(np.mean(self.behaviour.each * (1 - discounts(self.data, gamma))))
        noise = step_noise(self.data, gamma)
        self.most_penalty = max(TOLERANCE * noise / self.units.scale / self.reach(), self.least_penalty)
        if self.exact:  # about the norm of the true critic's projected Bellman error
            self.noise = noise * math.sqrt(self.basis.rank / len(self.data))

    def update(self, batch: Batch) -> Metrics:
        settings, (targets, backups) = self.settings, self.backups(batch)
        values, expected = (net(batch.observations, batch.actions) for net in (self.critic, self.helper))
        with torch.no_grad():
            centre = self.centre * self.behaviour.weights(batch)
            shift = best_weights(-expected, centre, self.penalty, settings.weight_cap) - centre
            # The part of the expected error that the bounds keep τ from answering.
            cut = expected + self.penalty * shift
        # λ·∇L is the gradient of t·λ·H at the weight 1, plus that of half the squared error that τ does answer.
        changes = backups - values.clamp(self.low, self.high)
        pessimism = flow_violation(self.start_values(self.behaviour.start_rows), centre, changes, 1 / self.restart)
        kept = settings.correction
        bellman = minimax_bellman_loss(values, targets + kept * cut, backups, kept * (expected - cut))
        helper_loss = regression_loss(expected, values - targets)
        self.optimiser.minimise(self.penalty * pessimism + bellman / 2 + helper_loss)
        track(self.target, self.critic, settings.target_rate)
        self._track_multipliers(expected.detach(), shift)
        return {
            "loss/critic": bellman.detach(),
            "loss/helper": helper_loss.detach(),
            "weights/penalty": self.penalty * 1,
        }

    def weights(self, observations: Any, actions: ArrayLike) -> np.ndarray:
        """After `fit` with networks, τ as an estimate of d_π/μ. With start=best, both are from the best episodes."""
        if self.exact:
            raise ValueError("a closed form keeps no weights: fit MWL to the policy")
        expected = FittedCritic(self.codec, self.helper.net, 0.0, 1.0, math.nan, {}).q(observations, actions)
        return self.share * self._weights(torch.as_tensor(expected).to(self.penalty)).cpu().numpy()

    def curves(self, product: Policy) -> dict[str, float]:
        if self.exact:
            return super().curves(product)
        batch = self.packed.spread(self.packed.rows)
        following = self.critic(batch.next_observations, self.draw(batch.rows + 1, batch.next_observations))
        errors = td_target(batch.rewards, batch.discounts, following) - self.critic(batch.observations, batch.actions)
        weights = self.share * self._weights(self.helper(batch.observations, batch.actions))
        return super().curves(product) | health(weights, self.units.scale * errors)

    def _weights(self, expected: Tensor) -> Tensor:
        return best_weights(-expected, self.centre, self.penalty, self.settings.weight_cap)

    def _track_multipliers(self, expected: Tensor, shift: Tensor) -> None:
        needed = expected.square().mean().sqrt() / self.reach()
        self.penalty.lerp_(needed.clamp(self.least_penalty, self.most_penalty), TRACKING_RATE)
        if self.centred and self.data.terminations.any():  # a fixed t would pay a bonus for staying alive
            longest = 1 / self.share if self.settings.gamma < 1 else self.settings.weight_cap
            self.centre.add_(TRACKING_RATE * shift.mean()).clamp_(0, longest)
