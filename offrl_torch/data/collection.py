"""Logging datasets into Minari's local store."""

from collections.abc import Sequence

import numpy as np

from offrl_torch.data import columns, minari_io
from offrl_torch.data.dataset import Dataset
from offrl_torch.data.episodes import Agent, Behaviour, Env, as_env
from offrl_torch.data.external import External


def collect(
    env: Env | str,
    policy: Agent | External | None = None,
    *,
    dataset_id: str,
    steps: int = 100_000,
    noise: float = 0.1,
    seed: int = 0,
) -> Dataset:
    """Logs whole episodes, at least `steps` steps in all, with propensities. No policy means uniform actions."""
    if minari_io.local_folder(dataset_id).exists():
        raise ValueError(f"the dataset {dataset_id} already exists, and is never overwritten: choose another id")
    if not steps >= 1 or not seed >= 0:
        raise ValueError(f"steps must be at least 1 and seed at least 0, not {steps} and {seed}")
    description = "Uniform actions" if policy is None else f"A policy with noise {noise}"
    log(dataset_id, [(Behaviour.of(as_env(env), policy, noise), steps)], seed, description)
    return minari_io.read(minari_io.local_folder(dataset_id), dataset_id)


def log(dataset_id: str, shifts: Sequence[tuple[Behaviour, int]], seed: int, description: str) -> None:
    """Each behaviour, in turn, plays at least its number of steps."""
    env, rng, episodes = shifts[0][0].env, np.random.default_rng(seed), []
    columns.supported("the observation space", env.observation_space)
    for behaviour, steps in shifts:
        while steps > 0:
            episodes.append(behaviour.play(int(rng.integers(2**31))))
            steps -= len(episodes[-1].rewards)
    minari_io.write(dataset_id, episodes, env, env.spec, description=description)
