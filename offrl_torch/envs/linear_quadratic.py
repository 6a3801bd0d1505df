"""A continuous task whose values are known in closed form."""

from typing import Any

import gymnasium as gym
import numpy as np
from scipy.linalg import solve_discrete_lyapunov

from offrl_torch.envs.tabular import COLUMNS


class LinearQuadratic(gym.Env[np.ndarray, np.ndarray]):
    """s′ = A·s + B·a + noise·ε and r = −|s|² − action_cost·|a|², from s ~ N(0, I). It never terminates.

    The closed forms are for the policy a = gain·s + std·ε, where `gain` has shape (1, 2).
    """

    A = np.array([[0.9, 0.2], [0.0, 0.9]])
    B = np.array([[0.0], [0.5]])
    noise = 0.2
    action_cost = 0.5

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
        self.action_space = gym.spaces.Box(-np.inf, np.inf, (1,))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self.np_random.normal(size=2)
        return self.state.astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward = -float(self.state @ self.state + self.action_cost * action @ action)
        self.state = self.A @ self.state + self.B @ action + self.noise * self.np_random.normal(size=2)
        return self.state.astype(np.float32), reward, False, False, {}

    def log(self, gain: np.ndarray, std: float, episodes: int, limit: int, seed: int = 0) -> dict[str, Any]:
        """The arguments of `Dataset.from_arrays`, for episodes of `limit` steps."""
        rng = np.random.default_rng(seed)
        states, steps = rng.normal(size=(episodes, 2)), []
        for step in range(limit):
            noise = rng.normal(size=(episodes, 1))
            actions, densities = (
                states @ gain.T + std * noise,
                np.exp(-(noise[:, 0] ** 2) / 2) / (std * np.sqrt(2 * np.pi)),
            )
            following = states @ self.A.T + actions @ self.B.T + self.noise * rng.normal(size=states.shape)
            rewards = -(states**2).sum(1) - self.action_cost * actions[:, 0] ** 2
            ends = np.zeros(episodes, bool), np.full(episodes, step == limit - 1)
            steps.append((states, actions, rewards, following, *ends, densities))
            states = following
        columns = (np.concatenate(np.stack(column, 1)) for column in zip(*steps, strict=True))
        return dict(zip(COLUMNS, columns, strict=True))

    def value(self, gain: np.ndarray, gamma: float, std: float = 0.0, starts: np.ndarray | None = None) -> float:
        """J(π), from the true start distribution or from the given (N, 2) states."""
        p, constant = self._cost_to_go(gain, gamma, std)
        moment = np.eye(2) if starts is None else starts.T @ starts / len(starts)
        return -float(np.trace(p @ moment) + constant)

    def q(
        self, states: np.ndarray, actions: np.ndarray, gain: np.ndarray, gamma: float, std: float = 0.0
    ) -> np.ndarray:
        """Q^π at (N, 2) states and (N, 1) actions."""
        p, constant = self._cost_to_go(gain, gamma, std)
        mean = states @ self.A.T + actions @ self.B.T
        future = (mean @ p * mean).sum(1) + self.noise**2 * np.trace(p) + constant
        return -((states**2).sum(1) + self.action_cost * (actions**2).sum(1) + gamma * future)

    def _cost_to_go(self, gain: np.ndarray, gamma: float, std: float) -> tuple[np.ndarray, float]:
        """P and c of V(s) = −sᵀPs − c."""
        loop = np.sqrt(gamma) * (self.A + self.B @ gain)
        if np.abs(np.linalg.eigvals(loop)).max() >= 1:
            raise ValueError("this gain makes the system unstable, so its value is not finite")
        p = solve_discrete_lyapunov(loop.T, np.eye(2) + self.action_cost * gain.T @ gain)
        disturbance = self.noise**2 * np.eye(2) + std**2 * self.B @ self.B.T
        return p, (self.action_cost * std**2 + gamma * np.trace(p @ disturbance)) / (1 - gamma)
