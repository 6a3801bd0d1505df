"""What FQI, FPI, BRM and PEVI share: one critic, and the policy that is greedy for it.

A continuous action cannot be found by trying all, so an actor learns to maximise the critic.
"""

import math
from typing import Any, Literal

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from offrl_torch.data.dataset import Dataset
from offrl_torch.data.packed import Batch
from offrl_torch.engine.acceleration import Metrics
from offrl_torch.engine.optimiser import Adam
from offrl_torch.engine.settings import LearnerSettings, Share, Widths
from offrl_torch.engine.trainer import Learner, Update
from offrl_torch.linear.planning import Planner
from offrl_torch.nets.distributions import Categorical, Gaussian
from offrl_torch.nets.ensembles import frozen_copy, track
from offrl_torch.nets.fitted import FittedCritic
from offrl_torch.nets.policy import Policy
from offrl_torch.nets.roles import Critic
from offrl_torch.objectives.bellman import regression_loss, td_target
from offrl_torch.objectives.improvement import improvement_loss
from offrl_torch.trainers.cloning import CLEAR_GAP, CLONING_LR, CLONING_SHARE, TrustRegion, behaviour

WARMING_SHARE = 0.1  # of the critic's updates, in which an actor stays a clone while the critic learns its value
ACTOR_EVERY = 2
TABLE_TOLERANCE, LINEAR_TOLERANCE = 1e-10, 1e-5  # of the spread of returns


class GreedySettings(LearnerSettings):
    steps: PositiveInt = 15_000
    hidden: Widths = (128, 128)
    lr: PositiveFloat = 1e-3
    """The critic's first learning rate. Every rate falls to 0."""
    actor_lr: PositiveFloat = 1e-3
    """The actor's first learning rate."""
    target_rate: Share = 0.05
    """How far the target critic moves in an update."""
    start: Literal["logged", "best"] = "logged"
    """What an actor starts as: a clone of the logs, or of their best episodes."""
    regularisation: NonNegativeFloat = 0.0
    """The weight of the actor's distance from the logged action, against the critic's typical gap between actions."""


