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
UNDISCOUNTED_FROM = 0.99  # a γ this high stands in for an episode's plain return
LENGTH, MOST_STEPS = 1000, 10_000  # of an episode whose time limit the logs do not show
NEGLIGIBLE = 1e-3  # a discounted probability of going on
Act = Callable[[Tensor, int], Tensor]  # from (policies, episodes, O) states and the step, to a row of actions for each


class ModelEpisodes:
    """Returns are in units of `Units.scale`. An episode that leaves the models gets the floor's reward from then on."""

    def __init__(self, models: Models, beta: float) -> None:
        self.models, self.beta, problem = models, beta, models.problem
        self.floor = floor_value(problem) / problem.effective_horizon  # of one step
        self.gamma, self.length = discount_and_length(problem)

    @torch.no_grad()
    def returns(self, act: Act, policies: int, count: int) -> Tensor:
        """(policies, count), with the same starts and members for all."""
        packed, shape = self.models.problem.packed, (policies, count)
        states = packed.sample_starts(count).observations.expand(*shape, -1)
        inside = states.new_ones(policies * count)  # the discounted probability that it goes on within the models
        steps, floors, gains, excess = states.new_zeros(4, policies * count)
        left = (self.gamma ** torch.arange(self.length)).cumsum(0).tolist()  # the discounted steps, by how many remain
        for index, after in enumerate(reversed([0, *left[:-1]])):
            step = self.models.step(states.flatten(0, 1), act(states, index))
            going_on, stays = self.gamma * inside * step.continuing, known(step) | (not self.beta)
            steps += inside
            floors += inside + after * going_on * ~stays
            gains += inside * (step.rewards - self.floor)
            excess += inside * (step.disagreement - 1).clamp(0, LOST)
            states, inside = step.next_observations.view(*shape, -1), going_on * stays
            if inside.max() < NEGLIGIBLE:
                break
        charges = (self.beta * DISAGREEMENT_COST * excess / steps).clamp(max=1) * gains.clamp(min=0)
        return (self.floor * floors + gains - charges).view(shape)


def discount_and_length(problem: TrainingProblem) -> tuple[float, int]:
    data, gamma, horizon = problem.data, problem.gamma, problem.horizon
    if gamma < UNDISCOUNTED_FROM:
        return gamma, horizon or math.ceil(5 / (1 - gamma))
    longest, effective = int(data.episode_lengths.max()), problem.effective_horizon
    shows_limit = longest >= effective and data.truncations[data.row_steps + 1 == longest].any()
    return 1.0, horizon or min(longest if shows_limit else MOST_STEPS, max(math.ceil(5 * effective), LENGTH))


def floor_value(problem: TrainingProblem) -> float:
    """The value of the logs' poor rewards, for ever. It takes a low quantile, so that one disaster does not set it."""
    data, gamma = problem.data, problem.gamma
    steps = problem.horizon or (math.inf if gamma < 1 else int(data.episode_lengths.max()))
    length = (1 - gamma**steps) / (1 - gamma) if gamma < 1 else steps
    parts = (data.rewards[~data.terminations], length), (data.rewards[data.terminations], 1)
    return (
        min(float(np.quantile(rewards, 0.01)) * times for rewards, times in parts if len(rewards)) / problem.units.scale
    )
