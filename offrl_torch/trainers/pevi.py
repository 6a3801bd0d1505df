"""Pessimistic value iteration (survey, section 4.5): fitted Q iteration on f − β·sqrt(φᵀ·(Σφφᵀ + I)⁻¹·φ).

With networks, φ is the last hidden layer of the models, or with logged backups of the critic. The policy is then an
actor, which needs no covariance to be deployed.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from offrl_torch.base import LINEAR, Learner
from offrl_torch.data import Batch, Codec, step_noise
from offrl_torch.engine import Metrics, Run, TrainingProblem
from offrl_torch.function_classes import FunctionClass, Networks
from offrl_torch.linear import Basis, Planner
from offrl_torch.nets import MLP, Critic, soft_update
from offrl_torch.objectives.pessimism import elliptical_bonus, relative_pessimism
from offrl_torch.policies.rollout_mirror import RolloutActor
from offrl_torch.solvers.greedy import GreedySettings, NetworkGreedy, greedy_solver
from offrl_torch.solvers.models import Models, Transition
from offrl_torch.solvers.penalties import (
    LOST,
    BackupSettings,
    DisagreementSettings,
    Penalty,
    Values,
    at_pairs,
    inverse_root,
    whitener,
)
from offrl_torch.trainers.fqi import GreedyBackup

REFRESHES = 60  # of a network's covariance, in a run
LARGEST_PUSH = 0.025  # caps the mean weight of relative pessimism. On small data more would pin the policy to the logs
COVARIANCE_ROWS = 16_384
BONUS_WEIGHT = 3.0  # in rollouts, against the other methods' disagreement, which grows faster outside the logs


class PEVISettings(GreedySettings, BackupSettings, DisagreementSettings):
    beta: NonNegativeFloat
    """The weight of the bonus, in standard deviations of one step's Bellman target. In rollouts, of every charge."""
    push: NonNegativeFloat
    """For a network's logged backups, the weight of relative pessimism on the policy's own actions, in bonuses."""


class PEVI(Learner):
    algo, schema = "pevi", PEVISettings
    closed_forms, scales_returns = LINEAR, True

    def train(self, problem: TrainingProblem, function_class: FunctionClass, run: Run) -> None:
        self.objective = PessimisticBackup(problem, self.settings)
        solver = greedy_solver(function_class, self.objective)
        for _ in solver.rounds(max(math.ceil(run.steps / REFRESHES), 10)):
            solver.fit()  # regress on r + γ·max (f − β·bonus)
            self.objective.bonus.refresh()  # φ may have moved

    def bonus(self, observations: Any, actions: ArrayLike) -> np.ndarray:
        """After `fit`, the bonus of each pair, in reward units. `q` less this is the pessimistic value.

        With model backups it is over its mean in the first iterate's episodes, and `q` is pessimistic already.
        """
        return self.objective.unit * self.objective.bonus.at(observations, actions)


class PessimisticBackup(GreedyBackup):
    needs_actor = True
    bonus: Any  # a closed form's `planner` sets it, and a network's `build`

    def __init__(self, problem: TrainingProblem, settings: PEVISettings) -> None:
        super().__init__(problem, settings)
        self.beta = self.unit = settings.beta * step_noise(problem.data, problem.gamma)  # in reward units

    def planner(self, basis: Basis) -> Planner:
        problem, self.bonus = self.problem, FixedBonus(basis, self.problem.codec)
        unknown = (lambda left: problem.floor) if self.beta else problem.typical_value
        return Planner(basis, problem.range, unknown, self.beta)

    def penalty(self) -> Penalty:
        self.bonus, self.unit = ModelBonus(self.settings.beta), 1.0
        return self.bonus

    def build(self, networks: Networks, critic: Critic) -> list[nn.Module]:
        self.bonus = LastLayerBonus(networks, critic)
        return []

    def scores(self, critic: Critic, observations: Tensor, actions: Tensor | None) -> Tensor:
        """The bonus counts beyond its mean in the logs, or it would be a cost of staying alive."""
        excess = (self.bonus(observations, actions) - self.bonus.mean).clamp(min=0)
        return super().scores(critic, observations, actions) - self.beta / self.problem.units.scale * excess

    def loss(self, solver: NetworkGreedy, batch: Batch, values: Tensor) -> tuple[Tensor, Metrics]:
        """FQI's regression on the penalised backups, plus relative pessimism weighted by the bonus (as in PBRL).

        Regression alone lets unlogged actions keep the features of logged ones, so that their bonus would stay small.
        """
        loss, metrics = super().loss(solver, batch, values)
        with torch.no_grad():
            actions = solver.actor(batch.observations).mode()
            weights = self.bonus(batch.observations, actions) * (LARGEST_PUSH / self.bonus.mean).clamp(max=1)
            weights = weights * solver.behaviour.weights(batch)
        pushed = weights * solver.critic(batch.observations, actions).clamp(min=solver.low)
        advantage = relative_pessimism(pushed, weights * values.clamp(min=solver.low))
        return loss / 2 + self.settings.push * self.beta / self.problem.units.scale * advantage, metrics

    def curves(self, solver: NetworkGreedy) -> dict[str, float]:
        states = self.problem.packed.spread(self.problem.packed.rows).observations
        chosen = self.bonus(states, solver.actor(states).mode()).mean()
        return {"bonus/logged": self.beta * float(self.bonus.mean), "bonus/policy": self.beta * float(chosen)}


