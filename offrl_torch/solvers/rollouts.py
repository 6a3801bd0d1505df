"""Pessimistic policy evaluation by rollouts in the models that fit the logs.

A step's backup is the model's, less what a worse model that also fits could take from it. The costs of that are in
units of one step's share of the values' spread, so they follow the rewards' scale and the horizon.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from offrl_torch.data import Batch
from offrl_torch.engine import Metrics
from offrl_torch.engine.devices import own_randomness
from offrl_torch.function_classes import Networks
from offrl_torch.objectives.bellman import generalised_advantages, regression_loss, td_target
from offrl_torch.policies.rollout_mirror import MINIBATCHES, ROLLOUT, RolloutActor, Samples
from offrl_torch.solvers.episodes import ModelEpisodes, floor_value
from offrl_torch.solvers.iterates import Iterates
from offrl_torch.solvers.models import COMPILE_FROM, SAMPLE, Transition
from offrl_torch.solvers.penalties import DEEPEST, LOST, Penalty, at_pairs, known

# For each unit of β:
PENALTY_COST = 0.025  # of the method's own penalty, at its largest multiplier
GAP_COST = 0.5  # of a cell of depth
DIVERGENCE_COST = 0.00075  # of a nat of divergence from the clone
DISTRUST_COST = 0.05  # and more, in standard deviations of the advantages, for each unit of distrust
REWARD_COST = 0.05  # in standard deviations of the members' rewards
ADDED_ENDS = 0.001  # the probability of an end that the worst model adds to an average step
END_FACTOR = 0.5  # and how many times the predicted probability it may add to one step

LEAST_MULTIPLIER, MULTIPLIER_RATE = 0.01, 0.1
COMMON_ENDS = 0.002  # a rate of ends that shows the models how a behaviour fails
LARGE_MISFIT = 0.05  # at which the distrust is 1
LIFETIME = 150  # the mean length of a rollout that nothing stops
FROM_STARTS = 0.3  # the share of rollouts that begin where episodes did
CRITIC_TRACE, ACTOR_TRACE = 0.98, 0.95
OUTPUT_SCALE = 0.15  # of the critic's network, in spreads


class RolloutCritic:
    """A state-value network, fitted to λ-returns. Values are in units of `Units.scale`, and an end is worth 0."""

    def __init__(self, networks: Networks, policy: RolloutActor, penalty: Penalty) -> None:
        self.run, self.problem, self.settings, self.policy = networks.run, networks.problem, networks.settings, policy
        packed, keep, count = networks.packed, self.run.keep, self.settings.batch_size
        self.penalty, self.models = penalty, penalty.build(networks, policy)
        self.net = networks.network("critic", 1, zero=True, layer_norm=True)
        updates = MINIBATCHES * policy.count
        self.optimiser = networks.adam("optimiser", self.net, lr=self.settings.lr, decay_steps=updates, beta2=0.99)
        policy.evaluation, policy.more_curves, policy.fit_models = self, self._curves, self._fit_models
        self.run.result, self.run.compile_from = policy, COMPILE_FROM

        self.floor, self.logged_value = floor_value(self.problem), self.problem.units.centre / self.problem.units.scale
        self.iterates = Iterates(policy, self.net, ModelEpisodes(self.models, penalty.beta))
        policy.choose_iterate = self.iterates.choose
        data = self.problem.data
        self.last_reward = (
            float(data.rewards[data.terminations].mean()) / self.problem.units.scale
            if data.terminations.any()
            else math.inf
        )
        self.logged_spread = max(self.logged_value - self.floor, 1.0)
        starts, others = round(FROM_STARTS * len(packed.rows)), torch.cat([packed.rows, policy.behaviour.rows])
        repeats = torch.arange(starts + 1, device=others.device) % len(packed.start_rows)
        self.restarts = torch.cat([packed.start_rows[repeats], packed.spread(others, len(packed.rows) - starts).rows])

        def kept(name: str, *shape: int, value: float = 0.0) -> Tensor:
            return keep(name, torch.full(shape, value, device=others.device))

        self.states = keep("rollout_states", packed.sample(count, self.restarts).observations.clone())
        self.widths = [self.states.shape[1], *[policy.actor.action_size] * (4 - self.problem.discrete)]
        self.steps, self.outcomes = (
            kept("rollout_steps", ROLLOUT, count, sum(self.widths)),
            kept("rollout_outcomes", ROLLOUT, count, 5),
        )
        self.targets = kept("rollout_targets", ROLLOUT, count, 3)
        self.cursor = keep("rollout_cursor", torch.zeros(1, dtype=torch.long, device=others.device))
        self.distrust = 0.0  # until the models are fitted
        self.multiplier = kept("multiplier", value=1.0)
        self.typical = kept("typical_value", value=self.logged_value)
        self.end_rate = kept("end_rate", value=float(self.problem.data.terminations.mean()))

    def fit(self) -> RolloutCritic:
        run, end = self.run, self.run.done + ROLLOUT
        run.update(self.roll_out, ROLLOUT, total=ROLLOUT * self.policy.count)
        if not run.replaying and run.done == end:
            self._summarise()
        return self

    def values(self, observations: Tensor) -> Tensor:
        return self.logged_value + OUTPUT_SCALE * self.logged_spread * self.net(observations)[0, :, 0]

    @torch.no_grad()
    def roll_out(self, batch: Batch) -> Metrics:
        """One step of every rollout. One that stops begins again at a logged state."""
        states, pi = self.states.clone(), self.policy.at(self.states)
        step = self.models.step(states, taken := (actions := pi.sample()).clamp(-1, 1))
        values, backups, continuing = self._backups(states, taken, step)
        self.penalty.observe(step)
        goes_on = torch.rand_like(values) < continuing * step.in_horizon * (1 - 1 / LIFETIME)
        outcomes = values, backups - values, goes_on.float(), 1 - continuing, step.disagreement.clamp(max=LOST)
        row = self.cursor % ROLLOUT
        self.steps.index_copy_(0, row, torch.cat([states, actions, pi[0], *self.policy.clone_at(states)], 1)[None])
        self.outcomes.index_copy_(0, row, torch.stack(outcomes, 1)[None])
        restarts = self.problem.packed.sample(len(states), self.restarts).observations
        self.states.copy_(torch.where(goes_on[:, None], step.next_observations, restarts))
        self.cursor += 1
        return {}

    def fit_minibatch(self) -> tuple[Samples, Metrics]:
        """A gradient step of the critic, on every MINIBATCHES-th step of the rollouts."""
        rows = self.cursor % MINIBATCHES + torch.arange(0, ROLLOUT, MINIBATCHES, device=self.cursor.device)
        states, actions, acted, *clone = self.steps[rows].flatten(0, 1).split(self.widths, 1)
        returns, advantages, pulls = self.targets[rows].flatten(0, 1).unbind(1)
        loss = regression_loss(self.values(states), returns) / (OUTPUT_SCALE * self.logged_spread) ** 2
        self.cursor += 1
        samples = Samples(states, actions, acted, clone, advantages, pulls)
        return samples, {"loss/critic": self.optimiser.minimise(loss)}

    def q(self, observations: Any, actions: ArrayLike) -> np.ndarray:
        """The mean of the members' pessimistic backups."""
        repeats = 4 * self.models.members

        def mean_backups(states: Tensor, taken: Tensor) -> Tensor:
            states, taken = (part.repeat_interleave(repeats, 0) for part in (states, taken))
            return self._backups(states, taken, self.models.step(states, taken))[1].view(-1, repeats).mean(1)

        with own_randomness(self.problem.device, self.settings.seed):
            return self.problem.units.scale * at_pairs(self.problem, mean_backups, observations, actions)

    def _fit_models(self) -> None:
        behaviour = self.problem.packed.spread(self.policy.behaviour.rows, SAMPLE)
        if self.models.fit(behaviour):
            with torch.no_grad():
                self.penalty.calibrate(behaviour)
        self.distrust = self._distrust()

    def _distrust(self) -> float:
        """A weight on the divergence from the clone. It is about 0 unless the models predict held-out steps badly.

        Their errors count for more beside a behaviour that seldom failed: they cannot have learned its margins.
        """
        weights = self.policy.behaviour.each
        ends = self.problem.timed.terminations[weights > weights.max() / 2]
        ends_lose = self.logged_value > self.last_reward  # not `_end_loss`, which has moved on in a resumed run
        rarity = max(COMMON_ENDS * len(ends) / (ends.sum() + 1), 1) if ends_lose else 1
        return min(rarity * self.models.misfit() / LARGE_MISFIT, 4) ** 3

    def _backups(self, states: Tensor, actions: Tensor, step: Transition) -> tuple[Tensor, Tensor, Tensor]:
        """f(s), the pessimistic backup, and the probability that the rollout has neither ended nor left the model."""
        beta, gamma = self.penalty.beta, self.problem.gamma * step.in_horizon
        values, following = self.values(torch.cat([states, step.next_observations])).chunk(2)
        inside = known(step)
        backups, continuing = td_target(step.rewards, gamma * step.continuing, following), step.continuing * inside
        if not beta:
            return values, backups, continuing
        unit = beta * self._rate() * self._at_stake(values)
        own = self.penalty.charge(states, actions, step, PENALTY_COST * unit, self.values)
        lost = values.clamp(self.floor - self.logged_spread, self.floor)  # or leaving would escape the other charges
        backups = torch.where(inside, backups - beta * REWARD_COST * step.reward_std, lost)
        backups = backups - self.multiplier * own - GAP_COST * unit * step.gap_depth.clamp(max=DEEPEST)
        if self.models.dynamics.can_end:  # an end that loses value counts more, the rarer ends are
            factor = beta * (ADDED_ENDS / self.end_rate).clamp(max=END_FACTOR)
            loss = (self.typical - step.rewards * inside).clamp(min=0)
            backups = backups - factor * (1 - continuing) * step.in_horizon * loss
        return values, backups, continuing

    def _at_stake(self, values: Tensor) -> Tensor:
        """What the worst model could take from each state."""
        least = 0.01 * (self.typical - self.floor).clamp(min=self.logged_spread)
        return (values - self.floor).clamp(min=least.maximum(self._end_loss()))

    def _end_loss(self) -> Tensor:
        """What a typical end loses. It is 0 where episodes never end, or end at a goal."""
        return (self.typical - self.last_reward).clamp(min=0)

    def _rate(self) -> Tensor:
        """One over the rollouts' effective horizon."""
        return (1 - self.problem.gamma * (1 - self.end_rate)).clamp(min=1 / (self.problem.horizon or math.inf))

    @torch.no_grad()
    def _summarise(self) -> None:
        """The λ-returns and advantages of the finished rollouts, and a step of dual ascent on the budget."""
        values, errors, goes_on, ends, disagreement = self.outcomes.unbind(-1)
        traces = self.problem.gamma * goes_on[..., None] * values.new_tensor([CRITIC_TRACE, ACTOR_TRACE])
        shortfalls, advantages = generalised_advantages(errors[..., None], traces).unbind(-1)
        gap = advantages.std().clamp(min=1e-6)
        stakes = (self.multiplier * self._at_stake(values)).maximum(self._end_loss())  # no budget lowers an end's loss
        pulls = DIVERGENCE_COST * self._rate() * stakes / gap
        pulls = self.penalty.beta * (pulls + DISTRUST_COST * self.distrust)
        self.targets.copy_(torch.stack([values + shortfalls, (advantages - advantages.mean()) / gap, pulls], -1))
        self.typical.copy_(values.mean().clamp(min=self.logged_value))
        self.end_rate.lerp_(ends.mean(), 0.1)
        excess = self.penalty.over_budget(disagreement.mean()).clamp(-1, 1)
        if self.policy.round >= self.policy.warm_up:
            self.multiplier.mul_((MULTIPLIER_RATE * excess).exp()).clamp_(LEAST_MULTIPLIER, 1)
        self.iterates.offer(excess)

    @torch.no_grad()
    def _curves(self) -> dict[str, float]:
        packed, scale = self.problem.packed, self.problem.units.scale
        return {
            "value/start": scale * float(self.values(packed.spread(packed.start_rows).observations).mean()),
            "model/disagreement": float(self.outcomes[..., -1].mean()),
            "model/multiplier": float(self.multiplier),
            "model/distrust": self.distrust,
            "model/end_rate": float(self.end_rate),
        } | self.penalty.curves()
