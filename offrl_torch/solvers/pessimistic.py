"""Pessimistic policy evaluation, for the methods that follow it with a mirror step."""

import math

import numpy as np
import torch
from torch import Tensor

from offrl_torch.data import Batch
from offrl_torch.engine import CorrectionSettings, CriticSettings, Metrics, Objective
from offrl_torch.function_classes import FunctionClass, Linear, Networks
from offrl_torch.linear import Basis
from offrl_torch.nets import Critic, soft_update
from offrl_torch.objectives.bellman import td_target
from offrl_torch.objectives.pessimism import relative_pessimism
from offrl_torch.policies.closed_form_mirror import LinearMirror, TableMirror
from offrl_torch.policies.mirror import MirrorDescent, MirrorSettings
from offrl_torch.policies.network_mirror import GaussianMirror, NetworkMirror, SoftmaxMirror
from offrl_torch.policies.rollout_mirror import RolloutMirror
from offrl_torch.solvers.penalties import Penalty
from offrl_torch.solvers.rollouts import RolloutCritic

AUXILIARY_WIDTHS = (64, 64)
START_BATCH = 64


class PessimisticSettings(MirrorSettings, CriticSettings, CorrectionSettings):
    pass


class CriticObjective(Objective):
    """What a critic f minimises for a given policy."""

    members = 1  # of a network critic; the policy steps against the first
    has_auxiliary = True  # a small network for the expected Bellman error E[f(s, a) − backup | s, a]

    @property
    def beta(self) -> float:
        """The weight of pessimism, which fades as the data grow."""
        return self.settings.beta / math.sqrt(len(self.problem.data))

    def closed_form(self, basis: Basis, policy: np.ndarray) -> np.ndarray:
        """The minimiser's coefficients."""
        raise NotImplementedError

    def penalty(self) -> Penalty:
        """With model backups, what a rollout's step is charged."""
        raise NotImplementedError

    def build(self, solver: NetworkCritic) -> None:
        """Makes any state that `loss` needs."""

    def loss(self, solver: NetworkCritic, batch: Batch) -> tuple[Tensor, Metrics]:
        """Of the critic and the auxiliary network together, with what to log."""
        raise NotImplementedError


class ClosedFormCritic:
    def __init__(self, objective: CriticObjective, policy: LinearMirror) -> None:
        self.objective, self.policy = objective, policy
        policy.critic = np.zeros(policy.basis.size)

    def fit(self) -> np.ndarray:
        self.policy.run.solve(self.solve)
        return self.policy.critic

    def solve(self) -> Metrics:
        self.policy.critic = self.objective.closed_form(self.policy.basis, self.policy.probs)
        return {}


class NetworkCritic:
    """Pessimism stops pushing a value once it is the least possible one."""

    def __init__(self, networks: Networks, objective: CriticObjective, policy: NetworkMirror) -> None:
        self.objective, self.policy, self.critic, self.settings = objective, policy, policy.critic, networks.settings
        self.run, self.packed, (self.low, self.high) = networks.run, networks.packed, networks.problem.bounds
        self.target, trained = networks.target("target", self.critic), [self.critic]
        if objective.has_auxiliary:
            self.auxiliary = networks.critic("auxiliary", layer_norm=False, hidden=AUXILIARY_WIDTHS)
            trained.append(self.auxiliary)
        self.optimiser = networks.adam("optimiser", *trained, lr=self.settings.lr, decay_steps=policy.critic_updates)
        objective.build(self)

    def fit(self) -> Critic:
        self.run.update(self.update, self.policy.schedule.fitting, total=self.policy.critic_updates)
        return self.critic

    def update(self, batch: Batch) -> Metrics:
        loss, metrics = self.objective.loss(self, batch)
        self.optimiser.minimise(loss)
        soft_update(self.target, self.critic, self.settings.target_rate)
        return {name: value.detach() for name, value in metrics.items()}

    def backups(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """r + γ·f(s′, π), by the target critic and by the critic.

        They are clipped alike, or the correction would keep raising values that the targets ignore.
        """
        actions = self.policy.draw(batch.rows + 1, batch.next_observations)
        values = (critic(batch.next_observations, actions) for critic in (self.target, self.critic))
        targets, backups = (td_target(batch.rewards, batch.discounts, v.clamp(self.low, self.high)) for v in values)
        return targets, backups

    def values_and_advantage(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """f(s, a), and E[f(s, π) − f(s, a)]."""
        actions = torch.stack([batch.actions, self.policy.draw(batch.rows, batch.observations)])
        values, policy_values = self.critic.each(batch.observations, actions[None]).unbind(1)
        weights = self.policy.behaviour.weights(batch)
        return values, relative_pessimism(*(weights * each.clamp(min=self.low) for each in (policy_values, values)))

    def start_values(self, rows: Tensor) -> Tensor:
        """f(s, π) at a sample of the given rows."""
        starts = self.packed.sample(START_BATCH, rows)
        actions = self.policy.draw(starts.rows, starts.observations)
        return self.critic(starts.observations, actions).clamp(min=self.low)


def critic_and_policy(
    function_class: FunctionClass, objective: CriticObjective
) -> tuple[ClosedFormCritic | NetworkCritic | RolloutCritic, MirrorDescent]:
    """A solver, whose `fit` minimises the objective for the present iterate; and the policy, as the run's result."""
    run = function_class.run
    if isinstance(function_class, Linear):
        run.result = linear = (LinearMirror if function_class.features else TableMirror)(function_class)
        return ClosedFormCritic(objective, linear), linear
    if getattr(run.settings, "backups", "logged") == "model":
        mirror = RolloutMirror(function_class)
        return RolloutCritic(function_class, mirror, objective.penalty()), mirror
    critic = function_class.critic("critic", members=objective.members)
    run.result = policy = (SoftmaxMirror if run.problem.discrete else GaussianMirror)(function_class, critic)
    return NetworkCritic(function_class, objective, policy), policy
