"""A policy's returns in an environment."""

import math
from dataclasses import dataclass

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from offrl_torch.data.episodes import Behaviour, Env, as_env, flattened
from offrl_torch.data.schema import Schema
from offrl_torch.engine import Checked, open_policy
from offrl_torch.policies import Target


class RolloutSettings(Checked):
    episodes: PositiveInt
    seed: NonNegativeInt


@dataclass(frozen=True, eq=False)
class Rollouts:
    rewards: list[np.ndarray]  # of each episode

    def __repr__(self) -> str:
        return f"Rollouts(mean={self.mean:g}, standard_error={self.standard_error:g}, episodes={len(self.rewards)})"

    @property
    def returns(self) -> np.ndarray:
        """Undiscounted."""
        return self.discounted(1.0)

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def standard_error(self) -> float:
        return standard_error(self.returns)

    def discounted(self, gamma: float, horizon: int | None = None) -> np.ndarray:
        return np.array([rewards[:horizon] @ gamma ** np.arange(len(rewards))[:horizon] for rewards in self.rewards])


def rollout(policy: Target, env: Env | str, episodes: int = 20, seed: int = 0) -> Rollouts:
    """Plays episodes from the reset seeds `seed`, `seed` + 1 and so on. `env` may be a registered id."""
    settings = RolloutSettings.parse({"episodes": episodes, "seed": seed})
    env = as_env(env)
    schema = Schema.of_spaces(env.observation_space, env.action_space)
    behaviour = Behaviour.of(flattened(env), open_policy(policy), schema=schema)
    return Rollouts([behaviour.play(settings.seed + episode).rewards for episode in range(settings.episodes)])


def standard_error(samples: np.ndarray) -> float:
    """Of the mean. One sample gives NaN."""
    return float(samples.std(ddof=1) / math.sqrt(len(samples))) if len(samples) > 1 else math.nan
