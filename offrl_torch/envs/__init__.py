"""Small tasks with exact solutions, and the controllers that log the built-in datasets."""

import gymnasium as gym

from offrl_torch.envs.linear_quadratic import LinearQuadratic
from offrl_torch.envs.tabular import TabularEnv, TabularMDP, gridworld, lures, random_mdp

__all__ = ["LinearQuadratic", "TabularEnv", "TabularMDP", "gridworld", "lures", "random_mdp"]

gym.register("offrl/Gridworld-v0", "offrl_torch.envs.tabular:TabularEnv", max_episode_steps=100)
gym.register("offrl/LinearQuadratic-v0", "offrl_torch.envs.linear_quadratic:LinearQuadratic", max_episode_steps=50)
