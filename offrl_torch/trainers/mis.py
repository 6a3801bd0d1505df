"""Pessimistic policy optimisation by marginalised importance sampling (survey, section 6.1).

The policy maximises the lower end of its value interval: the least J_q among critics whose Bellman errors no weight
function can pick out.
"""

import numpy as np
from pydantic import PositiveFloat

from offrl_torch.linear.pessimism import Penalty, ball
from offrl_torch.trainers.weight_game import WeightGame, WeightGameSettings


class MISSettings(WeightGameSettings):
    weight_bound: PositiveFloat = 5.0
    """The largest root mean square of a network's weights, where the logs' own is 1."""


class MIS(WeightGame):
    schema = MISSettings
    settings: MISSettings
    centred = False

    def reach(self) -> float:
        return self.settings.weight_bound

    def programme(self, policy: np.ndarray) -> tuple[np.ndarray, Penalty]:
        return self.basis.start(policy) / self.span, ball(2 * self.settings.beta * self.noise)
