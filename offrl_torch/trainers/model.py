"""Pessimistic model-based optimisation (survey, section 4.7): the best policy against the models that fit the data.

For a table those are the models within a likelihood bound. For networks they are those whose backups lie within a
multiple of an ensemble's disagreement, pair by pair.
"""

import math
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor

from offrl_torch.base import Learner
from offrl_torch.data import Batch, Dataset
from offrl_torch.engine import CriticSettings, LearnerSettings, Metrics, Run, TrainingProblem
from offrl_torch.function_classes import FunctionClass, Networks
from offrl_torch.linear import Basis
from offrl_torch.linear.models import ModelSet, Objective, best_policy
from offrl_torch.linear.tabular import logits
from offrl_torch.nets import Categorical, Policy, soft_update
from offrl_torch.objectives.bellman import regression_loss, td_target
from offrl_torch.objectives.improvement import improvement_loss
from offrl_torch.policies import ClosedFormPolicy, NetworkPolicy, Target, TargetPolicy, target
from offrl_torch.solvers.direct import PolicyObjective, solve
from offrl_torch.trainers.model_estimator import ModelSettings

FITTING_SHARE = 0.4  # of the run
TABLE_ROUNDS = 100
EXPLORATION = 0.3  # the noise on continuous actions, in half ranges
RESTART = 0.3  # the probability that an imagined rollout starts again from a logged state


class ModelBasedSettings(ModelSettings, LearnerSettings, CriticSettings):
    objective: Objective
    """What counts in the worst model: the value, the improvement on `reference`, or for a table the regret."""
    level: Annotated[float, Field(gt=0, lt=1)]
    """For a table, how surely a pair's worst reward, and its worst expected next value, are below the true ones."""
    caution: NonNegativeFloat
    """For networks, how many standard deviations of the ensemble's backups the worst model is from their mean."""
    actor_lr: PositiveFloat
    """The actor's first learning rate."""
    regularisation: NonNegativeFloat
    """The weight of the actor's distance from the logged action, against the critic's typical action gap."""


class ModelBased(Learner):
    algo, schema = "model", ModelBasedSettings
    closed_forms, scales_returns = ("tabular",), True

    def __init__(self, data: Dataset, reference: Target | None = None, **settings: Any) -> None:
        """`reference` is for the relative objective. By default it is the logging policy."""
        super().__init__(data, **settings)
        self.reference = reference

    def train(self, problem: TrainingProblem, function_class: FunctionClass, run: Run) -> None:
        if (reference := self.reference) is not None:
            target.check(reference, problem.codec)
            if self.settings.objective != "relative":
                raise ValueError("a reference is for objective=relative")
            if isinstance(reference, Policy) and (reference.members > 1 or reference.horizon):
                raise ValueError("a reference must be one stationary policy: not a mixture, and without a horizon")
        self.objective = WorstModel(problem, self.settings, reference)
        solve(function_class, self.objective)

    @property
    def pessimistic_value(self) -> float:
        """After `fit` with a table: the objective in the worst model that was found, with regret counted negative."""
        return self.objective.worst


