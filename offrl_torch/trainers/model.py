"""Pessimistic model-based optimisation (survey, section 4.7): the best policy against the models that fit the data.

For a table those are the models within a likelihood bound. For networks they are those whose backups lie within a
multiple of an ensemble's disagreement, along the policy's rollouts.
"""

import math
from typing import Annotated, Any

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor

from offrl_torch.base import Learner
from offrl_torch.data import Batch, Dataset
from offrl_torch.engine import LearnerSettings, Run, TrainingProblem
from offrl_torch.function_classes import FunctionClass, Networks
from offrl_torch.linear import Basis
from offrl_torch.linear.models import ModelSet, Objective, best_policy
from offrl_torch.linear.tabular import logits
from offrl_torch.nets import Policy
from offrl_torch.policies import ClosedFormPolicy, Target, TargetPolicy, target
from offrl_torch.policies.cloning import Behaviour
from offrl_torch.policies.rollout_mirror import RolloutActor
from offrl_torch.solvers.direct import PolicyObjective, solve
from offrl_torch.solvers.greedy import RolloutGreedy
from offrl_torch.solvers.models import Models, Transition, disagreement
from offrl_torch.solvers.penalties import DisagreementSettings, Penalty, Values
from offrl_torch.trainers.model_estimator import ModelSettings

TABLE_ROUNDS = 100
BETA_PER_CAUTION = 10


class ModelBasedSettings(ModelSettings, LearnerSettings, DisagreementSettings):
    objective: Objective
    """What counts in the worst model: the value, the improvement on `reference`, or for a table the regret."""
    level: Annotated[float, Field(gt=0, lt=1)]
    """For a table, how surely a pair's worst reward, and its worst expected next value, are below the true ones."""
    caution: NonNegativeFloat
    """For networks, how many standard deviations of the ensemble's backups the worst model is from their mean."""
    lr: PositiveFloat
    """The critic's first learning rate."""
    actor_lr: PositiveFloat
    """The actor's first learning rate."""
    regularisation: NonNegativeFloat
    """The weight of KL(π ‖ the first iterate) in each step, in units of the critic's typical action gap."""


class ModelBased(Learner):
    algo, schema = "model", ModelBasedSettings
    closed_forms, scales_returns = ("tabular",), True

    def __init__(self, data: Dataset, reference: Target | None = None, **settings: Any) -> None:
        """`reference` is for the relative objective. By default it is the logging policy."""
        super().__init__(data, **settings)
        self.reference = reference

    def train(self, problem: TrainingProblem, function_class: FunctionClass, run: Run) -> None:
        if (reference := self.reference) is not None:
            target.check(reference, problem.codec)
            if self.settings.objective != "relative":
                raise ValueError("a reference is for objective=relative")
            if isinstance(reference, Policy) and (reference.members > 1 or reference.horizon):
                raise ValueError("a reference must be one stationary policy: not a mixture, and without a horizon")
        self.objective = WorstModel(problem, self.settings, reference)
        solve(function_class, self.objective)

    @property
    def pessimistic_value(self) -> float:
        """After `fit` with a table: the objective in the worst model that was found, with regret counted negative."""
        return self.objective.worst


class WorstModel(PolicyObjective):
    def __init__(self, problem: TrainingProblem, settings: ModelBasedSettings, reference: Target | None) -> None:
        super().__init__(problem, settings)
        self.reference = reference

    def closed_form(self, basis: Basis, rounds: int) -> ClosedFormPolicy:
        problem, settings, table = self.problem, self.settings, basis.as_table()
        if settings.regularisation:
            raise ValueError("regularisation needs an actor, and a table has none: use objective=relative")
        models = ModelSet(table, -math.log(1 - settings.level), (problem.floor, max(problem.range[1], 0.0)))
        reference = table.behaviour
        if self.reference is not None:
            given = TargetPolicy(self.reference, problem.codec.every_state(), problem.codec).table(0)
            reference = np.resize(given, table.shape)
        probs, self.worst = best_policy(models, settings.objective, reference, min(rounds, TABLE_ROUNDS))
        policy = basis.softmax_policy(logits(probs)[None], output="last", seed=settings.seed)
        return ClosedFormPolicy(policy, {"value/worst": self.worst})

    def descend(self, networks: Networks, run: Run) -> None:
        if (objective := self.settings.objective) == "regret":
            raise ValueError("objective=regret needs a table: use absolute or relative")
        start = "logged" if objective == "relative" or self.problem.discrete else "best"
        solver = RolloutGreedy(networks, WorstBackup(BETA_PER_CAUTION * self.settings.caution), start)
        if self.reference is not None:
            solver.policy.behaviour = GivenBehaviour(networks, self.reference)
        solver.fit()


class WorstBackup(Penalty):
    """`caution` standard deviations of the members' backups, over √H: H steps' errors add in quadrature.

    The critic may be flat where it was never fitted, so the members' disagreement on the next observation counts too.
    For the relative objective the worst model is right about the reference's own actions (Petrik et al., 2016), since
    an error there would cost both policies alike.
    """

    def build(self, networks: Networks, policy: RolloutActor, **options: Any) -> Models:
        return super().build(networks, policy, members=networks.settings.members, lr=networks.settings.model_lr)

    def charge(self, states: Tensor, actions: Tensor, step: Transition, unit: Tensor, values: Values) -> Tensor:
        following = values(step.alternatives.flatten(0, 1)).view(self.models.members, -1, 1)
        spread = self.problem.effective_horizon**-0.5 * step.continuing * step.in_horizon * disagreement(following)
        charges = self.settings.caution * spread + super().charge(states, actions, step, unit, values)
        if self.settings.objective == "absolute":
            return charges
        own, theirs = self.policy.at(states), self.policy.about(self.policy.clone(states)[0])
        return charges * (1 - (theirs.log_prob(actions) - own.log_prob(actions)).clamp(max=0).exp())


class GivenBehaviour(Behaviour):
    """A reference policy's actions, at the logged states."""

    def __init__(self, networks: Networks, reference: Target) -> None:
        super().__init__(networks)
        self.given = TargetPolicy(
            reference, self.packed.layout.states(), networks.problem.codec, networks.problem.device
        )

    def own(self, batch: Batch) -> Batch:
        return batch._replace(actions=self.given.draw(batch.rows)[0])
