"""Minimax weight learning (survey, section 6.2): the weights whose flow no critic finds unbalanced."""

from torch import Tensor

from offrl_torch.data.packed import Batch
from offrl_torch.nets.roles import Critic
from offrl_torch.objectives.weights import flow_violation, kernel_loss
from offrl_torch.trainers.lstdq import LSTDQSettings
from offrl_torch.trainers.weighting import WEIGHT_WIDTHS, DiscriminatorSettings, Kernel, WeightLearner

CORRECTION = 0.3  # the weight of the next state in the weights' gradient. Any has the same rest point, and 1 is slow


class MWLSettings(DiscriminatorSettings, LSTDQSettings):
    pass


class MWL(WeightLearner):
    schema = MWLSettings
    settings: MWLSettings

    def build_weights(self) -> list[Critic]:
        if self.settings.discriminator == "kernel":
            self.kernel = Kernel(self)
            return []
        self.test = self.blank_critic(hidden=WEIGHT_WIDTHS)
        return [self.test]

    def weight_loss(self, batch: Batch) -> Tensor:
        pair, (following, starts) = (batch.observations, batch.actions), self.ends(batch)
        weights = 1 + self.shift(*pair)[0]
        if self.kernel:
            changes = batch.discounts[:, None] * self.kernel(*following) - self.kernel(*pair)
            return kernel_loss(self.kernel(*starts) / self.span + weights[:, None] * changes)
        tests, onward = self.test(*pair)[0], batch.discounts * self.test(*following)[0]
        violation = flow_violation(self.test(*starts)[0], weights.detach(), onward - tests, self.span)
        return tests.square().mean() / 2 - violation + (weights * (CORRECTION * onward - tests).detach()).mean()
