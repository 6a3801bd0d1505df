"""A policy in training, with the critic that it learns from: what every learner sets as its run's result."""

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from offrl_torch.engine import TrainingProblem
from offrl_torch.nets import Actor, Critic, FittedCritic, Output, Policy, action_distance
from offrl_torch.objectives.bellman import td_target

Draw = Callable[[Tensor, Tensor], Tensor]  # from the rows of logged states and their observations, to actions
WATCHED_ROWS = 256


class ActionValues(Protocol):
    def q(self, observations: Any, actions: ArrayLike) -> np.ndarray:
        """In reward units."""


class TrainedPolicy:
    def output(self) -> Policy:
        """The policy that is judged and deployed."""
        raise NotImplementedError

    def fitted_critic(self) -> ActionValues | None:
        return None

    def curves(self, output: Policy) -> dict[str, float]:
        return {}

    def logged_values(self) -> Tensor | None:
        return None


class NetworkPolicy(TrainedPolicy):
    """An actor's most likely action, or a discrete critic's best. With `output="last"` it samples."""

    def __init__(
        self,
        problem: TrainingProblem,
        actor: Actor | Critic,
        critic: Critic | None = None,
        output: Output = "greedy",
        seed: int = 0,
    ) -> None:
        self.problem, self.critic, self._output, self._seed = problem, critic, output, seed
        self.actor = Actor(actor.net, problem.discrete, problem.codec.action_size)
        self.more_curves: Callable[[], dict[str, float]] = dict

    def draw(self, rows: Tensor, observations: Tensor) -> Tensor:
        """The actions at which a critic gives q(s, π)."""
        pi = self.actor(observations)
        return pi.mode() if self._output == "greedy" else pi.draw()

    def output(self) -> Policy:
        return Policy(self.problem.codec, self.actor.net, self._output, self._seed, self.problem.horizon)

    def fitted_critic(self) -> ActionValues | None:
        if self.critic is None:
            return None
        units = self.problem.units
        return FittedCritic(self.problem.codec, self.critic.net, units.centre, units.scale, math.nan, {})

    def curves(self, output: Policy) -> dict[str, float]:
        return network_curves(self.problem, self.draw, self.critic) | self.more_curves()

    def logged_values(self) -> Tensor | None:
        return logged_values(self.problem, self.critic) if self.critic else None


class ClosedFormPolicy(TrainedPolicy):
    def __init__(self, policy: Policy, curves: dict[str, float] | None = None) -> None:
        self._policy, self._curves = policy, curves or {}

    def output(self) -> Policy:
        return self._policy

    def curves(self, output: Policy) -> dict[str, float]:
        return self._curves


def logged_values(problem: TrainingProblem, critic: Critic) -> Tensor:
    batch = problem.packed.spread(problem.packed.rows, WATCHED_ROWS)
    return critic(batch.observations, batch.actions)


@torch.no_grad()
def network_curves(problem: TrainingProblem, draw: Draw, critic: Critic | None) -> dict[str, float]:
    """The standard curves, on fixed rows."""
    packed, units = problem.packed, problem.units
    batch, starts = packed.spread(packed.rows), packed.spread(packed.start_rows)
    distance = float(action_distance(draw(batch.rows, batch.observations), batch.actions).mean())
    curves = {"policy/action_distance": distance / (2 if problem.discrete else problem.codec.action_size)}
    if critic is None:
        return curves

    def value(rows: Tensor, observations: Tensor) -> Tensor:
        actions = draw(rows, observations)
        return critic.each(observations, actions.view(-1, 1, *actions.shape[-2:]))[:, 0]

    logged = critic(batch.observations, batch.actions)
    errors = logged - td_target(batch.rewards, batch.discounts, value(batch.rows + 1, batch.next_observations))
    return curves | {
        "value/start": units.decode(float(value(starts.rows, starts.observations).mean())),
        "value/logged": units.decode(float(logged.mean())),
        "bellman/error": units.scale * float(errors.square().mean().sqrt()),
    }
