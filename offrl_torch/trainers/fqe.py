"""Fitted Q evaluation (survey, section 3): regress a critic on its own backups under a fixed policy.

    f_{k+1} = argmin_f E[(f(s, a) − r − γ·f_k(s′, π))²],    J(π) = E_d0[f_K(s, π)].

A linear class solves each regression. A network takes one gradient step of it, and f_k is its target network.
"""

import math

from pydantic import PositiveFloat, PositiveInt

from offrl_torch.base import Estimator
from offrl_torch.data import Batch
from offrl_torch.engine import Metrics
from offrl_torch.function_classes import Networks
from offrl_torch.linear.iteration import fitted_evaluation
from offrl_torch.nets import Critic, soft_update
from offrl_torch.objectives.bellman import regression_loss, td_target
from offrl_torch.policies import TargetPolicy
from offrl_torch.policies.trained import network_curves
from offrl_torch.solvers.evaluation import (
    EstimatorSettings,
    EvaluationObjective,
    NetworkEvaluation,
    PolicyEvaluation,
    Value,
)

# The default number of updates is at least this many for each iteration k. It is at most `usual_steps`, or if fewer the
# larger of 500 for each step of an episode and 10 passes over the data.
UPDATES_PER_ITERATION, UPDATES_PER_STEP, PASSES = 4, 500, 10


class TDSettings(EstimatorSettings):
    steps: PositiveInt | None
    """The number of updates. null is `usual_steps`, or fewer for short episodes and more for long horizons."""
    usual_steps: PositiveInt
    """See `steps`."""
    horizons: PositiveFloat
    """How many horizons of backups the target network makes in the run. Too few leave the value near its start."""


class FQESettings(TDSettings):
    initial: float
    """Every coefficient of a linear class's first critic."""


class TemporalDifference(EvaluationObjective):
    """The regression, by gradient steps. A mixture has a critic for each member."""

    def build(self, networks: Networks, policy: TargetPolicy) -> list[Critic]:
        steps, self.pi = networks.run.steps, policy
        self.critic = networks.critic("critic", members=policy.members)
        self.target = networks.target("target", self.critic)
        self.optimiser = networks.adam("optimiser", self.critic, lr=self.settings.lr, decay_steps=steps)
        self.target_rate = min(1.0, max(0.01, self.iterations / steps))
        return [self.critic]

    def update(self, batch: Batch) -> Metrics:
        next_values = self.pi.values(self.target, batch.next_observations, batch.rows + 1).clamp(*self.problem.bounds)
        targets = td_target(batch.rewards, batch.discounts, next_values)
        loss = self.optimiser.minimise(regression_loss(self.critic(batch.observations, batch.actions), targets))
        soft_update(self.target, self.critic, self.target_rate)
        return {"loss/critic": loss}

    def default_steps(self) -> int:
        """Short episodes need few backups, and further passes would only memorise noise."""
        passes = PASSES * len(self.problem.data) / self.settings.batch_size
        enough = math.ceil(max(UPDATES_PER_STEP * self.problem.effective_horizon, passes))
        return max(min(self.settings.usual_steps, enough), math.ceil(UPDATES_PER_ITERATION * self.iterations))

    @property
    def iterations(self) -> float:
        """K, in multiples of the policy's horizon. Its episodes may well outlast the logged ones."""
        problem = self.problem
        longest = min(1 / (1 - problem.gamma) if problem.gamma < 1 else math.inf, problem.horizon or math.inf)
        return self.settings.horizons * min(5 * problem.effective_horizon, longest)


class FittedIteration(TemporalDifference):
    """A network's value is its own: its last layer only gives the weights."""

    network_is_the_answer = True

    def closed_form(self, fit: PolicyEvaluation) -> Value:
        """θ_{k+1} is the least-squares fit to r + γ·f_k(s′, π)."""
        rounds = fit.run.budget or max(self.settings.usual_steps, math.ceil(UPDATES_PER_ITERATION * self.iterations))
        for solution in fit.solutions:
            solution.qs = fitted_evaluation(solution, self.settings.initial, rounds, self.problem.units.scale)
        return super().closed_form(fit)

    def from_networks(self, fit: NetworkEvaluation) -> Value:
        error = network_curves(self.problem, lambda rows, _: self.pi.draw(rows), self.critic)["bellman/error"]
        return fit.network_value(), {"bellman_error": error}


class FQE(Estimator):
    """Its function class minimises the objective, with no further outer loop."""

    algo, schema, objective = "fqe", FQESettings, FittedIteration
