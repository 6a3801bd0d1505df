"""ReBRAC (Tarasov and others, 2023): TD3+BC with deeper networks, LayerNorm, and a penalty in the backup too."""

from pydantic import NonNegativeFloat
from torch import Tensor

from offrl_torch.base import Learner
from offrl_torch.data import Batch
from offrl_torch.engine import Run, TrainingProblem
from offrl_torch.function_classes import Networks
from offrl_torch.nets import action_distance
from offrl_torch.objectives.baselines import regularised_actor_loss
from offrl_torch.trainers.td3bc import TD3, TD3Settings


class ReBRACSettings(TD3Settings):
    actor_penalty: NonNegativeFloat
    """The weight of the actor's squared distance from the logged action."""
    critic_penalty: NonNegativeFloat
    """The same in the backup, from the next logged action, in root-mean-square rewards."""


class ReBRAC(Learner):
    algo, schema = "rebrac", ReBRACSettings

    def train(self, problem: TrainingProblem, networks: Networks, run: Run) -> None:
        PenalisedTD3(networks, layer_norm=True).fit(run)


class PenalisedTD3(TD3):
    def next_values(self, batch: Batch, actions: Tensor) -> Tensor:
        logged, known = self.problem.packed.next_actions(batch.rows)
        penalty = self.settings.critic_penalty * known * action_distance(actions, logged)
        return super().next_values(batch, actions) - penalty

    def actor_loss(self, batch: Batch, actions: Tensor) -> Tensor:
        values = self.critic(batch.observations, actions).amin(0)
        return regularised_actor_loss(values, action_distance(actions, batch.actions), self.settings.actor_penalty)
