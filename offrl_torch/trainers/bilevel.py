"""Bi-level offline policy optimisation (Zhou, 2023): the policy maximises the value of its least kind critic.

For a table or a linear class that critic is the solution of Eq 7. For networks it is that of the penalised game.
"""

import math
from typing import ClassVar

import numpy as np
from pydantic import PositiveFloat

from offrl_torch.engine.settings import Defaults
from offrl_torch.linear.pessimism import Penalty, shift_budget
from offrl_torch.trainers.intervals import BiLevelInterval
from offrl_torch.trainers.weight_game import WeightGame, WeightGameSettings


class BiLevelSettings(WeightGameSettings):
    shift_budget: PositiveFloat = 2.0
    """How far the policy's weights may move from the logs', as ½·E[(τ − 1)²], before pessimism sets in fully."""


class BiLevel(WeightGame):
    schema = BiLevelSettings
    settings: BiLevelSettings
    defaults: ClassVar[Defaults] = WeightGame.defaults | {
        "actor": {"start": "best", "steps": 24_000, "eta": 0.06, "beta": 20.0, "correction": 0.95}
    }
    estimator = BiLevelInterval
    centred = True

    def reach(self) -> float:
        return math.sqrt(2 * self.settings.shift_budget)

    def programme(self, policy: np.ndarray) -> tuple[np.ndarray, Penalty]:
        """ε_n allows for the noise of the mean error, and of the errors that the budget's weights can pick out."""
        basis = self.basis
        epsilon = 2 * self.settings.beta * self.noise * (2 / math.sqrt(basis.rank) + self.reach())
        return basis.start(policy) / self.span, shift_budget(
            basis.whitened(basis.constant), self.settings.shift_budget, epsilon
        )
