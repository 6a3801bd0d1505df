"""Pessimistic model-based optimisation (survey, section 4.7): the best policy against the models that fit the data.

For a table those are the models within a likelihood bound. For networks they are those whose backups lie within a
multiple of an ensemble's disagreement, pair by pair.
"""

import math
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from offrl_torch.data.dataset import Dataset
from offrl_torch.data.packed import Batch
from offrl_torch.engine.acceleration import Metrics
from offrl_torch.engine.optimiser import Adam
from offrl_torch.engine.settings import LEVEL, Defaults, LearnerSettings, Share, Widths
from offrl_torch.engine.trainer import Learner, Update
from offrl_torch.linear.models import ModelSet, Objective, best_policy
from offrl_torch.linear.tabular import TabularBasis, logits
from offrl_torch.nets.distributions import Categorical
from offrl_torch.nets.ensembles import frozen_copy, track
from offrl_torch.nets.policy import Policy
from offrl_torch.objectives.bellman import regression_loss, td_target
from offrl_torch.objectives.improvement import improvement_loss
from offrl_torch.trainers import target_policy
from offrl_torch.trainers.model_estimator import ModelEstimator, ModelSettings, make_dynamics

FITTING_SHARE = 0.4  # of the run
TABLE_ROUNDS = 100
EXPLORATION = 0.3  # the noise on continuous actions, in half ranges
RESTART = 0.3  # the chance that an imagined walk starts again from a logged state


class ModelBasedSettings(ModelSettings, LearnerSettings):
    steps: PositiveInt = 15_000
    hidden: Widths = (128, 128)
    batch_size: PositiveInt = 128
    objective: Objective = "absolute"
    """What counts in the worst model: the value, the lead over `reference`, or for a table the regret."""
    level: Annotated[float, Field(gt=0, lt=1)] = LEVEL
    """For a table, how surely a pair's worst reward, and its worst expected next value, are below the true ones."""
    caution: NonNegativeFloat = 2.0
    """For networks, how many standard deviations of the ensemble's backups the worst model is from their mean."""
    lr: PositiveFloat = 1e-3
    """The critic's first learning rate."""
    actor_lr: PositiveFloat = 1e-3
    """The actor's first learning rate."""
    target_rate: Share = 0.1
    """How far the target critic moves in an update."""
    regularisation: NonNegativeFloat = 1.0
    """The weight of the actor's distance from the logged action, against the critic's typical gap between actions."""