class WorstModel(PolicyObjective):
    def __init__(self, problem: TrainingProblem, settings: ModelBasedSettings, reference: Target | None) -> None:
        super().__init__(problem, settings)
        self.reference = reference

    def closed_form(self, basis: Basis, rounds: int) -> ClosedFormPolicy:
        problem, settings, table = self.problem, self.settings, basis.as_table()
        if settings.regularisation:
            raise ValueError("regularisation needs an actor, and a table has none: use objective=relative")
        models = ModelSet(table, -math.log(1 - settings.level), (problem.floor, max(problem.range[1], 0.0)))
        reference = table.behaviour
        if self.reference is not None:
            given = TargetPolicy(self.reference, problem.codec.every_state(), problem.codec).table(0)
            reference = np.resize(given, table.shape)
        probs, self.worst = best_policy(models, settings.objective, reference, min(rounds, TABLE_ROUNDS))
        policy = basis.softmax_policy(logits(probs)[None], output="last", seed=settings.seed)
        return ClosedFormPolicy(policy, {"value/worst": self.worst})

    def descend(self, networks: Networks, run: Run) -> None:
        problem, settings, fitting = self.problem, self.settings, math.ceil(FITTING_SHARE * run.steps)
        if settings.objective == "regret":
            raise ValueError("objective=regret needs a table: use absolute or relative")
        self.given = None
        if self.reference is not None:
            self.given = TargetPolicy(self.reference, networks.packed.layout.states(), problem.codec, problem.device)
        self.dynamics, self.actor = networks.dynamics(settings.members), networks.actor("actor", layer_norm=True)
        self.clone, trained = networks.target("reference", self.actor), (self.dynamics, self.actor)
        self.model_optimiser = networks.adam("model_optimiser", *trained, lr=settings.model_lr, decay_steps=fitting)
        self.critic, planning = networks.critic("critic"), max(run.steps - fitting, 1)
        self.target = networks.target("target", self.critic)
        self.optimiser = networks.adam("optimiser", self.critic, lr=settings.lr, decay_steps=planning)
        self.actor_optimiser = networks.adam("actor_optimiser", self.actor, lr=settings.actor_lr, decay_steps=planning)
        self.imagined = run.keep("imagined_states", networks.packed.sample(settings.batch_size).observations.clone())
        run.result, run.compile_from = NetworkPolicy(problem, self.actor, self.critic), 6_000

        run.update(self.fit_models, fitting, total=fitting)
        soft_update(self.clone, self.actor, 1.0)
        run.update(self.update, planning, total=planning)

    def fit_models(self, batch: Batch) -> Metrics:
        """The actor starts as a clone of the reference."""
        actions = self.given.draw(batch.rows)[0] if self.given else batch.actions
        model_loss = self.dynamics.loss(self.problem.untimed.sample(len(actions)) if self.problem.horizon else batch)
        clone_loss = self.actor(batch.observations).bc_loss(actions, mean=True).mean()
        self.model_optimiser.minimise(model_loss + clone_loss)
        return {"loss/model": model_loss.detach(), "loss/clone": clone_loss.detach()}

    def update(self, batch: Batch) -> Metrics:
        """The critic learns from the logged step, and from imagined ones at logged states and a few steps on."""
        settings, bounds = self.settings, self.problem.bounds
        with torch.no_grad():
            states = torch.where(self._coins(RESTART), batch.observations, self.imagined)
            own, signs = self._explore(states)
            step = self.dynamics.timed_step(states, own[None], self.problem.codec)
            self.imagined.copy_(torch.where(step.discounts[0, :, None] > 0.5, step.next_observations[0], states))
            following = torch.cat([batch.next_observations, step.next_observations.flatten(0, 1)])
            values = self.target(following, self.actor(following).mode()).view(-1, len(states)).clamp(*bounds)
            backups = td_target(step.rewards, step.discounts, values[1:])
            imagined = backups.mean(0) + signs * settings.caution * backups.std(0, correction=0)
            targets = torch.cat([td_target(batch.rewards, batch.discounts, values[0]), imagined.clamp(*bounds)])
        values = self.critic(torch.cat([batch.observations, states]), torch.cat([batch.actions, own]))
        critic_loss = self.optimiser.minimise(regression_loss(values, targets))
        soft_update(self.target, self.critic, settings.target_rate)

        pi = self.actor(states)
        if isinstance(pi, Categorical):
            loss = -pi.log_prob(Categorical(self.critic.choices(states)[0].detach()).mode()).mean()
        else:
            loss = improvement_loss(self.critic(states, pi.mean), values[:, len(states) :])
        if settings.regularisation:
            distance = self.actor(batch.observations).bc_loss(batch.actions, mean=True).mean()
            loss = loss + settings.regularisation * distance
        return {"loss/critic": critic_loss, "loss/actor": self.actor_optimiser.minimise(loss)}

    def _explore(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """Actions near the actor's or the reference's, and which way the worst model errs on each.

        For the relative objective it flatters the reference, so where the two agree the errors cancel.
        """
        theirs = self._coins(0.5)
        actions = torch.where(theirs, self.clone(states).mode(), self.actor(states).mode())
        if self.problem.discrete:
            actions = Categorical(torch.rand(actions.shape, device=states.device) + 0.3 * actions).mode()
        else:
            actions = (actions + EXPLORATION * torch.randn(actions.shape, device=states.device)).clamp(-1, 1)
        return actions, torch.where(theirs[:, 0] & (self.settings.objective == "relative"), 1.0, -1.0)

    def _coins(self, probability: float) -> Tensor:
        return torch.rand(self.settings.batch_size, 1, device=self.problem.device) < probability
