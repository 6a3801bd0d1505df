"""Behaviour cloning: the most likely logged action, or for continuous actions their mean."""

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from offrl_torch.data.packed import Batch
from offrl_torch.engine.acceleration import Metrics
from offrl_torch.engine.optimiser import Adam
from offrl_torch.engine.settings import LearnerSettings
from offrl_torch.engine.trainer import Learner
from offrl_torch.nets.ensembles import Table


class BCSettings(LearnerSettings):
    steps: PositiveInt = 10_000
    lr: PositiveFloat = 1e-3
    """Adam's learning rate."""


class BC(Learner):
    schema = BCSettings
    settings: BCSettings
    compile_from = 20_000
    closed_forms = ("tabular",)

    def build(self) -> None:
        self.actor = self.make_actor()
        self.optimiser = Adam(self.actor, lr=self.settings.lr)

    def solve(self, batch: Batch) -> Metrics:
        basis = self.make_basis()
        assert isinstance(self.actor.net, Table)
        self.actor.net.fill(basis.table(basis.clone(np.ones(len(self.data)))))
        return {}

    def update(self, batch: Batch) -> Metrics:
        return {"loss/actor": self.optimiser.minimise(self.actor(batch.observations).miss(batch.actions).mean())}
