"""Policies' pessimistic returns over whole episodes in the models, acting as they would when deployed."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from offrl_torch.engine import TrainingProblem
from offrl_torch.solvers.models import Models
from offrl_torch.solvers.penalties import LOST, known

DISAGREEMENT_COST = 0.00625  # for each unit of β, as a share of the rewards above the floor
HIGH_GAMMA = 0.99  # a γ this high is usually a stand-in for an episode's plain return
LENGTH, MOST_STEPS = 1000, 10_000  # of an episode whose time limit the logs do not show
NEGLIGIBLE = 1e-3  # a probability of going on
Act = Callable[[Tensor, int], Tensor]  # from (policies, episodes, O) states and the step, to a row of actions for each


class ModelEpisodes:
    """Returns are in units of `Units.scale`. An episode that leaves the models gets the floor's reward from then on."""

    def __init__(self, models: Models, beta: float) -> None:
        self.models, self.beta, problem = models, beta, models.problem
        self.weights, self.floor = step_weights(problem), _poor_rewards(problem)[0]
        # Where episodes end, one that has left the models may be about to, or may suffer for as long as any did.
        self.lost_reward = min(self.floor, 0.0) if problem.data.terminations.any() else self.floor
        self.lost_steps = min(_most_steps(problem), len(self.weights))

    @torch.no_grad()
    def returns(self, act: Act, policies: int, count: int) -> Tensor:
        """(policies, count), with the same starts and members for all."""
        packed, shape = self.models.problem.packed, (policies, count)
        states = packed.sample_starts(count).observations.expand(*shape, -1)
        inside = states.new_ones(policies * count)  # the probability that it goes on within the models
        steps, lost, gains, excess = states.new_zeros(4, policies * count)
        for index, weight in enumerate(self.weights.tolist()):
            step = self.models.step(states.flatten(0, 1), act(states, index))
            going_on, stays = inside * step.continuing, known(step) | (not self.beta)
            steps += weight * inside
            gains += weight * inside * (step.rewards - self.floor)
            excess += weight * inside * (step.disagreement - 1).clamp(0, LOST)
            lost += self.weights[index + 1 : index + 1 + int(self.lost_steps)].sum() * going_on * ~stays
            states, inside = step.next_observations.view(*shape, -1), going_on * stays
            if inside.max() < NEGLIGIBLE:
                break
        charges = (self.beta * DISAGREEMENT_COST * excess / steps).clamp(max=1) * gains.clamp(min=0)
        return (self.floor * steps + gains - charges + self.lost_reward * lost).view(shape)


def step_weights(problem: TrainingProblem) -> np.ndarray:
    """Of an episode's rewards. With a high γ, half of the weight is spread evenly, so that a late fall counts."""
    data, gamma, horizon = problem.data, problem.gamma, problem.horizon
    if gamma < HIGH_GAMMA:
        return gamma ** np.arange(horizon or math.ceil(5 / (1 - gamma)), dtype=float)
    longest, effective = int(data.episode_lengths.max()), problem.effective_horizon
    shows_limit = longest >= effective and data.truncations[data.row_steps + 1 == longest].any()
    length = horizon or min(longest if shows_limit else MOST_STEPS, max(math.ceil(5 * effective), LENGTH))
    discounts = gamma ** np.arange(length, dtype=float)
    return (discounts + discounts.mean()) / 2


def floor_value(problem: TrainingProblem) -> float:
    """The value of poor rewards for as long as an episode can last, or of a poor end if that is less."""
    gamma, steps = problem.gamma, _most_steps(problem)
    length = (1 - gamma**steps) / (1 - gamma) if gamma < 1 else steps
    going_on, ending = _poor_rewards(problem)
    return min(going_on * length, ending) if problem.data.terminations.any() else going_on * length


def _poor_rewards(problem: TrainingProblem) -> tuple[float, float]:
    """Of the steps that go on, and of those that end. It takes a low quantile, so that one disaster does not set it."""
    data = problem.data
    parts = (data.rewards[rows] if rows.any() else data.rewards for rows in (~data.terminations, data.terminations))
    going_on, ending = (float(np.quantile(rewards, 0.01)) / problem.units.scale for rewards in parts)
    return going_on, ending


def _most_steps(problem: TrainingProblem) -> float:
    """That an episode can last. If every logged one terminated, the longest stands for that."""
    data = problem.data
    bounded = data.terminations.sum() == data.num_episodes or (problem.gamma == 1 and not problem.horizon)
    return min(problem.horizon or math.inf, int(data.episode_lengths.max()) if bounded else math.inf)
