"""Behaviour cloning: the most likely logged action, or for continuous actions their mean."""

import numpy as np
from pydantic import PositiveFloat

from offrl_torch.base import Learner
from offrl_torch.data import Batch
from offrl_torch.engine import LearnerSettings, Metrics, Run, TrainingProblem
from offrl_torch.function_classes import FunctionClass, Networks
from offrl_torch.linear import Basis
from offrl_torch.policies import ClosedFormPolicy, NetworkPolicy
from offrl_torch.solvers.direct import PolicyObjective, solve


class BCSettings(LearnerSettings):
    lr: PositiveFloat
    """Adam's learning rate."""


class BC(Learner):
    algo, schema, closed_forms = "bc", BCSettings, ("tabular",)

    def train(self, problem: TrainingProblem, function_class: FunctionClass, run: Run) -> None:
        solve(function_class, Likelihood(problem, self.settings))


class Likelihood(PolicyObjective):
    def closed_form(self, basis: Basis, rounds: int) -> ClosedFormPolicy:
        return ClosedFormPolicy(basis.policy(basis.clone(np.ones(len(self.problem.data)))[None]))

    def descend(self, networks: Networks, run: Run) -> None:
        actor = networks.actor("actor")
        optimiser = networks.adam("optimiser", actor, lr=self.settings.lr)

        def update(batch: Batch) -> Metrics:
            return {"loss/actor": optimiser.minimise(actor(batch.observations).bc_loss(batch.actions).mean())}

        run.result, run.compile_from = NetworkPolicy(self.problem, actor), 20_000
        run.update(update, run.steps)