class ModelBased(Learner):
    schema = ModelBasedSettings
    settings: ModelBasedSettings
    defaults: ClassVar[Defaults] = {"discrete": {"regularisation": 0.0}}
    closed_forms = ("tabular",)
    in_returns = True
    estimator = ModelEstimator
    compile_from = 6_000
    table: Tensor
    worst: Tensor
    walkers: Tensor

    def __init__(self, data: Dataset, reference: target_policy.Target | None = None, **settings: Any) -> None:
        """`reference` is for the relative objective. By default it is the logged policy."""
        super().__init__(data, **settings)
        self._reference, objective = [reference], self.settings.objective
        if reference is not None:
            target_policy.check(reference, self.codec)
            if objective != "relative":
                raise ValueError("a reference is for objective=relative")
            if isinstance(reference, Policy) and (reference.members > 1 or reference.horizon):
                raise ValueError("a reference must be one stationary policy: not a mixture, and without a horizon")
        if self.kind == "linear":
            raise ValueError("the pessimistic linear model is PSPI's linear programme: use pspi, or net=mlp")
        if objective == "regret" and not self.exact:
            raise ValueError("objective=regret needs a table: use absolute or relative")
        if self.exact and self.settings.regularisation:
            raise ValueError("regularisation needs an actor, and a table has none: use objective=relative")

    @property
    def pessimistic_value(self) -> float:
        """After `fit` with a table: the objective in the worst model that was found, with regret counted negative."""
        return float(self.worst)

    def build(self) -> None:
        settings, reference = self.settings, self._reference[0]
        states = self.codec.every_state() if self.exact else self.packed.layout.states()
        self.given = reference and target_policy.TargetPolicy(reference, states, self.codec, self.device)
        if self.exact:
            self.basis = TabularBasis(self.data, self.codec, settings.gamma)
            self.register_buffer("table", torch.zeros(self.basis.shape, dtype=torch.float64))
            self.register_buffer("worst", torch.zeros((), dtype=torch.float64))
            return
        self.fitting = math.ceil(FITTING_SHARE * self.steps)
        self.dynamics, self.actor = make_dynamics(self, self.packed, settings.members), self.make_actor(layer_norm=True)
        self.reference = frozen_copy(self.actor)
        self.fitter = Adam(self.dynamics, self.actor, lr=settings.model_lr, decay_steps=self.fitting)
        self.critic, planning = self.blank_critic(), max(self.steps - self.fitting, 1)
        self.target = frozen_copy(self.critic)
        self.optimiser = Adam(self.critic, lr=settings.lr, decay_steps=planning)
        self.actor_optimiser = Adam(self.actor, lr=settings.actor_lr, decay_steps=planning)
        self.register_buffer("walkers", self.packed.sample(settings.batch_size).observations.clone())

    def solve(self, batch: Batch) -> Metrics:
        basis, settings = self.basis, self.settings
        models = ModelSet(basis, -math.log(1 - settings.level), (self.floor, max(self.range[1], 0.0)))
        reference = self.given.table(0) if self.given else basis.behaviour
        policy, worst = best_policy(models, settings.objective, reference, min(self.budget, TABLE_ROUNDS))
        self.table.copy_(torch.from_numpy(policy))
        self.worst.fill_(worst)
        return {"value/worst": self.worst}

    def stage(self, step: int) -> Update:
        return self.fit_models if not self.exact and step < self.fitting else super().stage(step)

    def after(self, done: int) -> None:
        if not self.exact and done <= self.fitting:
            track(self.reference, self.actor, 1.0)

    def fit_models(self, batch: Batch) -> Metrics:
        """The actor starts as a clone of the reference."""
        actions = self.given.draw(batch.rows)[0] if self.given else batch.actions
        model_loss, clone_loss = (
            self.dynamics.loss(batch),
            self.actor(batch.observations).miss(actions, mean=True).mean(),
        )
        self.fitter.minimise(model_loss + clone_loss)
        return {"loss/model": model_loss.detach(), "loss/clone": clone_loss.detach()}

    def update(self, batch: Batch) -> Metrics:
        """The critic learns from the logged step, and from imagined ones at logged states and a few steps on."""
        settings = self.settings
        with torch.no_grad():
            states = torch.where(self._coins(RESTART), batch.observations, self.walkers)
            own, signs = self._explore(states)
            step = self.dynamics(states, own[None])
            self.walkers.copy_(torch.where(step.discounts[0, :, None] > 0.5, step.next_observations[0], states))
            following = torch.cat([batch.next_observations, step.next_observations.flatten(0, 1)])
            values = (
                self.target(following, self.actor(following).mode()).view(-1, len(states)).clamp(self.low, self.high)
            )
            backups = td_target(step.rewards, step.discounts, values[1:])
            imagined = backups.mean(0) + signs * settings.caution * backups.std(0, correction=0)
            targets = torch.cat(
                [td_target(batch.rewards, batch.discounts, values[0]), imagined.clamp(self.low, self.high)]
            )
        values = self.critic(torch.cat([batch.observations, states]), torch.cat([batch.actions, own]))
        critic_loss = self.optimiser.minimise(regression_loss(values, targets))
        track(self.target, self.critic, settings.target_rate)

        pi = self.actor(states)
        if isinstance(pi, Categorical):
            loss = -pi.log_prob(Categorical(self.critic.choices(states)[0].detach()).mode()).mean()
        else:
            loss = improvement_loss(self.critic(states, pi.mean), values[:, len(states) :])
        if settings.regularisation:
            loss = loss + settings.regularisation * self.actor(batch.observations).miss(batch.actions, mean=True).mean()
        return {"loss/critic": critic_loss, "loss/actor": self.actor_optimiser.minimise(loss)}

    def product(self) -> Policy:
        if self.exact:
            scores = self.basis.table(logits(self.table.numpy()))[None]
            return self.basis.scored(scores, output="last", seed=self.settings.seed)
        return super().product()

    def curves(self, product: Policy) -> dict[str, float]:
        return {} if self.exact else super().curves(product)

    def _explore(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Actions near the actor's or the reference's, and which way the worst model errs on each.

        For the relative objective it flatters the reference, so where the two agree the errors cancel.
        """
        theirs = self._coins(0.5)
        actions = torch.where(theirs, self.reference(states).mode(), self.actor(states).mode())
        if self.discrete:
            actions = Categorical(torch.rand(actions.shape, device=self.device) + 0.3 * actions).mode()
        else:
            actions = (actions + EXPLORATION * torch.randn(actions.shape, device=self.device)).clamp(-1, 1)
        return actions, torch.where(theirs[:, 0] & (self.settings.objective == "relative"), 1.0, -1.0)

    def _coins(self, chance: float) -> Tensor:
        return torch.rand(self.settings.batch_size, 1, device=self.device) < chance
