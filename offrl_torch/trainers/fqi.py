"""Fitted Q iteration (survey, section 3.4): regress a critic on its own greedy backups."""

import numpy as np
from pydantic import PositiveInt

from offrl_torch.linear.planning import Planner
from offrl_torch.trainers.greedy import Greedy, GreedySettings


class FQISettings(GreedySettings):
    horizon: PositiveInt | None = None
    """Maximise the return of this many steps. The policy then depends on the step."""


class FQI(Greedy):
    schema = FQISettings
    settings: FQISettings

    def plan(self, planner: Planner) -> np.ndarray:
        if self.horizon:
            return planner.backward_induction(self.horizon)
        return planner.value_iteration(self.budget, self.tolerance)
