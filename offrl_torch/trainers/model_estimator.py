"""A policy's value in a maximum-likelihood model (survey, section 4.7).

For a table or a linear class that is certainty equivalence. For networks it is the mean over rollouts in an ensemble.
"""

import math

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from offrl_torch.base import Estimator
from offrl_torch.data import Batch
from offrl_torch.engine import Checked, Metrics, Run
from offrl_torch.function_classes import Networks
from offrl_torch.nets import Critic
from offrl_torch.policies import TargetPolicy
from offrl_torch.policies.target import sample_at
from offrl_torch.solvers.evaluation import NetworkEvaluation, Value
from offrl_torch.trainers.fqe import TDSettings, TemporalDifference

MODEL_BATCH = 128
ROLLOUTS, EARLY_ROLLOUTS = 512, 16  # at least, in each member: at the end of a run, and during it
MOST_STARTS = 4096
NEGLIGIBLE = 3e-3  # rollouts end when this much weight is left, which then gets the data's typical value
MOST_STEPS = 10_000


class ModelSettings(Checked):
    members: PositiveInt
    """The number of models in a network ensemble."""
    model_lr: PositiveFloat
    """The models' first learning rate. Every rate falls to 0."""


class ModelEstimatorSettings(ModelSettings, TDSettings):
    model_every: PositiveInt
    """The critic's updates for each one of the models."""


class ModelLikelihood(TemporalDifference):
    """Beside the models it trains a TD critic, which gives `q`, the weights and the sampling error."""

    def build(self, networks: Networks, policy: TargetPolicy) -> list[Critic]:
        settings, self.dynamics = self.settings, networks.dynamics(self.settings.members)
        self.updates = math.ceil(networks.run.steps / settings.model_every)
        self.model_optimiser = networks.adam(
            "model_optimiser", self.dynamics, lr=settings.model_lr, decay_steps=self.updates
        )
        return super().build(networks, policy)

    def descend(self, run: Run) -> None:
        for _ in range(self.updates):
            run.update(self.update_both, total=self.updates)
            run.update(self.update, self.settings.model_every - 1, total=run.steps - self.updates)

    def update_both(self, batch: Batch) -> Metrics:
        loss = self.model_optimiser.minimise(self.dynamics.loss(self.problem.untimed.sample(MODEL_BATCH)))
        return self.update(batch) | {"loss/model": loss}

    def from_networks(self, fit: NetworkEvaluation) -> Value:
        packed = self.problem.untimed
        starts = packed.spread(packed.start_rows, MOST_STARTS if fit.finished else EARLY_ROLLOUTS).observations
        starts = starts.repeat(-(-(ROLLOUTS if fit.finished else 1) // len(starts)), 1)
        values = self.problem.units.decode(self._rollouts(fit, starts).mean(1).double().cpu().numpy())
        return float(values.mean()), {"disagreement": float(values.std(ddof=len(values) > 1))}

    def _rollouts(self, fit: NetworkEvaluation, starts: Tensor) -> Tensor:
        """The return from each start in each model. The probability that an episode goes on is carried as a weight."""
        problem, states = self.problem, starts.expand(self.settings.members, -1, -1)
        weights = torch.ones(states.shape[:2], device=problem.device)
        returns = torch.zeros_like(weights)
        members = torch.randperm(weights.numel()).to(problem.device)
        for step in range(problem.horizon or MOST_STEPS):
            actions = sample_at(fit.policy, problem.codec.without_clock(), states.flatten(0, 1), members, step)
            rewards, discounts, states = self.dynamics(states, actions.view(*weights.shape, -1))
            returns, weights = returns + weights * rewards, weights * discounts
            if weights.mean() < NEGLIGIBLE:
                break
        else:
            if problem.horizon:  # what is left is worth 0, not the units' centre
                returns = returns + weights * problem.units.encode(0.0)
            elif problem.gamma == 1 and fit.finished:
                raise ValueError("in the learned model this policy never terminates: use a gamma below 1")
        return returns


class ModelEstimator(Estimator):
    algo, schema, objective = "model_estimator", ModelEstimatorSettings, ModelLikelihood
