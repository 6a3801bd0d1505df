"""Pessimistic value iteration (survey, section 4.5): fitted Q iteration on f − β·sqrt(φᵀ·(Σφφᵀ + I)⁻¹·φ).

With a network, φ is its last hidden layer. The policy is then an actor, which needs no covariance to be deployed.
"""

import math
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from offrl_torch.data.dataset import Dataset
from offrl_torch.data.packed import Batch
from offrl_torch.data.timing import with_clock
from offrl_torch.data.units import step_noise
from offrl_torch.engine.acceleration import Metrics
from offrl_torch.engine.settings import Defaults
from offrl_torch.nets.ensembles import MLP, frozen_copy, track
from offrl_torch.nets.policy import Policy
from offrl_torch.nets.roles import Critic
from offrl_torch.objectives.pessimism import elliptical_bonus, relative_pessimism
from offrl_torch.trainers.fqi import FQI, FQISettings

REFRESHES = 60  # of a network's covariance, in a run
PUSHED_WIDTH = 0.025  # the largest typical width in the push. On small data more would pin the policy to the logs
COVARIANCE_ROWS = 16_384


class PEVISettings(FQISettings):
    beta: NonNegativeFloat | None = None
    """The weight of the bonus, in units of the noise of one step's return. By default 5, or 3 for a network."""
    push: NonNegativeFloat = 1.0
    """For a network, how hard the policy's own actions are also pushed down directly, in bonuses."""


class LastLayerBonus(nn.Module):
    """A snapshot of the critic with the covariance of its last layer: one for each discrete action."""

    root: Tensor
    typical: Tensor  # the mean bonus of logged pairs

    def __init__(self, critic: Critic) -> None:
        super().__init__()
        assert isinstance(critic.net, MLP)
        self.net, self.discrete = frozen_copy(critic.net), critic.discrete
        shape, like = critic.net.shape, next(critic.parameters())
        self.register_buffer("root", like.new_zeros(shape.outputs, shape.hidden[-1] + 1, shape.hidden[-1] + 1))
        self.register_buffer("typical", like.new_zeros(()))

    def choices(self, observations: Tensor) -> Tensor:
        return elliptical_bonus(self._features(observations, None), self.root).T

    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:
        if self.discrete:
            return (self.choices(observations) * actions).sum(-1)
        return elliptical_bonus(self._features(observations, actions), self.root)[0]

    @torch.no_grad()
    def refresh(self, critic: Critic, sample: Batch, size: int) -> None:
        """`sample` stands for `size` transitions."""
        track(self.net, critic.net, 1.0)
        features = self._features(sample.observations, sample.actions)
        chosen = features * sample.actions.T[..., None] if self.discrete else features
        spectrum, axes = torch.linalg.eigh((chosen.mT @ features).cpu().double() * size / len(sample.rows))
        self.root.copy_(axes * (spectrum.clamp(min=0) + 1).rsqrt()[:, None])
        widths = elliptical_bonus(features, self.root)
        self.typical.copy_((widths.T * sample.actions).sum(-1).mean() if self.discrete else widths.mean())

    def _features(self, observations: Tensor, actions: Tensor | None) -> Tensor:
        given = None if self.discrete or actions is None else actions[None, None]
        return nn.functional.pad(self.net.features(observations, given), (1, 0), value=1.0)


class PEVI(FQI):
    schema = PEVISettings
    settings: PEVISettings
    defaults: ClassVar[Defaults] = {
        "actor": {"start": "best", "steps": 24_000, "actor_lr": 1e-4, "push": 3.0, "regularisation": 1.0}
    }

    def __init__(self, data: Dataset, **settings: Any) -> None:
        super().__init__(data, **settings)
        beta = (5.0 if self.exact else 3.0) if self.settings.beta is None else self.settings.beta
        self.beta, self.has_actor = beta * step_noise(self.data, self.settings.gamma), True

    def build(self) -> None:
        super().build()
        if not self.exact:
            self.width = LastLayerBonus(self.critic)
            self._refresh()

    def after(self, done: int) -> None:
        super().after(done)
        if not self.exact and done > self.critic_from and done % max(math.ceil(self.steps / REFRESHES), 10) == 0:
            self._refresh()

    def critic_loss(self, batch: Batch, values: Tensor) -> tuple[Tensor, Metrics]:
        """Regression leaves unlogged actions free, and their features like the logged ones'. The push parts them."""
        loss, metrics = super().critic_loss(batch, values)
        with torch.no_grad():
            actions = self.actor(batch.observations).mode()
            widths = self.width(batch.observations, actions) * (PUSHED_WIDTH / self.width.typical).clamp(max=1)
            widths = widths * self.behaviour.weights(batch)
        pushed = widths * self.critic(batch.observations, actions).clamp(min=self.low)
        lead = relative_pessimism(pushed, widths * values.clamp(min=self.low))
        return loss / 2 + self.settings.push * self.beta / self.units.scale * lead, metrics

    def scores(self, critic: Critic, observations: Tensor, actions: Tensor) -> Tensor:
        return critic(observations, actions) - self._penalty(self.width(observations, actions))

    def choice_scores(self, critic: Critic, observations: Tensor) -> Tensor:
        return critic.choices(observations) - self._penalty(self.width.choices(observations))

    def bonus(self, observations: Any, actions: ArrayLike) -> np.ndarray:
        """After `fit`, the bonus of each pair, in reward units. `q` less this is the pessimistic value."""
        codec, (rows, vectors, single) = self.codec, self.codec.pairs(observations, actions)
        if self.exact:
            widths = self.basis.bonuses(rows, vectors)
        else:
            states = codec.encode_observations(with_clock(rows, 0) if codec.horizon else rows)
            encoded = (states, vectors if codec.discrete else codec.encode_actions(vectors))
            widths = self.width(*(torch.from_numpy(part).to(self.width.root) for part in encoded)).cpu().numpy()
        return self.beta * (widths[0] if single else widths)

    def curves(self, product: Policy) -> dict[str, float]:
        if self.exact:
            return super().curves(product)
        batch = self.packed.spread(self.packed.rows)
        chosen = self.width(batch.observations, self.actor(batch.observations).mode()).mean()
        bonuses = {"bonus/logged": self.width.typical, "bonus/policy": chosen}
        return super().curves(product) | {name: self.beta * float(width) for name, width in bonuses.items()}

    def _penalty(self, widths: Tensor) -> Tensor:
        """Less its mean in the logs, or it would be a cost of staying alive."""
        return self.beta / self.units.scale * (widths - self.width.typical)

    def _refresh(self) -> None:
        self.width.refresh(self.critic, self.packed.spread(self.packed.rows, COVARIANCE_ROWS), len(self.data))
