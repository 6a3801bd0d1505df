"""Value-based control, for FQI, FPI, BRM and PEVI: one critic, and the policy that is greedy for it.

A continuous action cannot be found by trying all, so an actor learns to maximise the critic.
"""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from offrl_torch.data import Batch
from offrl_torch.engine import CriticSettings, LearnerSettings, Metrics, Objective
from offrl_torch.function_classes import FunctionClass, Linear, Networks
from offrl_torch.linear import Basis, Planner
from offrl_torch.nets import Actor, Categorical, Critic, FittedCritic, Gaussian, Policy, soft_update
from offrl_torch.objectives.bellman import td_target
from offrl_torch.objectives.improvement import improvement_loss
from offrl_torch.policies import NetworkPolicy, TrainedPolicy
from offrl_torch.policies.cloning import CLEAR_GAP, CLONING_LR, CLONING_SHARE, TrustRegion, behaviour
from offrl_torch.policies.rollout_mirror import RolloutActor
from offrl_torch.solvers.penalties import Penalty
from offrl_torch.solvers.rollouts import RolloutCritic

WARM_UP = 0.1  # the share of the critic's updates in which an actor stays a clone, while the critic learns its value
ACTOR_EVERY = 2
START_BEST = "this learner takes start=best for a network over continuous actions only: use pspi"


class GreedySettings(LearnerSettings, CriticSettings):
    actor_lr: PositiveFloat
    """The actor's first learning rate."""
    start: Literal["logged", "best"]
    """What an actor starts as: a clone of the logs, or of their best episodes."""
    regularisation: NonNegativeFloat
    """The weight of the actor's distance from the logged action, against the critic's typical action gap."""


class GreedyObjective(Objective):
    needs_actor = False  # even for discrete actions

    def planner(self, basis: Basis) -> Planner:
        return Planner(basis, self.problem.range, self.problem.typical_value)

    def closed_form(self, planner: Planner, rounds: int) -> np.ndarray:
        """The critic's coefficients, for an unbounded horizon."""
        raise NotImplementedError

    def penalty(self) -> Penalty:
        """With model backups, what a rollout's step is charged."""
        raise NotImplementedError

    def build(self, networks: Networks, critic: Critic) -> list[nn.Module]:
        """Makes any state that `loss` needs, and returns the networks that are trained with the critic."""
        return []

    def loss(self, solver: NetworkGreedy, batch: Batch, values: Tensor) -> tuple[Tensor, Metrics]:
        """From the critic's values of the batch. With it comes what to log."""
        raise NotImplementedError

    def scores(self, critic: Critic, observations: Tensor, actions: Tensor | None) -> Tensor:
        """What the policy maximises, at the given actions or else at every discrete one."""
        return critic.choices(observations) if actions is None else critic(observations, actions)

    def curves(self, solver: NetworkGreedy) -> dict[str, float]:
        return {}


class ClosedFormGreedy(TrainedPolicy):
    """One solve takes all the rounds. With a horizon, every objective's solution is that of backward induction."""

    def __init__(self, linear: Linear, objective: GreedyObjective) -> None:
        if linear.settings.regularisation:
            raise ValueError("regularisation needs an actor, and this closed form has none: use net=mlp, or pspi")
        if linear.settings.start == "best":
            raise ValueError(START_BEST)
        self.run, self.problem, self.objective, self.basis = linear.run, linear.problem, objective, linear.basis()
        self.planner, self.budget = objective.planner(self.basis), self.run.steps
        self.run.result, self.run.steps = self, 1

    def rounds(self, length: int) -> Iterator[int]:
        yield 0

    def hold_policy(self) -> None:
        pass

    def fit(self) -> None:
        self.run.solve(self.solve)

    def solve(self) -> Metrics:
        if horizon := self.problem.horizon:
            self.thetas = self.planner.backward_induction(horizon)
        else:
            self.thetas = self.objective.closed_form(self.planner, self.budget)[None]
        return {}

    def output(self) -> Policy:
        return self.basis.policy(self.thetas, self.planner.beta, self.planner.floor, horizon=self.problem.horizon)

    def fitted_critic(self) -> FittedCritic:
        return self.basis.critic(self.thetas[:1], value=math.nan, diagnostics={})

    def curves(self, output: Policy) -> dict[str, float]:
        return self.basis.curves(self.thetas[0], self.basis.greedy(self.planner.scores(self.thetas[0])))

    def logged_values(self) -> Tensor:
        return torch.from_numpy(self.problem.units.encode(self.basis.logged(self.thetas[0])))


