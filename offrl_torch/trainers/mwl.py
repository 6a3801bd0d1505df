"""Minimax weight learning (survey, section 6.2): the weights whose flow no critic finds unbalanced."""

import numpy as np

from offrl_torch.data.packed import Batch
from offrl_torch.engine.acceleration import Metrics
from offrl_torch.engine.optimiser import Adam
from offrl_torch.linear.basis import Basis
from offrl_torch.linear.lstdq import Solution
from offrl_torch.nets.roles import Critic
from offrl_torch.objectives.weights import flow_violation, kernel_loss
from offrl_torch.trainers.estimator import EstimatorSettings
from offrl_torch.trainers.weighting import Discriminated, DiscriminatorSettings, Kernel

WEIGHT_PACE = 0.2  # the weights' learning rate, over a discriminator network's: the inner player must keep up


class MWLSettings(DiscriminatorSettings, EstimatorSettings):
    pass


class MWL(Discriminated):
    schema = MWLSettings
    settings: MWLSettings

    def build_networks(self) -> list[Critic]:
        lr, self.shift = self.settings.lr, self.blank_critic()  # w − 1
        self.kernel = Kernel(self) if self.settings.discriminator == "kernel" else None
        self.optimiser = Adam(self.shift, lr=lr * (1 if self.kernel else WEIGHT_PACE), decay_steps=self.steps)
        if self.kernel:
            return [self.shift]
        self.test = self.blank_critic()
        self.test_optimiser = Adam(self.test, lr=lr, decay_steps=self.steps)
        return [self.shift, self.test]

    def update(self, batch: Batch) -> Metrics:
        pair, (following, starts) = (batch.observations, batch.actions), self.ends(batch)
        weights = 1 + self.shift(*pair)[0]
        if self.kernel:
            changes = batch.discounts[:, None] * self.kernel(*following) - self.kernel(*pair)
            loss = kernel_loss(self.kernel(*starts) / self.span + weights[:, None] * changes)
            return {"loss/weights": self.optimiser.minimise(loss)}
        tests = self.test(*pair)[0]
        changes, start_tests = batch.discounts * self.test(*following)[0] - tests, self.test(*starts)[0]
        violation = flow_violation(start_tests, weights.detach(), changes, self.span)
        self.test_optimiser.minimise(tests.square().mean() / 2 - violation)
        self.optimiser.minimise((weights * changes.detach()).mean())
        return {"loss/weights": violation.detach()}

    def value(self, basis: Basis, solutions: list[Solution]) -> tuple[float, dict[str, float]]:
        return float(np.mean([solution.weighted_value for solution in solutions])), {}
