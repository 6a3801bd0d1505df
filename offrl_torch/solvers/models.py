"""The models that fit the logs: an ensemble to roll out, and measures of how far a step lies from what it knows."""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from offrl_torch.data import Batch
from offrl_torch.engine import Metrics
from offrl_torch.engine.devices import own_randomness
from offrl_torch.function_classes import Networks
from offrl_torch.nets import soft_update
from offrl_torch.nets.dynamics import next_clock
from offrl_torch.nets.ensembles import ResidualMLP, Shape
from offrl_torch.solvers.gaps import MOST_COLUMNS, Gaps
from offrl_torch.solvers.next_observations import CategoricalNext, GaussianNext

MEMBERS, LAYERS = 4, 4
LEARNING_RATE = 0.012  # at a width of 128
VALIDATE_EVERY, VALIDATIONS = 20, 20  # one transition in so many is held out; how often they are scored
FEWEST_GOING_ON = 0.05  # the share of steps that count as not terminal, or the usual disagreement could be 0
COMPILE_FROM = 3_000  # `Run.compile_from`, for a run that fits them
SAMPLE = 8192  # transitions behind a statistic


class Transition(NamedTuple):
    """Rewards are in units of `Units.scale`, and are not centred."""

    rewards: Tensor  # the members' mean
    reward_std: Tensor  # and their spread
    continuing: Tensor  # the probability that the episode does not end
    next_observations: Tensor
    in_horizon: Tensor | float  # 0 at a horizon's last step, and else 1
    disagreement: Tensor  # of the members on the next observation, over its mean in the logs
    gap_depth: Tensor  # of the next observation: 0 where the logs go
    alternatives: Tensor  # (E, B, O): each member's next observation, with the same noise
    last_layer: Tensor  # (E, B, W): each member's features


