"""Behaviour cloning: the most likely logged action, or for continuous actions their mean."""

from pydantic import PositiveFloat, PositiveInt

from offrl_torch.data.packed import Batch
from offrl_torch.engine.acceleration import Metrics
from offrl_torch.engine.optimiser import Adam
from offrl_torch.engine.settings import Settings
from offrl_torch.engine.trainer import Learner
from offrl_torch.linear.tabular import EmpiricalMDP
from offrl_torch.objectives.baselines import action_distance


class BCSettings(Settings):
    steps: PositiveInt = 10_000
    lr: PositiveFloat = 1e-3
    """Adam's learning rate."""


class BC(Learner):
    schema = BCSettings
    settings: BCSettings
    compile_from = 20_000

    def updates_for(self, budget: int) -> int:
        return 1 if self.tabular else budget

    def build(self) -> None:
        self.exact = self.tabular
        self.actor = self.make_actor()
        self.optimiser = Adam(self.actor, lr=self.settings.lr)

    def update(self, batch: Batch) -> Metrics:
        if self.exact:
            self.actor.net.fill(EmpiricalMDP(self.data, self.codec, self.settings.gamma).behaviour_logits)
            return {}
        pi = self.actor(batch.observations)
        losses = -pi.log_prob(batch.actions) if self.discrete else action_distance(pi.mean, batch.actions)
        return {"loss/actor": self.optimiser.minimise(losses.mean())}
