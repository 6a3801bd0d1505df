"""A finite horizon for closed forms: a basis with a copy of another for each step."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from offrl_torch.linear.basis import Basis, Equations
from offrl_torch.linear.tabular import TabularBasis
from offrl_torch.nets import FittedCritic, Policy


class TimedBasis(Basis):
    """As in a TimedDataset, every transition informs every step. Coefficients, states and transitions are in blocks,
    one for each step, and Σ is block diagonal."""

    def __init__(self, base: Basis, horizon: int) -> None:
        self.base, self.horizon, self.data, self.codec, self.gamma = base, horizon, base.data, base.codec, base.gamma
        self.size, self.rank, self.most_rounds = horizon * base.size, base.rank, base.most_rounds
        self.count, self.unlogged = horizon * base.count, np.tile(base.unlogged, horizon)
        self.rewards, self.constant = np.tile(base.rewards, horizon), np.tile(base.constant, horizon) / horizon
        self.starts, self.logged_masses = base.starts, np.tile(base.logged_masses, horizon) / horizon

    def transitions(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        steps, count = np.arange(self.horizon)[:, None], self.base.count
        here, there = self.base.here + count * steps, self.base.there + count * ((steps + 1) % self.horizon)
        return here.ravel(), there.ravel(), (self.base.discounts * (steps + 1 < self.horizon)).ravel()

    def logged(self, theta: np.ndarray) -> np.ndarray:
        return self._blocks(self.base.logged, theta)

    def table(self, theta: np.ndarray) -> np.ndarray:
        return self._blocks(self.base.table, theta)

    def mean(self, values: np.ndarray) -> np.ndarray:
        return self._blocks(self.base.mean, values) / self.horizon

    def total(self, masses: np.ndarray, policy: np.ndarray) -> np.ndarray:
        return self._blocks(self.base.total, masses, policy)

    def coloured(self, white: np.ndarray) -> np.ndarray:
        return self._blocks(self.base.coloured, white) * self.horizon**0.5

    def whitened(self, means: np.ndarray) -> np.ndarray:
        return self._blocks(self.base.whitened, means) * self.horizon**0.5

    def equations(self, policy: np.ndarray) -> Equations:
        return TimedEquations(self.base, np.split(policy, self.horizon))

    def off_data(self) -> np.ndarray:
        return np.tile(self.base.off_data(), (self.horizon, 1))

    def clone(self, weights: np.ndarray) -> np.ndarray:
        """From weights for each step, or the same ones for all."""
        blocks = weights.reshape(-1, len(self.data))
        return np.resize([self.base.clone(block if block.any() else 1 + block) for block in blocks], self.size)

    def policy(self, thetas: np.ndarray, beta: float = 0.0, floor: float = 0.0, **facts: Any) -> Policy:
        return self.base.policy(thetas.reshape(self.horizon, -1), beta, floor, horizon=self.horizon, **facts)

    def softmax_policy(self, thetas: np.ndarray, **facts: Any) -> Policy:
        return self.base.softmax_policy(thetas.reshape(self.horizon, -1), horizon=self.horizon, **facts)

    def critic(self, thetas: np.ndarray, **facts: Any) -> FittedCritic:
        return self.base.critic(thetas[:, : self.base.size], **facts)

    def curves(self, theta: np.ndarray, policy: np.ndarray) -> dict[str, float]:
        return {"value/start": float(self.at(theta, policy)[self.starts].mean())}

    def as_table(self) -> TabularBasis:
        """With a state for each state and step."""
        (here, there, _), data = self.transitions(), self.data
        columns: Any = {
            name: np.resize(getattr(data, name), len(here)) for name in ("actions", "rewards", "terminations")
        }
        columns["terminations"][-len(data) :] = True
        codec = replace(self.codec, observation_space=Discrete(self.count), mean=np.zeros(1))
        table = TabularBasis(replace(data, observations=here, next_observations=there, **columns), codec, self.gamma)
        table.starts = self.starts
        return table

    def _blocks(self, function: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
        return np.concatenate(list(map(function, *(np.split(array, self.horizon) for array in arrays), strict=True)))


class TimedEquations:
    def __init__(self, base: Basis, policies: list[np.ndarray]) -> None:
        self.base, self.policies = base, policies

    def q(self, rewards: np.ndarray) -> np.ndarray:
        base, thetas = self.base, rewards.reshape(len(self.policies), -1).copy()
        for step in reversed(range(1, len(thetas))):
            thetas[step - 1] += base.backup(base.at(thetas[step], self.policies[step])) - base.rewards
        return thetas.ravel()

    def occupancy(self, start: np.ndarray) -> np.ndarray:
        visits = start.reshape(len(self.policies), -1).copy()
        for step in range(1, len(visits)):
            visits[step] += self.base.next_visits(visits[step - 1], self.policies[step])
        return visits.ravel()
