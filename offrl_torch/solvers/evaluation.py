"""Policy evaluation, for the fitted estimators. Each ends in a closed form on a linear class.

That class is a table, the user's features, or the last layers of the networks that the method has trained.
"""

import functools
from typing import Any

import numpy as np
import torch
from pydantic import PositiveFloat
from torch import Tensor

from offrl_torch.data import Batch, Dataset, Layout, TimedDataset, with_clock
from offrl_torch.engine import Metrics, Objective, Run, Settings, devices
from offrl_torch.function_classes import FunctionClass, Networks
from offrl_torch.function_classes.linear import Given, Linear, features, last_layer
from offrl_torch.linear import Basis, DenseBasis, Plan, Solution, TabularBasis, coverage
from offrl_torch.nets import Critic, Features, Fitted, FittedCritic, Layer
from offrl_torch.policies import Holdout, Target, TargetPolicy, target
from offrl_torch.policies.trained import logged_values

START_DRAWS = 8192  # a stochastic continuous policy is sampled at least this often over the start states
EARLY_ROWS = 4096  # the closed form of an unfinished run uses about this many transitions
CURVES = {
    "bellman_error": "bellman/error",
    "weighted_error": "bellman/weighted_error",
    "action_distance": "policy/action_distance",
    "mean_weight": "weights/mean",
    "largest_weight": "weights/largest",
    "effective_share": "weights/effective_share",
    "lower": "value/lower",
}
NEEDS_FEATURES = "weight_features needs features for the critic too, and no horizon"
Value = tuple[float, dict[str, float]]  # J(π), and diagnostics of the method's own


class EstimatorSettings(Settings):
    independent: bool = False
    """States that the policy never saw these data. Otherwise the episodes that it was trained on are left out."""
    lr: PositiveFloat
    """Adam's first learning rate. It falls to 0, because noise in a backup is multiplied by the horizon."""


class EvaluationObjective(Objective):
    network_is_the_answer = False  # whether the trained critic is returned, and not its last layer's closed form
    more_layers: tuple[Layer, ...] = ()  # of fixed features, which join the last layers
    damping = DenseBasis.damping

    def closed_form(self, fit: PolicyEvaluation) -> Value:
        """From the fit's `solutions`, which are LSTDQ's. A mixture is worth the mean of its members."""
        return float(np.mean([solution.value for solution in fit.solutions])), {}

    def default_steps(self) -> int:
        """The updates of networks, for a method whose `steps` may be null."""
        raise NotImplementedError

    def build(self, networks: Networks, policy: TargetPolicy) -> list[Critic]:
        """Makes the networks, and returns those whose last layers are the features: first the critic."""
        raise NotImplementedError

    def update(self, batch: Batch) -> Metrics:
        raise NotImplementedError

    def descend(self, run: Run) -> None:
        run.update(self.update, run.steps)

    def from_networks(self, fit: NetworkEvaluation) -> Value:
        return self.closed_form(fit)


