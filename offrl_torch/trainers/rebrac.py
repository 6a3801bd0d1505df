"""ReBRAC (Tarasov and others, 2023): TD3+BC with deeper networks, LayerNorm, and a penalty in the backup too."""

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from offrl_torch.data.packed import Batch
from offrl_torch.engine.settings import Widths
from offrl_torch.nets.distributions import action_distance
from offrl_torch.objectives.baselines import regularised_actor_loss
from offrl_torch.trainers.td3bc import TD3, TD3Settings


class ReBRACSettings(TD3Settings):
    hidden: Widths = (256, 256, 256)
    batch_size: PositiveInt = 1024
    lr: PositiveFloat = 1e-3
    actor_penalty: NonNegativeFloat = 0.05
    """The weight of the actor's squared distance from the logged action."""
    critic_penalty: NonNegativeFloat = 0.01
    """The same in the backup, from the next logged action, in root-mean-square rewards."""


class ReBRAC(TD3):
    schema = ReBRACSettings
    settings: ReBRACSettings
    layer_norm = True

    def next_values(self, batch: Batch, actions: Tensor) -> Tensor:
        logged, known = self.packed.next_actions(batch.rows)
        penalty = self.settings.critic_penalty * known * action_distance(actions, logged)
        return super().next_values(batch, actions) - penalty

    def actor_loss(self, batch: Batch, actions: Tensor) -> Tensor:
        values = self.critic(batch.observations, actions).amin(0)
        return regularised_actor_loss(values, action_distance(actions, batch.actions), self.settings.actor_penalty)