class Models:
    def __init__(self, networks: Networks, updates: int, members: int = MEMBERS, lr: float = LEARNING_RATE) -> None:
        self.run, self.problem, self.packed = networks.run, networks.problem, networks.problem.untimed
        self.batch_size, self.width = networks.settings.batch_size, max(networks.settings.hidden)
        self.updates, self.members, keep, rows = updates, members, self.run.keep, self.packed.rows

        def build(shape: Shape) -> ResidualMLP:
            return ResidualMLP(replace(shape, hidden=(self.width,) * LAYERS), networks.bf16).to(self.problem.device)

        held_out = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0)).to(rows.device)
        count = min(len(rows) // VALIDATE_EVERY, SAMPLE)
        self.rows, self.validation = rows[held_out[count:]], self.packed.batch(rows[held_out[: count or None]])
        self.going_on = self.packed.batch(self.validation.rows[self.validation.discounts > 0])
        self.dynamics, self.size = networks.dynamics(members, build), self.validation.observations.shape[1]
        self.best = networks.target("best_dynamics", self.dynamics.net)
        self.least_error = keep("least_model_error", torch.tensor(1e30, device=rows.device))
        self.usual = keep("logged_disagreement", torch.ones((), device=rows.device))
        # A largest reward that recurs is a bound. Without it, a policy would seek the fit's overshoot at a goal's edge.
        (least, most), rewards = self.dynamics.limits[:, 0], self.problem.data.rewards
        self.largest_reward = most if (rewards == rewards.max()).sum() > 1 else 2 * most - least
        self.next = (
            CategoricalNext(self.dynamics)
            if self.dynamics.states
            else GaussianNext(self.dynamics, self.run, self.packed.spread(rows, 8 * SAMPLE))
        )
        self.gaps: Gaps | None = None
        schedule = {"decay_steps": updates, "warm_up": 50, "beta2": 0.99}
        self.optimiser = networks.adam("model_optimiser", self.dynamics, lr=lr * min(128 / self.width, 1), **schedule)

    def fit(self, behaviour: Batch) -> bool:
        """Keeps the weights with the least held-out error. Disagreement is then measured against `behaviour`'s.

        Says whether this call finished the fit.
        """
        run, end = self.run, self.run.done + self.updates
        while run.done < min(end, run.steps):
            run.update(self.update, min(math.ceil(self.updates / VALIDATIONS), end - run.done), total=self.updates)
            if not run.replaying:
                self._validate()
                if end - run.done < 0.75 * self.updates:  # earlier, underfitting would pass for noise
                    self._calibrate(behaviour)
        if finished := not run.replaying and run.done == end:
            soft_update(self.dynamics.net, self.best, 1.0)
            self._calibrate(behaviour)
        if run.done == end and 1 < self.size <= MOST_COLUMNS:  # also on resuming: no checkpoint holds them
            self.gaps = self._find_gaps()
        return finished

    def update(self, batch: Batch) -> Metrics:
        return {"loss/model": self.optimiser.minimise(self.next.loss(self.packed.sample(self.batch_size, self.rows)))}

    def features(self, observations: Tensor, actions: Tensor) -> Tensor:
        return self.dynamics.features(observations[:, : self.size], actions[None])

    def step(self, observations: Tensor, actions: Tensor) -> Transition:
        """Row i follows member i modulo their number. Rewards and ends are the members' mean."""
        codec, (centre, spread), least = self.problem.codec, self.dynamics.moments, self.dynamics.limits[0]
        rewards, ends, outputs = self.dynamics.head(features := self.features(observations, actions))
        alternatives = self.next.sample(observations[:, : self.size], outputs)
        rows = torch.arange(len(actions), device=actions.device)
        continuing = (1 - self.dynamics.can_end * ends.sigmoid().mean(0)) * (self.dynamics.gamma > 0)
        in_horizon: Tensor | float = 1.0
        if codec.horizon:
            clock, over = next_clock(observations, codec)
            alternatives = torch.cat([alternatives, clock.expand(self.members, -1)[..., None]], -1)
            in_horizon = 1 - over.float()
        following = alternatives[rows % self.members, rows]
        depth = self.gaps.depth(following[:, : self.size]) if self.gaps else 0.0
        matters = continuing * in_horizon  # nothing follows an end, and the members were not taught what would
        return Transition(
            (centre[0] + spread[0] * rewards.mean(0)).clamp(least[0], self.largest_reward),
            spread[0] * disagreement(rewards[..., None]),
            continuing,
            following,
            in_horizon,
            matters * disagreement(self.next.means(outputs)) / self.usual,
            matters * depth,
            alternatives,
            features,
        )

    @torch.no_grad()
    def misfit(self) -> float:
        """The share of the held-out changes' variance that the members fail to predict, other than noise."""
        return self.next.misfit(self.going_on) if len(self.going_on.rows) else 0.0

    @torch.no_grad()
    def _find_gaps(self) -> Gaps:
        logs, sample = (self.packed.spread(self.packed.rows, count) for count in (8 * SAMPLE, 2 * SAMPLE))
        with own_randomness(self.problem.device, 0):
            outputs = self.dynamics.predict(sample.observations, sample.actions[None])[2]
            predicted = self.next.sample(sample.observations, outputs)[:, sample.discounts > 0]
        return Gaps(
            torch.cat([logs.observations, logs.next_observations[logs.discounts == 0]]), predicted.flatten(0, 1)
        )

    @torch.no_grad()
    def _validate(self) -> None:
        batch, ended = self.validation, self.validation.discounts == 0
        rewards, ends, outputs = self.dynamics.predict(batch.observations, batch.actions[None])
        errors = (rewards - self.dynamics.standardised(batch)[:, 0]).square() + functional.softplus(ends) - ended * ends
        errors = errors + ~ended * self.next.residuals(batch, outputs).square().sum(-1)  # nothing follows an end
        if errors.mean() < self.least_error:
            self.least_error.copy_(errors.mean())
            soft_update(self.best, self.dynamics.net, 1.0)

    @torch.no_grad()
    def _calibrate(self, behaviour: Batch) -> None:
        outputs = self.dynamics.head(self.features(behaviour.observations, behaviour.actions))[2]
        spreads = disagreement(self.next.means(outputs))
        self.usual.copy_((spreads * (behaviour.discounts > 0)).mean().maximum(FEWEST_GOING_ON * spreads.mean()) + 1e-9)
        if len(self.going_on.rows):
            self.next.calibrate(self.going_on)


def disagreement(predictions: Tensor) -> Tensor:
    """The members' standard deviation, from (E, B, columns), as its root mean square over the columns."""
    return ((predictions - predictions.mean(0)).square().mean((0, 2)) + 1e-12).sqrt()
