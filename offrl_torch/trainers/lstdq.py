"""LSTDQ (survey, section 5.4): the fixed point of FQE in a linear class, solved for directly.

With networks, that class is the last layer of a critic that was trained by TD learning.
"""

import math

from pydantic import PositiveFloat, PositiveInt

from offrl_torch.data.packed import Batch
from offrl_torch.engine.acceleration import Metrics
from offrl_torch.engine.optimiser import Adam
from offrl_torch.nets.ensembles import frozen_copy, track
from offrl_torch.nets.roles import Critic
from offrl_torch.objectives.bellman import regression_loss, td_target
from offrl_torch.trainers.estimator import Estimator, EstimatorSettings

UPDATES_A_BACKUP = 4  # the least that the default budget allows
UPDATES_A_STEP, PASSES = 500, 10  # it stops at the later of these: for each step of an episode, and over the data


class LSTDQSettings(EstimatorSettings):
    steps: PositiveInt = 6_000
    """The number of updates. The default shrinks for short episodes, and grows for long horizons."""
    horizons: PositiveFloat = 10.0
    """How many horizons of backups the target network makes in the run. Too few leave the value near its start."""


class LSTDQ(Estimator):
    schema = LSTDQSettings
    settings: LSTDQSettings

    @property
    def longest(self) -> float:
        """The policy's horizon: it may well outlast the logged episodes."""
        gamma = self.settings.gamma
        return min(5 * self.span, 1 / (1 - gamma) if gamma < 1 else math.inf, self.horizon or math.inf)

    def default_budget(self) -> int:
        budget = self.settings.steps
        if not self.exact:  # short episodes need few backups, and further passes would only memorise noise
            passes = PASSES * len(self.data) / self.settings.batch_size
            budget = min(budget, math.ceil(max(UPDATES_A_STEP * self.span, passes)))
        return max(budget, math.ceil(UPDATES_A_BACKUP * self.settings.horizons * self.longest))

    def build_networks(self) -> list[Critic]:
        self.critic = self.blank_critic(members=self.pi.members)
        self.target = frozen_copy(self.critic)
        self.optimiser = Adam(self.critic, lr=self.settings.lr, decay_steps=self.steps)
        self.target_rate = min(1.0, max(0.01, self.settings.horizons * self.longest / self.steps))
        return [self.critic]

    def update(self, batch: Batch) -> Metrics:
        next_values = self.policy_values(self.target, batch.rows + 1).clamp(self.low, self.high)
        targets = td_target(batch.rewards, batch.discounts, next_values)
        loss = self.optimiser.minimise(regression_loss(self.critic(batch.observations, batch.actions), targets))
        track(self.target, self.critic, self.target_rate)
        return {"loss/critic": loss}