class PolicyEvaluation:
    """In a table or in given features. `output` also sets `basis`, and `solutions` for each member of a mixture."""

    closed_form = True
    basis: Basis

    def __init__(self, function_class: Any, objective: EvaluationObjective, policy: Target, holdout: Holdout) -> None:
        self.function_class, self.objective, self.policy, self.holdout = function_class, objective, policy, holdout
        self.run, self.problem = function_class.run, function_class.problem
        self.data, self.codec, self.horizon = self.problem.data, self.problem.codec, self.problem.horizon
        self.features: Features | None = getattr(function_class, "features", None)
        self.tabular = self.closed_form and not self.features
        states = self.codec.every_state() if self.tabular else Layout(self._logs).states()
        self.pi = TargetPolicy(policy, states, self.codec, self.problem.device)
        self.per_step = self.problem.occupancy_scale
        self._final: FittedCritic | None = None
        state, now = self.run.state, self.pi.answers[:, :: 1 + self.pi.answers.shape[1] // 4096].cpu()
        before = state.recorded["target_actions"] = state.stored.get("target_actions", now)
        if now.shape != before.shape or (now - before).abs().mean() > 1e-3:  # another processor may round differently
            raise ValueError("cannot resume this run: it was started with another policy")

    @property
    def finished(self) -> bool:
        return self.run.done == self.run.steps

    def fit(self) -> None:
        self.run.steps = 1
        self.run.solve(lambda: {})  # one step that logs nothing, because `output` computes the closed form

    @torch.no_grad()
    def output(self) -> FittedCritic:
        if self._final:
            return self._final
        with devices.own_randomness(self.problem.device, self.run.settings.seed):
            self.basis = self._basis()
            self.plans = self._plans()
            self.solutions = [self._solution(plan) for plan in self.plans]
            found, own = self._value()
            value = float(np.clip(found, *self.problem.range))
            facts = coverage.diagnostics(self.solutions, self.plans, self.per_step)
        facts |= own | ({} if self.tabular else {"out_of_range": found - value})
        facts |= {"self_graded": 1.0} if self.holdout.self_graded else {}
        facts |= {"trapped": self.trapped} if self.trapped else {}
        critic = self._critic(value=value, diagnostics=facts)
        self._final = critic if self.finished else None
        return critic

    def curves(self, output: FittedCritic) -> dict[str, float]:
        facts = output.diagnostics
        return {"value/start": output.value} | {curve: facts[name] for name, curve in CURVES.items() if name in facts}

    def logged_values(self) -> Tensor | None:
        return None

    def q_at(self, member: int, observations: np.ndarray, actions: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """After `fit`, one member's critic at any pairs and steps, with actions as `Codec.action_vectors`."""
        qs, values = self.solutions[member].qs, np.zeros(len(steps))
        observations = with_clock(observations, steps) if self.codec.horizon else observations
        stages = steps * bool(self._steps_solved)
        for stage in np.unique(stages[stages < len(qs)]):
            rows = stages == stage
            values[rows] = self.basis.values(self.basis.filled_critic(qs[stage]), observations[rows], actions[rows])
        return values

    def weight_basis(self, given: Given) -> DenseBasis:
        """The data under a linear class that the weights have to themselves."""
        if not self.features or self.horizon:
            raise ValueError(NEEDS_FEATURES)
        own = features(self.data, self.codec, given, self.run.settings.seed)
        return DenseBasis(self.data, self.codec, self.problem.gamma, own, False)

    def solution_with(self, plan: Plan, off_data: float) -> Solution:
        """The policy's value if every pair that the data lack is worth `off_data`."""
        return Solution(self.basis, plan, self._steps_solved, lambda left: off_data)

    @property
    def _logs(self) -> Dataset:
        return self.problem.timed if self.codec.horizon else self.data

    @property
    def _steps_solved(self) -> int | None:
        """A network that sees the step makes the problem a stationary one."""
        return None if self.codec.horizon else self.horizon

    def _basis(self) -> Basis:
        return self.basis if hasattr(self, "basis") else self.function_class.basis(choosing=False)

    def _value(self) -> Value:
        return self.objective.closed_form(self)

    def _critic(self, **facts: Any) -> FittedCritic:
        weights = self.per_step * np.mean([solution.weights for solution in self.solutions], 0)
        thetas = [self.basis.filled_critic(solution.qs[0]) for solution in self.solutions]
        return self.basis.critic(np.stack([*thetas, weights]), weighted=True, **facts)

    def _plans(self) -> list[Plan]:
        basis, varies = self.basis, "horizon" in target.own_settings(self.policy) and self._steps_solved

        @functools.lru_cache(2)
        def asked(step: int) -> TargetPolicy:
            known = step == 0 and basis.data is self._logs
            return self.pi if known else TargetPolicy(self.policy, basis.states, self.codec, steps=step)

        def plan(member: int) -> Plan:
            first = asked(0).table(member)
            if isinstance(basis, TabularBasis) and self.problem.gamma == 1 and not self.horizon:
                first, probability = basis.untrapped(first)
                self.trapped += probability / self.pi.members
            return lambda step: asked(step).table(member) if varies and step else first

        self.trapped = 0.0
        plans = [plan(member) for member in range(self.pi.members)]
        if self.trapped > 0.5:
            raise ValueError("in the logged transitions this policy never terminates: use a gamma below 1")
        return plans

    def _solution(self, plan: Plan) -> Solution:
        basis = self.basis
        return Solution(basis, lambda step: basis.filled(plan(step)), self._steps_solved, self.problem.typical_value)


class NetworkEvaluation(PolicyEvaluation):
    closed_form = False

    def fit(self) -> None:
        self.run.budget = self.run.steps = self.run.budget or self.objective.default_steps()
        self.critic, *self._others = self.objective.build(self.function_class, self.pi)
        self.objective.descend(self.run)

    def logged_values(self) -> Tensor:
        return logged_values(self.problem, self.critic)

    def network_value(self) -> float:
        """J(π) by the trained critic itself."""
        packed, starts = self.problem.packed, self.problem.packed.start_rows
        if self.pi.limits is not None:
            starts = starts.repeat(-(-START_DRAWS // len(starts)))
        values = torch.cat([self.pi.values(self.critic, packed.states(rows), rows) for rows in starts.split(4096)], 1)
        return self.problem.units.decode(float(values.mean()))

    def q_at(self, member: int, observations: np.ndarray, actions: np.ndarray, steps: np.ndarray) -> np.ndarray:
        if not self.objective.network_is_the_answer:
            return super().q_at(member, observations, actions, steps)
        rows = with_clock(observations, steps) if self.codec.horizon else observations
        return self.problem.units.decode(self.output().members_at(rows, actions)[member])

    def _basis(self) -> Basis:
        logs, every, nets = self._logs, 1 + len(self.data) // EARLY_ROWS, [self.critic, *self._others]
        if not self.finished and every > 1:
            logs = self.data.select(np.arange(0, self.data.num_episodes, every))
            logs = TimedDataset.of(logs, self.codec.horizon, EARLY_ROWS) if self.codec.horizon else logs
        layers = [last_layer(Fitted(self.codec, each.net), logs, len(nets)) for each in nets]
        joined = Features(self.codec, [*layers, *self.objective.more_layers])
        basis = DenseBasis(logs, self.codec, self.problem.gamma, joined, False)
        basis.damping = self.objective.damping
        return basis

    def _value(self) -> Value:
        value, facts = self.objective.from_networks(self)
        own = self.critic.net.shape.members == self.pi.members
        return value, facts | ({"network_value": self.network_value()} if own else {})

    def _critic(self, **facts: Any) -> FittedCritic:
        if not self.objective.network_is_the_answer:
            return super()._critic(**facts)
        return FittedCritic(self.codec, self.critic.net, self.problem.units.centre, self.problem.units.scale, **facts)


def evaluation_solver(
    function_class: FunctionClass, objective: EvaluationObjective, policy: Target, holdout: Holdout
) -> PolicyEvaluation:
    solver = PolicyEvaluation if isinstance(function_class, Linear) else NetworkEvaluation
    return solver(function_class, objective, policy, holdout)