class NetworkGreedy:
    def __init__(self, networks: Networks, objective: GreedyObjective) -> None:
        run, problem, settings = networks.run, networks.problem, networks.settings
        self.networks, self.objective, self.run, self.settings = networks, objective, run, settings
        if (from_best := settings.start == "best") and problem.discrete:
            raise ValueError(START_BEST)
        self.critic_from = math.ceil(CLONING_SHARE["best"] * run.steps) * from_best
        updates, self.until, (self.low, self.high) = run.steps - self.critic_from, run.steps, problem.bounds
        self.actor_from = self.critic_from + math.ceil(WARM_UP * updates)
        self.critic = networks.critic("critic")
        self.target, trained = networks.target("target", self.critic), objective.build(networks, self.critic)
        self.optimiser = networks.adam("optimiser", self.critic, *trained, lr=settings.lr, decay_steps=updates)
        self.follows_actor = not problem.discrete or settings.regularisation > 0
        self.has_actor = self.follows_actor or objective.needs_actor
        acting = networks.actor("actor", layer_norm=True) if self.has_actor else self.critic
        run.result = policy = NetworkPolicy(problem, acting, self.critic)
        policy.more_curves, self.actor = lambda: objective.curves(self), policy.actor
        self.held: Actor | None = None
        if self.has_actor:
            decay_steps = updates // ACTOR_EVERY + 1
            self.actor_optimiser = networks.adam(
                "actor_optimiser", acting, lr=settings.actor_lr, decay_steps=decay_steps
            )
            self.cloning = run.keep("cloning", torch.ones((), device=problem.device))
            self.behaviour = behaviour(networks, settings.start, self.actor)
        self.region = TrustRegion(networks, self.actor) if from_best else None
        if from_best:
            cloned = self.behaviour.trained_with(self.actor)
            self.cloner = networks.adam("cloning_optimiser", *cloned, lr=CLONING_LR, decay_steps=self.critic_from)
            phases = run.keep("phases", torch.tensor([self.critic_from, self.actor_from]))
            self.critic_from, self.actor_from = phases.tolist()  # a new budget does not move them

    def rounds(self, length: int) -> Iterator[int]:
        """In each, `fit` makes `length` updates."""
        self._fit_clone()
        for first in range(self.run.done // length * length, self.run.steps, length):
            self.until = min(first + length, self.run.steps)
            yield first // length

    def hold_policy(self) -> None:
        """Backups follow the present greedy policy, until the next call."""
        self.held = self.held or self.networks.target("evaluated", self.actor)
        soft_update(self.held, self.actor, 1.0)

    def fit(self) -> None:
        run, first = self.run, self.actor_from if self.region else 0
        self._fit_clone()
        acting = self.has_actor * (run.steps - first) // ACTOR_EVERY
        for step in range(run.done, self.until):
            if self.has_actor and step >= first and step % ACTOR_EVERY == 0:
                run.update(self.update_near_best if self.region else self.update_both, total=acting)
            else:
                run.update(self.update, total=run.steps - self.critic_from - acting)
            if self.has_actor and run.done == self.actor_from:
                self.cloning.zero_()

    def clone(self, batch: Batch) -> Metrics:
        return {"loss/clone": self.cloner.minimise(self.behaviour.cloning_loss(self.actor, batch))}

    def update(self, batch: Batch) -> Metrics:
        loss, metrics = self.objective.loss(self, batch, self.critic(batch.observations, batch.actions))
        self.optimiser.minimise(loss)
        soft_update(self.target, self.critic, self.settings.target_rate)
        return metrics

    def update_both(self, batch: Batch) -> Metrics:
        metrics, pi = self.update(batch), self.actor(batch.observations)
        if isinstance(pi, Categorical):
            with torch.no_grad():
                best = Categorical(self.objective.scores(self.critic, batch.observations, None)[0]).mode()
            loss = pi.bc_loss(best).mean()
        else:
            loss = self._improvement_loss(batch, pi.mean)
        cloning, distance = self.cloning * self.follows_actor, pi.bc_loss(batch.actions, mean=True).mean()
        loss = (1 - cloning) * loss + (cloning + self.settings.regularisation) * distance
        return metrics | {"loss/actor": self.actor_optimiser.minimise(loss)}

    def update_near_best(self, batch: Batch) -> Metrics:
        assert self.region
        metrics, batch = self.update(batch), self.behaviour.own(batch)
        loss = self._improvement_loss(batch, actions := self.actor(batch.observations).mean, CLEAR_GAP)
        loss = loss + self.settings.regularisation * self.region.kl(batch.observations, actions)
        return metrics | {"loss/actor": self.actor_optimiser.minimise(loss)}

    @torch.no_grad()
    def next_actions(self, batch: Batch) -> Tensor | None:
        """None stands for each critic's own best action."""
        if self.held:
            return self.held(batch.next_observations).mode()
        actions = self.actor(batch.next_observations).mode() if self.follows_actor else None
        return Gaussian(actions, self.region.std).draw() if self.region and actions is not None else actions

    def backups(self, critic: Critic, batch: Batch, actions: Tensor | None) -> Tensor:
        scores = self.objective.scores(critic, batch.next_observations, actions)
        values = scores.amax(-1) if actions is None else scores
        return td_target(batch.rewards, batch.discounts, values.clamp(self.low, self.high))

    def _fit_clone(self) -> None:
        if self.region and self.run.done < self.critic_from:
            self.run.update(self.clone, self.critic_from, total=self.critic_from)
            self.region.centre_on(self.actor, self.networks.packed.spread(self.behaviour.rows))

    def _improvement_loss(self, batch: Batch, actions: Tensor, *least_gap: float) -> Tensor:
        with torch.no_grad():
            logged = self.objective.scores(self.critic, batch.observations, batch.actions)
        return improvement_loss(self.objective.scores(self.critic, batch.observations, actions), logged, *least_gap)


class RolloutGreedy:
    """Policy iteration in the models, with short steps."""

    def __init__(self, networks: Networks, penalty: Penalty, start: str) -> None:
        self.policy = RolloutActor(networks, start)
        self.critic = RolloutCritic(networks, self.policy, penalty)

    def rounds(self, length: int) -> Iterator[int]:
        """One, in which `fit` makes all the updates."""
        yield 0

    def hold_policy(self) -> None:
        pass

    def fit(self) -> None:
        for _ in self.policy.rounds():
            self.policy.step(self.critic.fit())


def greedy_solver(
    function_class: FunctionClass, objective: GreedyObjective
) -> ClosedFormGreedy | NetworkGreedy | RolloutGreedy:
    """Its greedy policy is the run's result."""
    if isinstance(function_class, Linear):
        return ClosedFormGreedy(function_class, objective)
    if getattr(objective.settings, "backups", "logged") == "model":
        return RolloutGreedy(function_class, objective.penalty(), objective.settings.start)
    return NetworkGreedy(function_class, objective)
