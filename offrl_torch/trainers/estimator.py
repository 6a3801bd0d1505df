"""What the fitted estimators share. Each ends in a closed form on a linear class.

That class is a table, the user's features, or the last layers of the networks that the method has trained.
"""

import functools
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from offrl_torch.data.codec import Codec
from offrl_torch.data.dataset import Dataset
from offrl_torch.data.packed import Batch
from offrl_torch.data.timing import TimedDataset, with_clock
from offrl_torch.data.units import occupancy_scale
from offrl_torch.engine import classes, devices
from offrl_torch.engine.acceleration import Metrics
from offrl_torch.engine.loading import open_policy
from offrl_torch.engine.settings import Settings, Widths
from offrl_torch.engine.trainer import Trainer
from offrl_torch.linear import coverage
from offrl_torch.linear.basis import Basis, Plan
from offrl_torch.linear.dense import DenseBasis
from offrl_torch.linear.lstdq import Solution
from offrl_torch.linear.tabular import TabularBasis
from offrl_torch.nets.features import Features
from offrl_torch.nets.fitted import Fitted, FittedCritic
from offrl_torch.nets.layers import Layer
from offrl_torch.nets.roles import Critic
from offrl_torch.objectives.bellman import td_target
from offrl_torch.trainers import target_policy
from offrl_torch.trainers.target_policy import Target, TargetPolicy

START_DRAWS = 8192  # a stochastic continuous policy is sampled at least this often over the start states
EARLY_ROWS = 4096  # the closed form of an unfinished run uses about this many transitions


class EstimatorSettings(Settings):
    steps: PositiveInt = 6_000
    hidden: Widths = (128, 128)
    horizon: PositiveInt | None = None
    """Count only the first steps of an episode. By default all of them, or the policy's own horizon."""
    independent: bool = False
    """States that the policy never saw these data. Otherwise the episodes that it was trained on are left out."""
    lr: PositiveFloat = 1e-3
    """Adam's first learning rate. It falls to 0, because noise in a backup is multiplied by the horizon."""