class Greedy(Learner):
    """A subclass writes `plan` for tables and linear classes. For networks, the default is fitted Q iteration."""

    settings: GreedySettings
    closed_forms = ("tabular", "linear")
    in_returns = True
    beta = 0.0  # of a bonus, in reward units
    thetas: Tensor

    def __init__(self, data: Dataset, **settings: Any) -> None:
        super().__init__(data, **settings)
        if self.exact and self.settings.regularisation:
            raise ValueError("regularisation needs an actor, and this closed form has none: use net=mlp, or pspi")
        self.follows_actor = not self.discrete or self.settings.regularisation > 0
        if self.settings.start == "best" and (self.exact or self.discrete):
            raise ValueError("this learner takes start=best for a network over continuous actions only: use pspi")
        self.has_actor = self.follows_actor

    def plan(self, planner: Planner) -> np.ndarray:
        """The critic's coefficients, with a row for each step of a horizon."""
        raise NotImplementedError

    def build(self) -> None:
        settings = self.settings
        self.critic_from = math.ceil(CLONING_SHARE["best"] * self.steps) if settings.start == "best" else 0
        self.actor_from = self.critic_from + math.ceil(WARMING_SHARE * (self.steps - self.critic_from))
        if self.exact:
            self.basis = self.make_basis()
            unknown = (lambda left: self.floor) if self.beta else self.typical_value
            self.planner = Planner(self.basis, self.range, unknown, self.beta)
            self.tolerance = self.units.scale * (TABLE_TOLERANCE if self.tabular else LINEAR_TOLERANCE)
            self.register_buffer("thetas", torch.zeros(self.horizon or 1, self.basis.size, dtype=torch.float64))
            return
        self.critic = self.blank_critic()
        self.target = frozen_copy(self.critic)
        updates = self.steps - self.critic_from
        self.optimiser = Adam(self.critic, *self.companions(), lr=settings.lr, decay_steps=updates)
        if self.has_actor:
            self.actor = self.make_actor(layer_norm=True)
            self.actor_optimiser = Adam(self.actor, lr=settings.actor_lr, decay_steps=updates // ACTOR_EVERY + 1)
            self.register_buffer("cloning", torch.ones((), device=self.device))
            self.behaviour = behaviour(self, settings.start, self.actor)
        if self.critic_from:
            self.cloner = Adam(self.actor, self.behaviour, lr=CLONING_LR, decay_steps=self.critic_from)
            self.region = TrustRegion(self.actor)
            self.register_buffer("phases", torch.tensor([self.critic_from, self.actor_from]))

    def restored(self, done: int) -> None:
        if self.critic_from:  # a new budget does not move them
            self.critic_from, self.actor_from = self.get_buffer("phases").tolist()

    def companions(self) -> list[nn.Module]:
        """Networks that are trained with the critic."""
        return []

    def solve(self, batch: Batch) -> Metrics:
        self.thetas.copy_(torch.from_numpy(self.plan(self.planner)))
        return {}

    def stage(self, step: int) -> Update:
        if step < self.critic_from:
            return self.clone
        waits = self.critic_from and step < self.actor_from
        acts = not self.exact and self.has_actor and step % ACTOR_EVERY == 0 and not waits
        return (self.update_near_best if self.critic_from else self.update_both) if acts else super().stage(step)

    def after(self, done: int) -> None:
        if done == self.critic_from:
            self.region.centre_on(self.actor, self.packed.spread(self.behaviour.rows))
        if not self.exact and self.has_actor and done == self.actor_from:
            self.get_buffer("cloning").zero_()

    def clone(self, batch: Batch) -> Metrics:
        return {"loss/clone": self.cloner.minimise(self.behaviour.cloning_loss(self.actor, batch))}

    def update(self, batch: Batch) -> Metrics:
        loss, metrics = self.critic_loss(batch, self.critic(batch.observations, batch.actions))
        self.optimiser.minimise(loss)
        track(self.target, self.critic, self.settings.target_rate)
        return metrics

    def update_both(self, batch: Batch) -> Metrics:
        metrics, pi = self.update(batch), self.actor(batch.observations)
        if isinstance(pi, Categorical):
            with torch.no_grad():
                best = Categorical(self.choice_scores(self.critic, batch.observations)[0]).mode()
            gain = pi.miss(best).mean()
        else:
            with torch.no_grad():
                logged = self.scores(self.critic, batch.observations, batch.actions)
            gain = improvement_loss(self.scores(self.critic, batch.observations, pi.mean), logged)
        cloning = self.get_buffer("cloning") * self.follows_actor
        loss = (1 - cloning) * gain + (cloning + self.settings.regularisation) * pi.miss(
            batch.actions, mean=True
        ).mean()
        return metrics | {"loss/actor": self.actor_optimiser.minimise(loss)}

    def update_near_best(self, batch: Batch) -> Metrics:
        metrics, batch = self.update(batch), self.behaviour.own(batch)
        actions = self.actor(batch.observations).mean
        with torch.no_grad():
            logged = self.scores(self.critic, batch.observations, batch.actions)
        loss = improvement_loss(self.scores(self.critic, batch.observations, actions), logged, CLEAR_GAP)
        loss = loss + self.settings.regularisation * self.region.kl(batch.observations, actions)
        return metrics | {"loss/actor": self.actor_optimiser.minimise(loss)}

    def critic_loss(self, batch: Batch, values: Tensor) -> tuple[Tensor, Metrics]:
        loss = regression_loss(values, self.backups(self.target, batch, self.next_actions(batch)))
        return loss, {"loss/critic": loss.detach()}

    @torch.no_grad()
    def next_actions(self, batch: Batch) -> Tensor | None:
        """None stands for each critic's own best action."""
        actions = self.actor(batch.next_observations).mode() if self.follows_actor else None
        return Gaussian(actions, self.region.std).draw() if self.critic_from and actions is not None else actions

    def backups(self, critic: Critic, batch: Batch, actions: Tensor | None) -> Tensor:
        if actions is None:
            values = self.choice_scores(critic, batch.next_observations).amax(-1)
        else:
            values = self.scores(critic, batch.next_observations, actions)
        return td_target(batch.rewards, batch.discounts, values.clamp(self.low, self.high))

    def scores(self, critic: Critic, observations: Tensor, actions: Tensor) -> Tensor:
        """What the policy maximises."""
        return critic(observations, actions)

    def choice_scores(self, critic: Critic, observations: Tensor) -> Tensor:
        return critic.choices(observations)

    def product(self) -> Policy:
        if self.exact:
            return self.basis.policy(self.thetas.numpy(), self.beta, self.planner.floor, horizon=self.horizon)
        return Policy(self.codec, (self.actor if self.has_actor else self.critic).net, horizon=self.horizon)

    def fitted_critic(self) -> FittedCritic:
        if self.exact:
            return self.basis.critic(self.thetas[:1].numpy(), value=math.nan, diagnostics={})
        return super().fitted_critic()

    def logged_values(self) -> Tensor | None:
        if self.exact:
            return torch.from_numpy(self.units.encode(self.basis.logged(self.thetas[0].numpy())))
        return super().logged_values()

    def curves(self, product: Policy) -> dict[str, float]:
        if not self.exact:
            return super().curves(product)
        theta = self.thetas[0].numpy()
        return self.basis.curves(theta, self.basis.greedy(self.planner.scores(theta)))