class FixedBonus:
    """Of a table or of given features."""

    def __init__(self, basis: Basis, codec: Codec) -> None:
        self.basis, self.codec = basis, codec

    def at(self, observations: Any, actions: ArrayLike) -> np.ndarray:
        rows, vectors, single = self.codec.pairs(observations, actions)
        bonuses = self.basis.bonuses(rows, vectors)
        return bonuses[0] if single else bonuses

    def refresh(self) -> None:
        pass


class ModelBonus(Penalty):
    """φ is the models' last hidden layer. Unlike a critic's, it must tell apart actions with different effects."""

    def build(self, networks: Networks, policy: RolloutActor, **options: Any) -> Models:
        models, keep, device = super().build(networks, policy), networks.run.keep, networks.problem.device
        self.root = keep("bonus_root", torch.zeros(models.members, models.width + 1, models.width + 1, device=device))
        self.mean = keep("bonus_mean", torch.ones((), device=device))  # in the first iterate's episodes
        return models

    def calibrate(self, behaviour: Batch) -> None:
        logs = self.problem.packed.spread(self.problem.packed.rows, COVARIANCE_ROWS)
        features = _with_constant(self.models.features(logs.observations, logs.actions))
        self.root.copy_(whitener(features, len(self.problem.data)))
        self.mean.copy_(self._bonuses(self.models.features(behaviour.observations, behaviour.actions)).mean())

    def charge(self, states: Tensor, actions: Tensor, step: Transition, unit: Tensor, values: Values) -> Tensor:
        return BONUS_WEIGHT * unit * (self._bonuses(step.last_layer) / self.mean - 1).clamp(0, LOST)

    def at(self, observations: Any, actions: ArrayLike) -> np.ndarray:
        found = at_pairs(
            self.problem, lambda *pairs: self._bonuses(self.models.features(*pairs)), observations, actions
        )
        return found / float(self.mean)

    def refresh(self) -> None:
        pass

    def _bonuses(self, features: Tensor) -> Tensor:
        return elliptical_bonus(_with_constant(features), self.root).mean(0)


def _with_constant(features: Tensor) -> Tensor:
    return nn.functional.pad(features, (1, 0), value=1.0)


class LastLayerBonus:
    """A snapshot of the critic and `root`, the inverse square root of its last layer's covariance for each output."""

    def __init__(self, networks: Networks, critic: Critic) -> None:
        assert isinstance(critic.net, MLP)
        self.run, self.problem, self.critic = networks.run, networks.problem, critic
        self.net: Any = networks.target("bonus_features", critic).net
        size, device = critic.net.shape.hidden[-1] + 1, self.problem.device
        self.root = self.run.keep("bonus_root", torch.zeros(critic.net.shape.outputs, size, size, device=device))
        self.mean = self.run.keep("bonus_mean", torch.zeros((), device=device))  # over logged pairs
        self.refresh()

    def __call__(self, observations: Tensor, actions: Tensor | None) -> Tensor:
        """At the given actions, or else at every discrete one."""
        bonuses = elliptical_bonus(self._features(observations, actions), self.root)
        if not self.problem.discrete:
            return bonuses[0]
        return bonuses.T if actions is None else (bonuses.T * actions).sum(-1)

    def at(self, observations: Any, actions: ArrayLike) -> np.ndarray:
        return at_pairs(self.problem, self, observations, actions)

    @torch.no_grad()
    def refresh(self) -> None:
        if self.run.replaying:
            return
        sample = self.problem.packed.spread(self.problem.packed.rows, COVARIANCE_ROWS)
        soft_update(self.net, self.critic.net, 1.0)
        features = self._features(sample.observations, sample.actions)
        chosen = features * sample.actions.T[..., None] if self.problem.discrete else features
        covariance = (chosen.mT @ features).cpu().double() * len(self.problem.data) / len(sample.rows)
        self.root.copy_(inverse_root(covariance))
        bonuses = elliptical_bonus(features, self.root)
        self.mean.copy_((bonuses.T * sample.actions).sum(-1).mean() if self.problem.discrete else bonuses.mean())

    def _features(self, observations: Tensor, actions: Tensor | None) -> Tensor:
        given = None if self.problem.discrete or actions is None else actions[None, None]
        return _with_constant(self.net.features(observations, given))
