"""Families of datasets and target policies whose true value is known, exactly or from many rollouts.

A family has three targets: near the logging policy, far from it, and outside the logs. Dataset sizes alternate.
"""

import functools
import subprocess
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

import offrl_torch as offrl
from offrl_torch.data.episodes import Behaviour
from offrl_torch.envs import LinearQuadratic, TabularMDP, controllers, gridworld, random_mdp

CACHE = Path(__file__).parent / "results"
DISTANCES = ("near", "far", "outside")
Target = Callable[[np.ndarray], np.ndarray]


class Family(NamedTuple):
    gamma: float
    sizes: tuple[int, ...]  # episodes
    log: Callable[[int, int, str], offrl.Dataset]  # of a size, a seed and a distance
    targets: dict[str, Target]
    value: Callable[[Target], float]
    blend: Callable[[float], Target]  # policies from poor, at 0, to good, at 1


def tabular(mdp: TabularMDP, gamma: float, sizes: tuple[int, ...], limit: int, behaviour: np.ndarray) -> Family:
    """The logs of `outside` lack the far target's favourite action in every other state."""
    states, best = np.arange(len(behaviour)), mdp.optimal_policy(gamma)
    partial = behaviour * (1 - best * (states % 2 == 0)[:, None]) + 1e-12 * (1 - best)
    partial /= partial.sum(1, keepdims=True)

    def blend(share: float) -> Target:
        return lambda observations: ((1 - share) * behaviour + share * best)[observations]

    def log(size: int, seed: int, distance: str) -> offrl.Dataset:
        return offrl.Dataset.from_arrays(**mdp.log(partial if distance == "outside" else behaviour, size, limit, seed))

    targets = {"near": blend(0.2), "far": blend(0.9), "outside": blend(0.9)}
    return Family(gamma, sizes, log, targets, lambda target: mdp.value(target(states), gamma), blend)


def icu_sepsis() -> tuple[TabularMDP, np.ndarray]:
    """The MDP of Choudhary, Gupta and Thomas (2024), estimated from MIMIC-III, and its clinicians' policy."""
    if not list(CACHE.glob("icu_sepsis*.whl")):
        command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "-d", CACHE, "icu-sepsis==2.0.1"]
        subprocess.run(command, check=True)
    with zipfile.ZipFile(next(CACHE.glob("icu_sepsis*.whl"))) as wheel:
        arrays = dict(np.load(wheel.open("icu_sepsis/envs/assets/dynamics.npz")))
    terminal, clinicians = np.arange(716) >= 713, arrays["expert_policy"]
    clinicians[terminal] = 1 / 25
    return TabularMDP(arrays["tx_mat"], arrays["r_mat"], terminal, arrays["d_0"]), clinicians


def linear_quadratic() -> Family:
    task, gamma, logged = LinearQuadratic(), 0.95, np.array([[-0.05, -0.1]])

    def blend(share: float) -> Target:
        return lambda observations: observations @ (logged + share * np.array([[-0.45, -0.8]])).T

    def log(size: int, seed: int, distance: str) -> offrl.Dataset:
        return offrl.Dataset.from_arrays(**task.log(logged, 0.03 if distance == "outside" else 0.8, size, 50, seed))

    targets = {"near": blend(0.2), "far": blend(1), "outside": blend(1)}
    return Family(gamma, (100, 400), log, targets, lambda target: task.value(target(np.eye(2)).T, gamma), blend)


def simulated(
    env_id: str, gamma: float, sizes: tuple[int, ...], logger: Target, noise: float, blend: Callable[[float], Target]
) -> Family:
    """The logs of `outside` have almost no noise. The truth is from 1,000 rollouts without the usual time limit."""

    def log(size: int, seed: int, distance: str) -> offrl.Dataset:
        behaviour = Behaviour.of(env := gym.make(env_id), logger, noise * (0.02 if distance == "outside" else 1))
        played = [behaviour.play(10_000 * (seed + 1) + episode) for episode in range(size)]
        parts: dict[str, Any] = {
            name: [getattr(each, name) for each in played]
            for name in ("actions", "rewards", "terminations", "truncations")
        }
        parts["observations"] = [each.observations[:-1] for each in played]
        parts["next_observations"] = [each.observations[1:] for each in played]
        parts["propensities"] = [next(iter(each.infos.values()))[1:] for each in played]
        return offrl.Dataset.from_arrays(
            **{name: np.concatenate(part) for name, part in parts.items()}, action_space=env.action_space
        )

    def value(target: Target) -> float:
        steps, count, rng = int(6 / (1 - gamma)), 1000, np.random.default_rng(0)
        envs = gym.make_vec(env_id, count // 10, max_episode_steps=steps + 1)
        total = 0.0
        for batch in range(10):
            observations, weights = envs.reset(seed=batch * count)[0], np.ones(envs.num_envs)
            for _ in range(steps):
                actions = target(observations)
                if isinstance(envs.single_action_space, gym.spaces.Discrete):
                    actions = (rng.random((len(actions), 1)) > actions.cumsum(1)[:, :-1]).sum(1)
                observations, rewards, ended, _, _ = envs.step(actions)
                total, weights = total + weights @ rewards, weights * gamma * ~ended
                if not weights.any():
                    break
        return total / count

    return Family(gamma, sizes, log, {"near": blend(0.6), "far": blend(1), "outside": blend(1)}, value, blend)


def each(controller: controllers.Controller) -> Target:
    return lambda observations: np.stack([controller(row) for row in observations])


def cartpole() -> Family:
    """Leaning runs the cart off the soft_update. The targets lean less, and are less noisy."""

    def blend(share: float) -> Target:
        rule, noise = each(controllers.cartpole(0, 0.06 - 0.03 * share)), 0.9 - 0.6 * share
        return lambda observations: noise / 2 + (1 - noise) * rule(observations)

    return simulated("CartPole-v1", 0.99, (150, 400), each(controllers.cartpole(0, 0.06)), 0.7, blend)


def pendulum() -> Family:
    def blend(share: float) -> Target:
        return each(controllers.pendulum(0.2 + 0.9 * share))

    return simulated("Pendulum-v1", 0.98, (50, 120), each(controllers.pendulum(0.6)), 0.4, blend)


def hopper(dataset: str) -> Family:
    """The logger is a clone of the given dataset. The near target is that clone, and the far one pushes less hard."""
    if not (path := CACHE / "hopper-clone.safetensors").exists():
        offrl.BC(offrl.load_dataset(dataset), hidden=(64, 64)).fit(5000).save(path)
    clone = offrl.load_policy(path)

    def blend(share: float) -> Target:
        return lambda observations: clone.act(observations) * min(1.0, 1.45 - 0.75 * share)

    return simulated("Hopper-v5", 0.99, (40, 100), clone.act, 0.3, blend)


@functools.cache
def family(name: str, hopper_id: str = "") -> Family:
    if name == "random":
        mdp = random_mdp(20, 4, seed=1)
        return tabular(mdp, 0.95, (100, 1000), 30, np.full((20, 4), 0.25))
    if name == "gridworld":
        return tabular(gridworld(), 0.95, (200, 2000), 100, 0.15 + 0.4 * gridworld(slip=0).optimal_policy(0.95))
    if name == "sepsis":
        mdp, clinicians = icu_sepsis()
        return tabular(mdp, 1.0, (2000, 10_000), 1000, clinicians)
    return {"lq": linear_quadratic, "cartpole": cartpole, "pendulum": pendulum, "hopper": lambda: hopper(hopper_id)}[
        name
    ]()
