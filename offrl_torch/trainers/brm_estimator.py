"""Minimax Bellman residual minimisation for Q^π (survey, section 3.2). In a linear class it is LSTDQ."""

from typing import Literal

from torch import Tensor

from offrl_torch.base import Estimator
from offrl_torch.data import Batch
from offrl_torch.engine import CorrectionSettings, Metrics
from offrl_torch.function_classes import Networks
from offrl_torch.nets import Critic, soft_update
from offrl_torch.objectives.bellman import residual_loss, td_target
from offrl_torch.policies import TargetPolicy
from offrl_torch.solvers.evaluation import EstimatorSettings, EvaluationObjective

TARGET_RATE = 0.1


class ResidualSettings(CorrectionSettings):
    form: Literal["fenchel", "helper"]
    """The auxiliary network fits the Bellman error (the Fenchel dual), or the backup (the helper g of Eq 13)."""


class BRMEstimatorSettings(ResidualSettings, EstimatorSettings):
    pass


class BellmanResidual(EvaluationObjective):
    """Ê(f; π) = max_g L(f; f, π) − L(g; f, π)."""

    def build(self, networks: Networks, policy: TargetPolicy) -> list[Critic]:
        self.pi, self.critic, self.auxiliary = policy, networks.critic("critic"), networks.critic("auxiliary")
        self.target, trained = networks.target("target", self.critic), [self.critic, self.auxiliary]
        self.optimiser = networks.adam("optimiser", *trained, lr=self.settings.lr, decay_steps=networks.run.steps)
        return trained

    def update(self, batch: Batch) -> Metrics:
        values, g = (net(batch.observations, batch.actions) for net in (self.critic, self.auxiliary))
        actions, settings = self.pi.draw_last(batch.rows + 1), self.settings
        targets, backups = (self.backups(critic, batch, actions) for critic in (self.target, self.critic))
        loss, metrics = residual_loss(values, g, targets, backups, settings.form == "fenchel", settings.correction)
        self.optimiser.minimise(loss)
        soft_update(self.target, self.critic, TARGET_RATE)
        return metrics

    def backups(self, critic: Critic, batch: Batch, actions: Tensor) -> Tensor:
        values = critic(batch.next_observations, actions).clamp(*self.problem.bounds)
        return td_target(batch.rewards, batch.discounts, values)


class BRMEstimator(Estimator):
    algo, schema, objective = "brm_estimator", BRMEstimatorSettings, BellmanResidual
