"""The logs as a linear function class sees them. Every closed form is written once against this interface.

Functions are coefficient vectors θ, with f(s, a) = φ(s, a)ᵀθ in the user's reward units. Means are over the n logged
transitions, Σ = E[φφᵀ], and γ includes the factor 1 − terminated. A policy is an array with a row for each of
`states`: probabilities of the K choices, or continuous actions.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from offrl_torch.data import Codec, Dataset, discounts
from offrl_torch.nets import FittedCritic, Policy

LEAK = 1e-12  # keeps the equations solvable when γ = 1 and a policy never terminates
Plan = Callable[[int], np.ndarray]  # the policy of each step


class Equations(Protocol):
    """One policy's projected Bellman equation θ = ρ + Mθ, where M = Σ⁻¹·E[φ(s, a)·γφ(s′, π)ᵀ]."""

    def q(self, rewards: np.ndarray) -> np.ndarray:
        """The solution θ for the rewards φᵀρ."""

    def occupancy(self, start: np.ndarray) -> np.ndarray:
        """x = start + Mᵀx: the features summed along the policy's discounted visits."""


class Basis:
    states: np.ndarray  # raw observations
    here: np.ndarray  # where each transition's observation is in `states`
    there: np.ndarray  # and its next observation
    count: int  # of states
    size: int  # d
    rank: int  # of Σ
    rows_at_once: int  # that `mean_of` and `average` hold
    unlogged: np.ndarray  # the coefficients of a function that is 1 on the discrete actions that the data lack
    tolerance = 1e-5  # at which iterations stop, relative to the values' scale
    most_rounds = 500  # of an optimiser that passes over the transitions

    def __init__(self, data: Dataset, codec: Codec, gamma: float) -> None:
        self.data, self.codec, self.gamma = data, codec, gamma
        self.discounts = discounts(data, min(gamma, 1 - LEAK))
        self.rows_at_once = len(data)

    # What a class of features provides.

    def logged(self, theta: np.ndarray) -> np.ndarray:
        """f(s, a) of each transition. θ may have columns."""
        raise NotImplementedError

    def table(self, theta: np.ndarray) -> np.ndarray:
        """f of each state and choice."""
        raise NotImplementedError

    def at(self, theta: np.ndarray, policy: np.ndarray) -> np.ndarray:
        """f(s, π) of each state."""
        return (self.table(theta) * policy).sum(1)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """E[φ(s, a)·value]. The values may have columns."""
        raise NotImplementedError

    def total(self, masses: np.ndarray, policy: np.ndarray) -> np.ndarray:
        """Σ mass(s)·φ(s, π) over the states."""
        raise NotImplementedError

    def coloured(self, white: np.ndarray) -> np.ndarray:
        """R·white, where Σ⁻¹ = R·Rᵀ: a function whose root mean square in the logs is |white|."""
        raise NotImplementedError

    def whitened(self, means: np.ndarray) -> np.ndarray:
        """Rᵀ·means."""
        raise NotImplementedError

    def equations(self, policy: np.ndarray) -> Equations:
        raise NotImplementedError

    @cached_property
    def leverages(self) -> np.ndarray:
        """Each transition's share in the regression's fit at its own pair: 1/n(s, a) for a table."""
        raise NotImplementedError

    def values(self, theta: np.ndarray, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """f at any pairs, with actions as `Codec.action_vectors` gives them."""
        raise NotImplementedError

    def bonuses(self, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """sqrt(φᵀ(n·Σ + I)⁻¹φ) at the given pairs: the survey's Eq 47, without its β."""
        raise NotImplementedError

    def penalties(self, beta: float, floor: float) -> np.ndarray | float:
        """For each state and choice, β times its bonus; off the data, what brings a value of 0 down to `floor`."""
        raise NotImplementedError

    def off_data(self) -> np.ndarray:
        """From 0 to 1 for each state and choice: how much of it lies where nothing was logged."""
        raise NotImplementedError

    def clone(self, weights: np.ndarray) -> np.ndarray:
        """The logits of greatest weighted likelihood for the logged actions."""
        raise NotImplementedError

    def filled(self, policy: np.ndarray) -> np.ndarray:
        """The policy that stands in for this one where the data lack its actions."""
        return policy

    def filled_critic(self, theta: np.ndarray) -> np.ndarray:
        """The critic of a `filled` policy, with a value for the actions that the data lack."""
        return theta

    def policy(self, thetas: np.ndarray, beta: float = 0.0, floor: float = 0.0, **facts: Any) -> Policy:
        """The Policy whose members are the given functions, less `penalties`."""
        raise NotImplementedError

    def softmax_policy(self, thetas: np.ndarray, **facts: Any) -> Policy:
        """The same, with the functions as its logits even where nothing was logged."""
        return self.policy(thetas, **facts)

    def as_table(self) -> Any:
        raise NotImplementedError

    def critic(self, thetas: np.ndarray, **facts: Any) -> FittedCritic:
        raise NotImplementedError

    # What follows from that.

    def transitions(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.here, self.there, self.discounts

    def next_visits(self, visits: np.ndarray, policy: np.ndarray) -> np.ndarray:
        """Mᵀ·visits: the features one discounted step on."""
        return self.onward(self.logged(self.riesz(visits)), policy)

    def mean_of(self, values: Callable[[slice], np.ndarray]) -> np.ndarray:
        """`mean`, of values that are made for `rows_at_once` transitions at a time, in order."""
        return self.mean(values(slice(None)))

    def average(self, function: Callable[[np.ndarray], np.ndarray], theta: np.ndarray) -> np.ndarray:
        """E[function(f(s, a))], for each column of θ."""
        return np.asarray(function(self.logged(theta)).mean(0))

    def riesz(self, means: np.ndarray) -> np.ndarray:
        """Σ⁻¹·means: the function f with E[φ·f] = means."""
        return self.coloured(self.whitened(means))

    def regress(self, targets: np.ndarray) -> np.ndarray:
        """Least squares."""
        return self.riesz(self.mean(targets))

    @cached_property
    def rewards(self) -> np.ndarray:
        return self.regress(self.data.rewards)

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each episode's first observation is in `states`."""
        return self.here[self.data.start_rows]

    def backup(self, values: np.ndarray) -> np.ndarray:
        """The regression of r + γ·v(s′), for a value of each state."""
        _, there, discounts = self.transitions()
        return self.rewards + self.regress(discounts * values[there])

    def start(self, policy: np.ndarray) -> np.ndarray:
        """E_d0[φ(s, π)]."""
        return self.total(self._start_masses, policy)

    def onward(self, weights: np.ndarray, policy: np.ndarray) -> np.ndarray:
        """E[w·γφ(s′, π)], for a weight of each transition."""
        _, there, discounts = self.transitions()
        return self.total(self._masses(there, discounts * weights / len(weights)), policy)

    def occupied(self, weights: np.ndarray, policy: np.ndarray) -> np.ndarray:
        """E[w·φ(s, π)]."""
        return self.total(self._masses(self.transitions()[0], weights / len(weights)), policy)

    def advantage(self, policy: np.ndarray) -> np.ndarray:
        """E[φ(s, π) − φ(s, a)]."""
        return self.total(self.logged_masses, policy) - self.constant

    @cached_property
    def constant(self) -> np.ndarray:
        """E[φ]."""
        return self.mean(np.ones(len(self.data)))

    def curves(self, theta: np.ndarray, policy: np.ndarray) -> dict[str, float]:
        values, logged = self.at(theta, policy), self.logged(theta)
        errors = self.data.rewards + self.discounts * values[self.there] - logged
        return ({"policy/action_distance": self.action_distance(policy)} if self.codec.discrete else {}) | {
            "value/start": float(values[self.starts].mean()),
            "value/logged": float(logged.mean()),
            "bellman/error": float(np.sqrt(np.mean(errors**2))),
        }

    def action_distance(self, policy: np.ndarray) -> float:
        rows, codec = slice(None, None, 1 + len(self.data) // 4096), self.codec
        ours, logged = policy[self.here[rows]], codec.action_vectors(self.data.actions[rows])
        if codec.discrete:
            return float(np.mean((ours - logged) ** 2) * codec.action_size / 2)
        return float(np.mean((codec.encode_actions(ours) - codec.encode_actions(logged)) ** 2))

    def greedy(self, table: np.ndarray) -> np.ndarray:
        return (table.argmax(1)[:, None] == np.arange(table.shape[1])).astype(float)

    @cached_property
    def logged_masses(self) -> np.ndarray:
        return np.bincount(self.here, minlength=self.count) / len(self.here)

    @cached_property
    def _start_masses(self) -> np.ndarray:
        return np.bincount(self.starts, minlength=self.count) / len(self.starts)

    def _masses(self, places: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        return np.bincount(places, amounts, self.count)
