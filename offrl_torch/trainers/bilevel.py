"""Bi-level offline policy optimisation (Zhou, 2023): the policy maximises the value of its most pessimistic critic.

For a table or a linear class that critic solves Eq 7. With model backups `ShiftBudget` stands for it, and other
networks play the penalised game against weights τ:

    L = E_d0[q(s, π)]/H + E_μ[τ·δ − λ·(τ − t)²/2],

where H is the effective horizon, so that the logs' own weight is 1, and t is the mean weight. An auxiliary network
estimates E[δ | s, a], which gives the best τ in closed form. λ is also the multiplier of a limit on τ − t.

Write h = −E[δ | s, a], so that τ = clip(t − h/λ), and c = h + λ·(τ − t) for the part of h that the clipping leaves.
At that τ, λ·∇L = λ·∇(E_d0[q]/H + E[t·δ]) + E[(h − c)·∇h]. The first part is `pessimism` below, and the second is the
gradient of the minimax Bellman loss, with c taken out of the error.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from offrl_torch.base import LINEAR, Learner
from offrl_torch.data import Batch, discounts, occupancy_scale, step_noise
from offrl_torch.engine import Metrics, Run, TrainingProblem
from offrl_torch.function_classes import FunctionClass
from offrl_torch.linear import Basis
from offrl_torch.linear.pessimism import pessimistic_critic, shift_budget
from offrl_torch.nets import FittedCritic
from offrl_torch.objectives.bellman import minimax_bellman_loss, regression_loss, td_target
from offrl_torch.objectives.weights import best_weights, flow_violation, weight_curves
from offrl_torch.solvers.penalties import BackupSettings, Penalty
from offrl_torch.solvers.pessimistic import CriticObjective, NetworkCritic, PessimisticSettings, critic_and_policy
from offrl_torch.solvers.shift import ShiftBudget

MULTIPLIER_RATE = 0.01
TOLERANCE = 0.2  # the Bellman error that λ may ask for, over one step's noise. Unlimited, the two feed each other


class WeightGameSettings(PessimisticSettings):
    beta: NonNegativeFloat
    """The weight of pessimism: the least λ in PSPI's units, or for a closed form the factor on the tolerance ε_n."""
    weight_cap: PositiveFloat
    """The largest weight of a network, where the logs' own is 1."""


class BiLevelSettings(WeightGameSettings, BackupSettings):
    shift_budget: PositiveFloat
    """How far the policy's weights may move from the logs', as ½·E[(τ − 1)²], before pessimism sets in fully."""


class BiLevel(Learner):
    algo, schema = "bilevel", BiLevelSettings
    closed_forms, scales_returns = LINEAR, True

    def train(self, problem: TrainingProblem, function_class: FunctionClass, run: Run) -> None:
        self.game = WeightGame(problem, self.settings, radius=math.sqrt(2 * self.settings.shift_budget))
        critic, policy = critic_and_policy(function_class, self.game)
        for _ in policy.rounds():
            q = critic.fit()  # the lower level
            policy.step(q)  # the upper level

    def weights(self, observations: Any, actions: ArrayLike) -> np.ndarray:
        return self.game.weights(observations, actions)


