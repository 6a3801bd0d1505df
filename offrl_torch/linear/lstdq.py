"""LSTDQ (survey, section 5.4), with its adjoint: the effective weights of section 6.1.

On one class of features, minimax BRM, MQL, MWL and the linear model all come to this. With one-hot features it is
certainty equivalence.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from offrl_torch.linear.basis import Basis, Plan


class Stage(NamedTuple):
    """At each logged transition, for one step of a horizon or for all steps of an unbounded one."""

    weights: np.ndarray  # the policy's discounted visits, over the pair's share of the logs
    errors: np.ndarray  # δ = r + γ·q(s′, π) − q(s, a)


class Solution:
    """Q^π and the occupancy of one policy. With a horizon there is one of each for every step."""

    def __init__(self, basis: Basis, plan: Plan, horizon: int | None, off_data: Callable[[float], float]) -> None:
        """`off_data` gives the value of an unlogged pair from the number of steps that are left."""
        self.basis, self.plan, self.horizon, self.off_data = basis, plan, horizon, off_data
        start = basis.start(plan(0))
        if horizon is None:
            self.equations = basis.equations(plan(0))
            self.qs = [self.equations.q(self.rewards(0))]
            self.occupancies = [self.equations.occupancy(start)]
            return
        self.qs, self.occupancies, values = [], [start], np.zeros(len(basis.states))
        for step in reversed(range(horizon)):
            self.qs.insert(0, basis.backup(values) + off_data(horizon - step) * basis.unlogged)
            values = basis.at(self.qs[0], plan(step))
        for step in range(1, horizon):
            self.occupancies.append(basis.next_visits(self.occupancies[-1], plan(step)))

    def rewards(self, step: int) -> np.ndarray:
        return self.basis.rewards + self.off_data((self.horizon or np.inf) - step) * self.basis.unlogged

    @cached_property
    def start_values(self) -> np.ndarray:
        """q(s0, π) of each episode."""
        return self.basis.at(self.qs[0], self.plan(0))[self.basis.starts]

    @property
    def value(self) -> float:
        """J_q(π) = E_d0[q(s, π)]."""
        return float(self.start_values.mean())

    @property
    def weighted_value(self) -> float:
        """J_w(π) = E_μ[w·r]/(1 − γ)."""
        return float(sum(visits @ self.rewards(step) for step, visits in enumerate(self.occupancies)))

    @property
    def weights(self) -> np.ndarray:
        """The coefficients of the effective weights Σ⁻¹·E_dπ[φ], over all steps and not yet times 1 − γ."""
        return self.basis.riesz(np.sum(self.occupancies, 0))

    def stages(self) -> Iterator[Stage]:
        basis = self.basis
        for step, (q, visits) in enumerate(zip(self.qs, self.occupancies, strict=True)):
            errors, following = basis.data.rewards - basis.logged(q), step + bool(self.horizon)
            if following < len(self.qs):
                errors += basis.discounts * basis.at(self.qs[following], self.plan(following))[basis.there]
            yield Stage(basis.logged(basis.riesz(visits)), errors)
