"""The logged policy's own probabilities or densities, by maximum likelihood."""

from pydantic import PositiveInt

from offrl_torch.data.packed import Batch
from offrl_torch.engine.acceleration import Metrics
from offrl_torch.engine.optimiser import Adam
from offrl_torch.engine.settings import Settings, Widths
from offrl_torch.engine.trainer import Trainer
from offrl_torch.nets.policy import Policy

LR = 3e-3


class BehaviourSettings(Settings):
    steps: PositiveInt = 2_000
    hidden: Widths = (64, 64)


class BehaviourModel(Trainer[Policy]):
    """Categorical, or Gaussian for continuous actions. Its budget shrinks with the data, to keep it from memorising."""

    schema = BehaviourSettings

    def updates_for(self, budget: int) -> int:
        return min(budget, 100 + 20 * len(self.data) // self.settings.batch_size)

    def build(self) -> None:
        self.actor = self.make_actor(with_std=True)
        self.actor.net.scale_outputs(0.0)
        self.optimiser = Adam(self.actor, lr=LR, decay_steps=self.steps)

    def update(self, batch: Batch) -> Metrics:
        return {"loss/actor": self.optimiser.minimise(-self.actor(batch.observations).log_prob(batch.actions).mean())}

    def product(self) -> Policy:
        return Policy(self.codec, self.actor.net, "last")
