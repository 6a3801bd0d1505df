"""Pessimistic policy optimisation by marginalised importance sampling (survey, section 6.1).

The policy maximises the lower end of its value interval: the least J_q among critics whose Bellman errors no weight
function can pick out. That is the bi-level learner's game, with weights about 0.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import PositiveFloat

from offrl_torch.base import LINEAR, Learner
from offrl_torch.engine import Run, TrainingProblem
from offrl_torch.function_classes import FunctionClass
from offrl_torch.linear import Basis
from offrl_torch.linear.pessimism import ball, pessimistic_critic
from offrl_torch.solvers.pessimistic import critic_and_policy
from offrl_torch.trainers.bilevel import WeightGame, WeightGameSettings


class MISSettings(WeightGameSettings):
    weight_bound: PositiveFloat
    """The largest root mean square of a network's weights, where the logs' own is 1."""


class MIS(Learner):
    algo, schema = "mis", MISSettings
    closed_forms, scales_returns = LINEAR, True

    def train(self, problem: TrainingProblem, function_class: FunctionClass, run: Run) -> None:
        self.game = LowerBound(problem, self.settings, radius=self.settings.weight_bound)
        critic, policy = critic_and_policy(function_class, self.game)
        for _ in policy.rounds():
            policy.step(critic.fit())

    def weights(self, observations: Any, actions: ArrayLike) -> np.ndarray:
        return self.game.weights(observations, actions)


class LowerBound(WeightGame):
    centred = False

    def closed_form(self, basis: Basis, policy: np.ndarray) -> np.ndarray:
        start = basis.start(policy) / self.problem.effective_horizon
        return pessimistic_critic(basis, policy, start, ball(self.tolerance(basis)), self.problem.floor)
