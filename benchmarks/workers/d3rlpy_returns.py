"""Trains one d3rlpy learner with its published settings, and prints its mean return as JSON.

Runs in d3rlpy's own environment: d3rlpy_returns.py ALGO ARRAYS.npz ENV_ID STEPS SEED EPISODES
"""

import json
import sys

import d3rlpy
import gymnasium as gym
import numpy as np
from d3rlpy.preprocessing import ReturnBasedRewardScaler, StandardObservationScaler


def main(name: str, path: str, env_id: str, steps: int, seed: int, episodes: int) -> None:
    arrays = np.load(path)
    data = d3rlpy.dataset.MDPDataset(
        arrays["observations"],
        arrays["actions"],
        arrays["rewards"],
        terminals=arrays["terminations"],
        timeouts=arrays["truncations"] & ~arrays["terminations"],
    )
    if len(data.episodes) != (arrays["terminations"] | arrays["truncations"]).sum():
        raise RuntimeError("d3rlpy split the arrays into other episodes than the dataset's")
    d3rlpy.seed(seed)
    if name == "td3bc":
        config = d3rlpy.algos.TD3PlusBCConfig(observation_scaler=StandardObservationScaler())
    else:
        config = d3rlpy.algos.IQLConfig(
            observation_scaler=StandardObservationScaler(),
            reward_scaler=ReturnBasedRewardScaler(multiplier=1000.0),
            actor_optim_factory=d3rlpy.optimizers.AdamFactory(
                lr_scheduler_factory=d3rlpy.optimizers.CosineAnnealingLRFactory(T_max=steps)
            ),
        )
    algo = config.create()
    silent = d3rlpy.logging.NoopAdapterFactory()
    algo.fit(data, n_steps=steps, n_steps_per_epoch=steps, logger_adapter=silent, show_progress=False)

    env, returns = gym.make(env_id), []
    for episode in range(episodes):
        observation, total, over = env.reset(seed=episode)[0], 0.0, False
        while not over:
            action = algo.predict(observation[None].astype(np.float32))[0]
            observation, reward, terminated, truncated, _ = env.step(action)
            total, over = total + reward, terminated or truncated
        returns.append(total)
    print(json.dumps({"return": float(np.mean(returns))}))


if __name__ == "__main__":
    main(*sys.argv[1:4], *map(int, sys.argv[4:]))
