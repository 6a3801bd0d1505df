"""Playing episodes, and noisy behaviour whose propensities are known exactly."""

import itertools
import math
from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete
from minari.data_collector import EpisodeBuffer
from scipy.special import ndtr, ndtri

from offrl_torch.data import columns
from offrl_torch.data.codec import Codec
from offrl_torch.data.external import External, Spaces, ask
from offrl_torch.data.minari_episodes import PROPENSITY
from offrl_torch.data.schema import Schema
from offrl_torch.envs.controllers import Controller
from offrl_torch.envs.recipe import EnvRecipe

STEP_LIMIT = 10_000  # for environments that have no time limit of their own
Env = gym.Env[Any, Any]


@runtime_checkable
class Agent(Protocol):
    """What playing needs of a Policy."""

    codec: Codec

    def act(self, observations: Any) -> Any: ...
    def probs(self, observations: Any) -> np.ndarray: ...
    def reset(self, seed: int | None = None) -> None: ...


def as_env(env: Env | str) -> Env:
    if not isinstance(env, str | gym.Env):
        raise ValueError(f"env must be a Gymnasium environment or its id, not {type(env).__name__}")
    return EnvRecipe(env).make() if isinstance(env, str) else env


def flattened(env: Env) -> Env:
    """With nested observations and joint actions as a Dataset holds them."""
    schema = Schema.of_spaces(env.observation_space, env.action_space)
    if schema.fields:
        flat = Box(-np.inf, np.inf, (len(schema.names),))
        env = gym.wrappers.TransformObservation(env, lambda observation: schema.flatten(observation)[0][0], flat)
    if labels := schema.actions:
        env = gym.wrappers.TransformAction(env, lambda action: np.array(labels[action]), Discrete(len(labels)))
    return env


class Behaviour:
    """A controller with noise, in an environment.

    For discrete actions, `noise` is the probability of a uniform action. For a Box it is the standard deviation of a
    Gaussian, as a share of half the range (absolute where there are no bounds). The Gaussian is truncated to the
    bounds and not clipped, so that it has a density. Without a controller, actions are uniform.
    """

    def __init__(
        self, env: Env, controller: Controller | None, noise: float, reset: Callable[[int], None] | None = None
    ) -> None:
        self.env, self.controller, self.noise, self.reset = env, controller, noise, reset
        self.space = columns.supported("the action space", env.action_space)
        if not 0 <= noise <= (1 if isinstance(self.space, Discrete) else math.inf):
            raise ValueError(f"noise must be at least 0, and at most 1 for discrete actions, not {noise}")
        if controller is None and isinstance(self.space, Box) and not self.space.is_bounded():
            raise ValueError("uniform actions need an action space with bounds: give a policy")

    @classmethod
    def of(
        cls, env: Env, policy: Agent | External | None, noise: float = 0.0, schema: Schema | None = None
    ) -> Behaviour:
        """`schema` says how `env` was flattened."""
        if policy is None:
            return cls(env, None, noise)
        space = columns.supported("the action space", env.action_space)
        choices = int(space.n) if isinstance(space, Discrete) else 0
        if not isinstance(policy, Agent):
            spaces, clock = Spaces(space, getattr(space, "start", 0) + np.arange(choices), schema), [itertools.count()]

            def control(observation: np.ndarray) -> np.ndarray:
                answer = ask(policy, np.asarray(observation)[None], spaces, next(clock[0]))[0]
                return answer.clip(space.low, space.high) if isinstance(space, Box) else answer

            return cls(env, control, noise, lambda seed: clock.insert(0, itertools.count()))
        policy.codec.require_spaces(env.observation_space, space, "the environment")
        if isinstance(space, Box):
            return cls(
                env, lambda observation: policy.act(observation).clip(space.low, space.high), noise, policy.reset
            )
        places = policy.codec.labels - space.start
        return cls(
            env, lambda observation: np.bincount(places, policy.probs(observation), choices), noise, policy.reset
        )

    def play(self, seed: int) -> EpisodeBuffer:
        """One episode, which depends on nothing but `seed`."""
        rng = np.random.default_rng([seed, 1])  # a stream apart from the environment's
        if self.reset:
            self.reset(int(rng.integers(2**63)))
        limit = (self.env.spec and self.env.spec.max_episode_steps) or STEP_LIMIT
        observations, steps, over = [np.array(self.env.reset(seed=seed)[0])], list[tuple[Any, ...]](), False
        while not over:
            action, propensity = self._choose(observations[-1][()], rng)
            observation, reward, terminated, truncated, _ = self.env.step(action)
            truncated = truncated or len(steps) + 1 >= limit
            observations.append(np.array(observation))
            steps.append((action, float(reward), bool(terminated), bool(truncated), propensity))
            over = terminated or truncated
        actions, rewards, terminations, truncations, propensities = map(np.array, zip(*steps, strict=True))
        infos = {} if np.isnan(propensities).any() else {PROPENSITY: np.append(1.0, propensities)}
        return EpisodeBuffer(
            seed=seed,
            observations=np.array(observations),
            actions=actions,
            rewards=rewards,
            terminations=terminations,
            truncations=truncations,
            infos=infos,
        )

    def _choose(self, observation: np.ndarray, rng: np.random.Generator) -> tuple[Any, float]:
        """An action and its propensity, which is NaN for a continuous action without noise."""
        space = self.space
        if isinstance(space, Discrete):
            probs = np.full(space.n, 1 / space.n)
            if self.controller:
                probs = self.noise * probs + (1 - self.noise) * self.controller(observation)
            edges = probs.cumsum()
            index = int(edges.searchsorted(rng.random() * edges[-1], "right"))
            return int(space.start) + index, probs[index]
        width = space.high.astype(float) - space.low
        if self.controller is None:
            return rng.uniform(space.low, space.high).astype(space.dtype), float(1 / width.prod())
        centre = self.controller(observation)
        if not self.noise:
            return centre.astype(space.dtype), math.nan
        std = self.noise * np.where(np.isfinite(width), width / 2, 1)
        below, above = ndtr((space.low - centre) / std), ndtr((space.high - centre) / std)
        z = ndtri(below + (above - below) * rng.random(space.shape))
        density = np.exp(-(z**2) / 2) / (math.sqrt(2 * math.pi) * std * (above - below))
        return (centre + std * z).clip(space.low, space.high).astype(space.dtype), float(density.prod())
