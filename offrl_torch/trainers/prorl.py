"""PRO-RL (Zhan et al., 2022; survey, section 6.3): the regularised linear program for the best occupancy,

    min over v, max over w ≥ 0, of E_d0[v]/H + E_μ[w·(r + γ·v(s′) − v(s)) − α·(w − 1)²/2],

where H is the effective horizon. The policy is the logged actions, cloned with the weights w.
"""

from typing import Literal

import numpy as np
import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from offrl_torch.base import LINEAR, Learner
from offrl_torch.data import Batch, step_noise
from offrl_torch.engine import CorrectionSettings, CriticSettings, LearnerSettings, Metrics, Run, TrainingProblem
from offrl_torch.function_classes import FunctionClass, Networks
from offrl_torch.linear import Basis
from offrl_torch.linear.flows import regularised_weights
from offrl_torch.nets import Output, soft_update
from offrl_torch.objectives.bellman import minimax_bellman_loss, regression_loss, td_target
from offrl_torch.objectives.weights import best_weights, flow_violation, weight_curves
from offrl_torch.policies import ClosedFormPolicy, NetworkPolicy
from offrl_torch.solvers.direct import PolicyObjective, solve

START_BATCH = 64
WEIGHT_CAP = 100.0


class PRORLSettings(LearnerSettings, CriticSettings, CorrectionSettings):
    alpha: PositiveFloat
    """The price of moving away from the logged occupancy, in standard deviations of one step's Bellman target."""
    output: Literal["greedy", "last"]
    """The clone's most likely action, or with discrete actions samples of it."""


class PRORL(Learner):
    algo, schema = "prorl", PRORLSettings
    closed_forms, scales_returns = LINEAR, True

    def train(self, problem: TrainingProblem, function_class: FunctionClass, run: Run) -> None:
        self.objective = RegularisedLP(problem, self.settings)
        solve(function_class, self.objective)


class RegularisedLP(PolicyObjective):
    def __init__(self, problem: TrainingProblem, settings: PRORLSettings) -> None:
        super().__init__(problem, settings)
        self.alpha = settings.alpha * step_noise(problem.data, problem.gamma)  # in reward units
        self.output: Output = settings.output if problem.discrete else "greedy"

    def closed_form(self, basis: Basis, rounds: int) -> ClosedFormPolicy:
        weights = regularised_weights(basis, self.alpha, self.problem.effective_horizon, self.problem.floor, rounds)
        theta = basis.clone(weights if weights.any() else np.ones_like(weights))
        return ClosedFormPolicy(basis.policy(theta[None], output=self.output, seed=self.settings.seed))

    def descend(self, networks: Networks, run: Run) -> None:
        problem, settings, packed = self.problem, self.settings, networks.packed
        v, advantage = networks.network("value", 1, layer_norm=True, zero=True), networks.critic("advantage")
        actor, target = networks.actor("actor", layer_norm=True), networks.target("target", v)
        optimiser = networks.adam("optimiser", v, advantage, actor, lr=settings.lr, decay_steps=run.steps)
        alpha, horizon = self.alpha / problem.units.scale, problem.effective_horizon

        def backup(net: nn.Module, batch: Batch) -> Tensor:
            return td_target(batch.rewards, batch.discounts, net(batch.next_observations)[..., 0])

        def update(batch: Batch) -> Metrics:
            values, starts = v(batch.observations)[..., 0], packed.sample_starts(START_BATCH)
            targets, backups = backup(target, batch), backup(v, batch)
            advantages = advantage(batch.observations, batch.actions)
            weights = best_weights(advantages.detach(), 1.0, alpha, WEIGHT_CAP)
            answered = alpha * (weights - 1)  # the part of the expected advantage that the bounds let w answer
            flow = flow_violation(v(starts.observations), torch.ones(()), backups - values, horizon)
            targets_left = targets - (advantages - answered)
            bellman = minimax_bellman_loss(values, targets_left, backups, -settings.correction * answered)
            advantage_loss = regression_loss(advantages, targets - values)
            actor_loss = (weights * actor(batch.observations).bc_loss(batch.actions)).mean()
            optimiser.minimise(alpha * flow + bellman / 2 + advantage_loss + actor_loss)
            soft_update(target, v, settings.target_rate)
            return {"loss/helper": advantage_loss.detach(), "loss/actor": actor_loss.detach()}

        def curves() -> dict[str, float]:
            batch, starts = packed.spread(packed.rows), packed.spread(packed.start_rows)
            errors = problem.units.scale * (backup(v, batch) - v(batch.observations)[..., 0])
            weights = best_weights(advantage(batch.observations, batch.actions), 1.0, alpha, WEIGHT_CAP)
            start = problem.units.decode(float(v(starts.observations).mean()))
            return weight_curves(weights, errors) | {"value/start": start}

        run.result = policy = NetworkPolicy(problem, actor, output=self.output, seed=settings.seed)
        policy.more_curves = curves
        run.update(update, run.steps)
