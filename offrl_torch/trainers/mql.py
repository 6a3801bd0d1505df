"""Minimax Q-learning (survey, section 6.1): the critic whose Bellman errors no weight function can pick out."""

from typing import Literal

from offrl_torch.base import Estimator
from offrl_torch.data import Batch
from offrl_torch.engine import Checked, Metrics
from offrl_torch.function_classes import Networks
from offrl_torch.nets import Critic, Kernel
from offrl_torch.objectives.weights import kernel_loss
from offrl_torch.policies import TargetPolicy
from offrl_torch.trainers.brm_estimator import BellmanResidual, BRMEstimatorSettings


class DiscriminatorSettings(Checked):
    discriminator: Literal["neural", "kernel"]
    """A second network, or the unit ball of a mixture of Gaussian kernels, through random features."""


class MQLSettings(DiscriminatorSettings, BRMEstimatorSettings):
    pass


class WeightedResidual(BellmanResidual):
    """max_w E[w·δ]². Over networks of root mean square 1, the best w is the expected error, and the loss is BRM's."""

    def build(self, networks: Networks, policy: TargetPolicy) -> list[Critic]:
        if self.settings.discriminator == "neural":
            return super().build(networks, policy)
        self.kernel = Kernel(self.problem.codec, self.settings.seed, self.problem.device)
        self.pi, self.critic, self.more_layers = policy, networks.critic("critic"), (self.kernel.layer,)
        self.optimiser = networks.adam("optimiser", self.critic, lr=self.settings.lr, decay_steps=networks.run.steps)
        return [self.critic]

    def update(self, batch: Batch) -> Metrics:
        if self.settings.discriminator == "neural":
            return super().update(batch)
        pair = batch.observations, batch.actions
        errors = self.backups(self.critic, batch, self.pi.draw_last(batch.rows + 1)) - self.critic(*pair)
        return {"loss/critic": self.optimiser.minimise(kernel_loss(self.kernel(*pair) * errors.T))}


class MQL(Estimator):
    algo, schema, objective = "mql", MQLSettings, WeightedResidual
