"""Fitted Q evaluation (survey, section 3): regress a critic on its own backups under a fixed policy."""

from typing import Any

import numpy as np
from pydantic import PositiveInt

from offrl_torch.data.timing import with_clock
from offrl_torch.linear.basis import Basis
from offrl_torch.linear.iteration import fitted_evaluation
from offrl_torch.linear.lstdq import Solution
from offrl_torch.nets.fitted import FittedCritic
from offrl_torch.trainers.lstdq import LSTDQ, LSTDQSettings


class FQESettings(LSTDQSettings):
    steps: PositiveInt = 10_000
    """The number of updates, or of a linear class's rounds. The default follows the length of episodes."""
    initial: float = 0.0
    """Every coefficient of a linear class's first critic."""


class FQE(LSTDQ):
    """A mixture gets one critic for each member. A network's value is its own: the last layer only gives weights."""

    schema = FQESettings
    settings: FQESettings

    def value(self, basis: Basis, solutions: list[Solution]) -> tuple[float, dict[str, float]]:
        if self.exact:
            for solution in solutions if self.features and not self.horizon else ():
                solution.qs = [fitted_evaluation(solution, self.settings.initial, self.budget, self.units.scale)]
            return super().value(basis, solutions)
        error = self.probe(lambda rows, observations: self.pi.draw(rows), self.critic)["bellman/error"]
        return self.network_value(), {"bellman_error": error}

    def critic_of(self, basis: Basis, solutions: list[Solution], **facts: Any) -> FittedCritic:
        if self.exact:
            return super().critic_of(basis, solutions, **facts)
        return FittedCritic(self.codec, self.critic.net, self.units.centre, self.units.scale, **facts)

    def q_at(self, member: int, observations: np.ndarray, actions: np.ndarray, steps: np.ndarray) -> np.ndarray:
        if self.exact:
            return super().q_at(member, observations, actions, steps)
        rows = with_clock(observations, steps) if self.codec.horizon else observations
        return self.units.decode(self.product().members_at(rows, actions)[member])
