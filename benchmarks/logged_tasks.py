"""Tasks of the quality benchmark that are logged on first use: two with noisy dynamics, and two discrete ones."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control import PendulumEnv

from offrl_torch.data.builtin import Recipe, Shift
from offrl_torch.envs.controllers import Controller, pendulum


class GustyPendulum(PendulumEnv):
    """Gusts change the spin by up to a few times what the motor can in a step."""

    def step(self, action: np.ndarray) -> tuple[Any, ...]:
        self.state[1] += 0.25 * self.np_random.normal()
        return super().step(action)


class Cliff(gym.Env):
    """The observation is the distance from an edge, and the wind. Steps pay more near the edge, and a fall ends all.

    So the episodes that earn the most are those that kept too close, and were lucky.
    """

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (2,)), gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.distance, self.wind = self.np_random.uniform(0.5, 1.5), 0.0
        return np.float32([self.distance, self.wind]), {}

    def step(self, action: np.ndarray) -> tuple[Any, ...]:
        self.distance += 0.2 * float(action[0]) + self.wind + 0.1 * self.np_random.normal()
        self.wind = 0.8 * self.wind + 0.04 * self.np_random.normal()
        fell = self.distance < 0
        return np.float32([self.distance, self.wind]), 0.0 if fell else float(np.exp(-self.distance)), fell, False, {}


def keep_at(distance: float) -> Controller:
    return lambda observation: np.clip(2 * (distance - observation[:1]), -1, 1)


def push_along(column: int, sign: int) -> Controller:
    """Of three actions, pushes with the sign of one speed, which pumps energy."""
    return lambda observation: np.eye(3)[2 if sign * observation[column] > 0 else 0]


gym.register("benchmark/GustyPendulum-v0", f"{__name__}:GustyPendulum", max_episode_steps=200)
gym.register("benchmark/Cliff-v0", f"{__name__}:Cliff", max_episode_steps=200)
RECIPES = {
    "gusty-pendulum": Recipe(
        "benchmark/gusty-pendulum-v0",
        "benchmark/GustyPendulum-v0",
        [Shift(None, 0, 30_000), Shift(pendulum(0.6), 0.4, 50_000)],
    ),
    "cliff": Recipe(
        "benchmark/cliff-v0", "benchmark/Cliff-v0", [Shift(keep_at(0.4), 0.3, 50_000), Shift(keep_at(1.3), 0.3, 30_000)]
    ),
    "acrobot": Recipe(
        "benchmark/acrobot-v0", "Acrobot-v1", [Shift(None, 0, 20_000), Shift(push_along(5, 1), 0.6, 40_000)]
    ),
    "mountain-car": Recipe(
        "benchmark/mountain-car-v0", "MountainCar-v0", [Shift(None, 0, 10_000), Shift(push_along(1, 1), 0.3, 50_000)]
    ),
}
