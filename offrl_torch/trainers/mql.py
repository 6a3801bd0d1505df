"""Minimax Q-learning (survey, section 6.1): the critic whose Bellman errors no weight function can pick out."""

from offrl_torch.data.packed import Batch
from offrl_torch.engine.acceleration import Metrics
from offrl_torch.engine.optimiser import Adam
from offrl_torch.nets.roles import Critic
from offrl_torch.objectives.weights import kernel_loss
from offrl_torch.trainers.brm import BRMEstimator, BRMEstimatorSettings
from offrl_torch.trainers.weighting import Discriminated, DiscriminatorSettings, Kernel


class MQLSettings(DiscriminatorSettings, BRMEstimatorSettings):
    pass


class MQL(Discriminated, BRMEstimator):
    """Over networks of root mean square 1, the best weights are the expected errors, and the loss is BRM's."""

    schema = MQLSettings
    settings: MQLSettings

    def build_networks(self) -> list[Critic]:
        self.kernel = Kernel(self) if self.settings.discriminator == "kernel" else None
        if not self.kernel:
            return super().build_networks()
        self.critic = self.blank_critic()
        self.optimiser = Adam(self.critic, lr=self.settings.lr, decay_steps=self.steps)
        return [self.critic]

    def update(self, batch: Batch) -> Metrics:
        if not self.kernel:
            return super().update(batch)
        pair = batch.observations, batch.actions
        errors = self.backups(self.critic, batch, self.draw(batch.rows + 1)) - self.critic(*pair)
        return {"loss/critic": self.optimiser.minimise(kernel_loss(self.kernel(*pair) * errors.T))}