class WeightGame(CriticObjective):
    """The least E_d0[q(s, π)] while |E[τ·δ]| ≤ ε_n for every τ within `radius` of t, in root mean square."""

    centred = True  # whether t is the mean weight, or 0
    solver: NetworkCritic | None = None
    budget: ShiftBudget | None = None

    def __init__(self, problem: TrainingProblem, settings: Any, radius: float) -> None:
        super().__init__(problem, settings)
        if not settings.beta and getattr(settings, "backups", "logged") == "logged":
            raise ValueError("beta=0 is not valid: without model backups it must be greater than 0")
        self.radius, self.noise = radius, step_noise(problem.data, problem.gamma)
        self.occupancy_scale = problem.effective_horizon * occupancy_scale(problem.data, problem.gamma)  # τ to d_π/μ

    def closed_form(self, basis: Basis, policy: np.ndarray) -> np.ndarray:
        """ε_n allows for the noise of the mean error, and of the errors that the budget's weights can pick out."""
        epsilon = self.tolerance(basis) * (2 / math.sqrt(basis.rank) + self.radius)
        penalty = shift_budget(basis.whitened(basis.constant), self.settings.shift_budget, epsilon)
        start = basis.start(policy) / self.problem.effective_horizon
        return pessimistic_critic(basis, policy, start, penalty, self.problem.floor)

    def tolerance(self, basis: Basis) -> float:
        """2·β times about the norm of the true critic's projected Bellman error."""
        return 2 * self.settings.beta * self.noise * math.sqrt(basis.rank / len(self.problem.data))

    def penalty(self) -> Penalty:
        self.budget = ShiftBudget(self.settings.beta)
        return self.budget

    def build(self, solver: NetworkCritic) -> None:
        problem, least, self.solver = self.problem, self.beta, solver
        self.limits = least, max(TOLERANCE * self.noise / problem.units.scale / self.radius, least)
        self.multiplier = solver.run.keep("multiplier", torch.tensor(least, device=problem.device))  # λ
        self.mean_weight = solver.run.keep("mean_weight", torch.tensor(float(self.centred), device=problem.device))  # t
        # The rate at which episodes begin, 1/H. With start=best it is that behaviour's, whose weights also multiply t.
        self.restart = float(np.mean(solver.policy.behaviour.each * (1 - discounts(problem.timed, problem.gamma))))
        solver.policy.more_curves = lambda: self._curves(solver)

    def loss(self, solver: NetworkCritic, batch: Batch) -> tuple[Tensor, Metrics]:
        behaviour, correction = solver.policy.behaviour, self.settings.correction
        targets, backups = solver.backups(batch)
        values, expected = (net(batch.observations, batch.actions) for net in (solver.critic, solver.auxiliary))
        with torch.no_grad():
            multiplier, centre = self.multiplier.clone(), self.mean_weight * behaviour.weights(batch)
            shift = best_weights(-expected, centre, multiplier, self.settings.weight_cap) - centre
            clipped = expected + multiplier * shift  # c
            self._update_multipliers(expected, shift)
        changes = backups - values.clamp(solver.low, solver.high)
        pessimism = flow_violation(solver.start_values(behaviour.start_rows), centre, changes, 1 / self.restart)
        bellman = minimax_bellman_loss(
            values, targets + correction * clipped, backups, correction * (expected - clipped)
        )
        auxiliary = regression_loss(expected, values - targets)
        metrics = {"loss/critic": bellman, "loss/helper": auxiliary, "weights/penalty": multiplier}
        return multiplier * pessimism + bellman / 2 + auxiliary, metrics

    def weights(self, observations: Any, actions: ArrayLike) -> np.ndarray:
        """After `fit` with networks, τ as an estimate of d_π/μ. With start=best, both are from the best episodes."""
        if self.budget:
            return self.budget.weights(observations, actions)
        if self.solver is None:
            raise ValueError("a closed form keeps no weights: fit MWL to the policy")
        auxiliary = FittedCritic(self.problem.codec, self.solver.auxiliary.net, 0.0, 1.0, math.nan, {})
        return self._weights(torch.as_tensor(auxiliary.q(observations, actions)).to(self.mean_weight)).cpu().numpy()

    def _weights(self, expected: Tensor) -> Tensor:
        return self.occupancy_scale * best_weights(
            -expected, self.mean_weight, self.multiplier, self.settings.weight_cap
        )

    def _update_multipliers(self, expected: Tensor, shift: Tensor) -> None:
        self.multiplier.lerp_((expected.square().mean().sqrt() / self.radius).clamp(*self.limits), MULTIPLIER_RATE)
        if self.centred and self.problem.timed.terminations.any():  # a fixed t would pay a bonus for staying alive
            largest = 1 / self.occupancy_scale if self.problem.gamma < 1 else self.settings.weight_cap
            self.mean_weight.add_(MULTIPLIER_RATE * shift.mean()).clamp_(0, largest)

    def _curves(self, solver: NetworkCritic) -> dict[str, float]:
        batch = solver.packed.spread(solver.packed.rows)
        following = solver.critic(batch.next_observations, solver.policy.draw(batch.rows + 1, batch.next_observations))
        errors = td_target(batch.rewards, batch.discounts, following) - solver.critic(batch.observations, batch.actions)
        weights = self._weights(solver.auxiliary(batch.observations, batch.actions))
        return weight_curves(weights, self.problem.units.scale * errors)