class Estimator(Trainer[FittedCritic]):
    """For networks a subclass writes `build_networks` and `update`. A mixture is worth the mean of its members."""

    settings: EstimatorSettings
    closed_forms = ("tabular", "linear")
    in_returns = True
    arguments: ClassVar[tuple[str, ...]] = ()  # of its own, beside its settings
    shared_basis: Basis | None = None  # that of another closed form with the same data and settings
    critic: Critic
    asked: Tensor

    def __init__(self, data: Dataset, policy: Target, **settings: Any) -> None:
        policy = open_policy(policy)
        settings |= {
            name: own for name, own in target_policy.own_settings(policy).items() if settings.get(name) is None
        }
        self._policy = [policy]  # in a list, so that a user's nn.Module does not become a part of this one
        super().__init__(data, **settings)
        target_policy.check(policy, self.codec)
        target_policy.require_allowed(policy, data, self.codec.without_clock())

    def left_out(self) -> np.ndarray:
        """If that would be every episode, none is, and the diagnostics say so."""
        seen = np.zeros(self.source.num_episodes, bool)
        if not self.settings.independent and target_policy.trained(self.policy):
            target_policy.check(self.policy, Codec.fit(self.source))
            seen = target_policy.seen(self.policy, self.source)
        self.self_graded = bool(seen.all())
        return seen & (not self.self_graded)

    @property
    def policy(self) -> Target:
        return self._policy[0]

    # What a method writes, or may replace.

    def build_networks(self) -> list[Critic]:
        """Makes the modules and optimisers, and returns those whose last layers are the features: first the critic."""
        raise NotImplementedError

    def layers(self, logs: Dataset) -> list[Layer]:
        """The features of a run with networks."""
        sources = [Fitted(self.codec, critic.net) for critic in self._sources]
        return [classes.last_layer(source, logs, len(sources)) for source in sources]

    def value(self, basis: Basis, solutions: list[Solution]) -> tuple[float, dict[str, float]]:
        """J(π), and any diagnostics of the method's own."""
        return float(np.mean([solution.value for solution in solutions])), {}

    def critic_of(self, basis: Basis, solutions: list[Solution], **facts: Any) -> FittedCritic:
        weights = self.per_step * np.mean([solution.weights for solution in solutions], 0)
        thetas = [basis.filled_critic(solution.qs[0]) for solution in solutions]
        return basis.critic(np.stack([*thetas, weights]), weighted=True, **facts)

    def q_at(self, member: int, observations: np.ndarray, actions: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """After `fit`, one member's critic at any pairs and steps, with actions as `Codec.action_vectors`."""
        qs, values = self.solutions[member].qs, np.zeros(len(steps))
        observations = with_clock(observations, steps) if self.codec.horizon else observations
        stages = steps * bool(self._steps_solved)
        for stage in np.unique(stages[stages < len(qs)]):
            rows = stages == stage
            values[rows] = self.basis.values(self.basis.filled_critic(qs[stage]), observations[rows], actions[rows])
        return values

    # The rest.

    def build(self) -> None:
        states = self.codec.every_state() if self.tabular else self.packed.layout.states()
        self.pi = TargetPolicy(self.policy, states, self.codec, self.device)
        self.register_buffer("asked", self._some_answers())
        self.finished = False
        self._final: FittedCritic | None = None
        self.per_step = occupancy_scale(self.data, self.settings.gamma, self.horizon)
        if not self.exact:
            self._sources = self.build_networks()

    def solve(self, batch: Batch) -> Metrics:
        return {}  # `product` holds the closed form

    def after(self, done: int) -> None:
        self.finished = done == self.steps

    def restored(self, done: int) -> None:
        now = self._some_answers()  # not a digest, because another processor may round them differently
        if now.shape != self.asked.shape or (now - self.asked).abs().mean() > 1e-3:
            raise ValueError("cannot resume this run: it was started with another policy")
        self.finished = done == self.steps

    @torch.no_grad()
    def product(self) -> FittedCritic:
        """Also sets `basis` and `solutions`, one for each member of a mixture."""
        if self._final:
            return self._final
        with devices.own_randomness(self.device, self.settings.seed):
            self.basis = (self.shared_basis or self.make_basis(choosing=False)) if self.exact else self.last_layers()
            self.plans = self._plans()
            self.solutions = [self._solution(plan) for plan in self.plans]
            found, own = self.value(self.basis, self.solutions)
            if not self.exact and self.critic.net.shape.members == self.pi.members:
                own["network_value"] = self.network_value()
            value = float(np.clip(found, *self.range))
            facts = coverage.diagnostics(self.solutions, self.plans, self.per_step)
        facts |= own | ({} if self.tabular else {"out_of_range": found - value})
        facts |= {"self_graded": 1.0} if self.self_graded else {}
        facts |= {"trapped": self.trapped} if self.trapped else {}
        critic = self.critic_of(self.basis, self.solutions, value=value, diagnostics=facts)
        self._final = critic if self.finished else None
        return critic

    def curves(self, product: FittedCritic) -> dict[str, float]:
        facts = product.diagnostics
        return {"value/start": product.value} | {curve: facts[name] for name, curve in CURVES.items() if name in facts}

    def solution_with(self, plan: Plan, off_data: float) -> Solution:
        """The policy's value if every pair that the data lack is worth `off_data`."""
        return Solution(self.basis, plan, self._steps_solved, lambda left: off_data)

    # Parts for `build_networks` and `update`.

    def draw(self, rows: Tensor) -> Tensor:
        """The policy's actions. Networks only supply features, so the last member of a mixture stands for all."""
        return self.pi.draw(rows, -1)[0]

    def backups(self, critic: Critic, batch: Batch, actions: Tensor) -> Tensor:
        values = critic(batch.next_observations, actions).clamp(self.low, self.high)
        return td_target(batch.rewards, batch.discounts, values)

    def network_value(self) -> float:
        """J(π) by the trained critic itself."""
        starts = self.packed.start_rows
        if self.pi.limits is not None:
            starts = starts.repeat(-(-START_DRAWS // len(starts)))
        values = torch.cat([self.policy_values(self.critic, rows) for rows in starts.split(4096)], 1)
        return self.units.decode(float(values.mean()))

    def policy_values(self, critic: Critic, rows: Tensor) -> Tensor:
        """q(s, π), shape (M, B)."""
        return critic.each(self.packed.states(rows), self.pi.draw(rows)[-critic.net.shape.members :, None])[:, 0]

    @property
    def _steps_solved(self) -> int | None:
        """A network that sees the step makes the problem a stationary one."""
        return None if self.codec.horizon else self.horizon

    def last_layers(self) -> DenseBasis:
        logs, every = self.logs, 1 + len(self.data) // EARLY_ROWS
        if not self.finished and every > 1:
            logs = self.data.select(np.arange(0, self.data.num_episodes, every))
            logs = TimedDataset.of(logs, self.codec.horizon, EARLY_ROWS) if self.codec.horizon else logs
        return DenseBasis(logs, self.codec, self.settings.gamma, Features(self.codec, self.layers(logs)), False)

    def _plans(self) -> list[Plan]:
        basis, varies = self.basis, "horizon" in target_policy.own_settings(self.policy) and self._steps_solved

        @functools.lru_cache(2)
        def asked(step: int) -> TargetPolicy:
            known = step == 0 and basis.data is self.logs
            return self.pi if known else TargetPolicy(self.policy, basis.states, self.codec, steps=step)

        def plan(member: int) -> Plan:
            first = asked(0).table(member)
            if isinstance(basis, TabularBasis) and self.settings.gamma == 1 and not self.horizon:
                first, chance = basis.untrapped(first)
                self.trapped += chance / self.pi.members
            return lambda step: asked(step).table(member) if varies and step else first

        self.trapped = 0.0
        plans = [plan(member) for member in range(self.pi.members)]
        if self.trapped > 0.5:
            raise ValueError("in the logged transitions this policy never terminates: use a gamma below 1")
        return plans

    def _solution(self, plan: Plan) -> Solution:
        basis = self.basis
        return Solution(basis, lambda step: basis.filled(plan(step)), self._steps_solved, self.typical_value)

    def _some_answers(self) -> Tensor:
        return self.pi.answers[:, :: 1 + self.pi.answers.shape[1] // 4096].clone()


CURVES = {
    "bellman_error": "bellman/error",
    "weighted_error": "bellman/weighted_error",
    "action_distance": "policy/action_distance",
    "mean_weight": "weights/mean",
    "largest_weight": "weights/largest",
    "effective_share": "weights/effective_share",
    "lower": "value/lower",
}
