"""Finite MDPs, solved by dense linear algebra. A policy is an (S, A) table of probabilities."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

COLUMNS = ("observations", "actions", "rewards", "next_observations", "terminations", "truncations", "propensities")


@dataclass(frozen=True)
class TabularMDP:
    transitions: np.ndarray  # (S, A, S)
    rewards: np.ndarray  # (S, A, S): the mean reward of each move
    terminal: np.ndarray  # (S,): entering one of these states ends the episode
    start: np.ndarray  # (S,)
    reward_noise: float = 0.0  # standard deviation

    def q(self, policy: np.ndarray, gamma: float) -> np.ndarray:
        """Q^π, shape (S, A)."""
        reward = (self.transitions * self.rewards).sum(-1)
        values = np.linalg.solve(self._system(policy, gamma), (policy * reward).sum(1))
        return reward + gamma * (self.transitions * ~self.terminal) @ values

    def value(self, policy: np.ndarray, gamma: float) -> float:
        """J(π)."""
        return float(self.start @ (policy * self.q(policy, gamma)).sum(1))

    def occupancy(self, policy: np.ndarray, gamma: float) -> np.ndarray:
        """d_π, shape (S, A): discounted visits times 1 − γ. With terminals it sums to less than 1."""
        return (1 - gamma) * np.linalg.solve(self._system(policy, gamma).T, self.start)[:, None] * policy

    def optimal_policy(self, gamma: float) -> np.ndarray:
        states, actions, _ = self.transitions.shape
        policy = np.full((states, actions), 1 / actions)
        while True:
            q = self.q(policy, gamma)
            greedy = np.eye(actions)[q.argmax(1)]
            if np.allclose(q.max(1), (policy * q).sum(1), rtol=1e-12, atol=1e-12):
                return greedy
            policy = greedy

    def log(self, policy: np.ndarray, episodes: int, limit: int, seed: int = 0) -> dict[str, Any]:
        """The arguments of `Dataset.from_arrays`, for episodes that are cut after `limit` steps."""
        rng, edges = np.random.default_rng(seed), self.transitions.cumsum(-1)[..., :-1]
        states, who, steps = _draw(rng, self.start.cumsum()[:-1], episodes), np.arange(episodes), []
        for step in range(limit):
            actions = _draw(rng, policy.cumsum(1)[states, :-1], len(who))
            following = _draw(rng, edges[states, actions], len(who))
            rewards = rng.normal(self.rewards[states, actions, following], self.reward_noise)
            ended = self.terminal[following]
            cut = ~ended & (step == limit - 1)
            steps.append((who, states, actions, rewards, following, ended, cut, policy[states, actions]))
            states, who = following[~ended], who[~ended]
        who, *columns = map(np.concatenate, zip(*steps, strict=True))
        order = np.argsort(who, kind="stable")
        spaces = dict(zip(("observation_space", "action_space"), map(gym.spaces.Discrete, policy.shape), strict=True))
        return {name: column[order] for name, column in zip(COLUMNS, columns, strict=True)} | spaces

    def _system(self, policy: np.ndarray, gamma: float) -> np.ndarray:
        return np.eye(len(self.start)) - gamma * np.einsum("sa,sat->st", policy, self.transitions) * ~self.terminal


def _draw(rng: np.random.Generator, edges: np.ndarray, count: int) -> np.ndarray:
    return (rng.random((count, 1)) > edges).sum(1)


def random_mdp(states: int = 6, actions: int = 3, seed: int = 0) -> TabularMDP:
    """Stochastic moves, noisy rewards of both signs, and a last state that is terminal."""
    rng = np.random.default_rng(seed)
    return TabularMDP(
        transitions=rng.dirichlet(np.full(states, 0.7), (states, actions)),
        rewards=rng.uniform(-1, 1, (states, actions, 1)).repeat(states, -1),
        terminal=np.arange(states) == states - 1,
        start=np.append(rng.dirichlet(np.ones(states - 1)), 0),
        reward_noise=0.3,
    )


def lures(means: np.ndarray, stages: int = 3) -> TabularMDP:
    """A corridor in which action a pays `means[a]` with a noise of 1, and any action leads on four times in five."""
    states = np.arange(stages + 1)
    moves = 0.8 * (states[:, None] + 1 == states) + 0.2 * (states[:, None] == states)
    moves[-1, -1] = 1
    transitions = moves[:, None].repeat(len(means), 1)
    return TabularMDP(
        transitions, np.broadcast_to(means[:, None], transitions.shape), states == stages, 1.0 * (states == 0), 1.0
    )


def gridworld(slip: float = 0.2) -> TabularMDP:
    """Reach G (+1) from S, avoiding the holes H (−1), at −0.01 a step.

    The actions go up, right, down and left. With probability `slip` the move is sideways instead.
    """
    rows = ["S....", ".H.H.", ".....", ".H..H", "....G"]
    cells, size = np.array(list("".join(rows))), len(rows)
    moves = [(-1, 0), (0, 1), (1, 0), (0, -1)]
    transitions = np.zeros((len(cells), len(moves), len(cells)))
    for state, action in np.ndindex(*transitions.shape[:2]):
        for turn, probability in ((0, 1 - slip), (1, slip / 2), (-1, slip / 2)):
            row, column = np.clip(np.add(divmod(state, size), moves[(action + turn) % 4]), 0, size - 1)
            transitions[state, action, row * size + column] += probability
    rewards = np.select([cells == "G", cells == "H"], [1.0, -1.0], -0.01)
    terminal = np.isin(cells, ["G", "H"])
    return TabularMDP(transitions, np.broadcast_to(rewards, transitions.shape), terminal, (cells == "S") * 1.0)


class TabularEnv(gym.Env[int, int]):
    """Samples a TabularMDP; by default, the gridworld."""

    def __init__(self, mdp: TabularMDP | None = None) -> None:
        self.mdp = mdp or gridworld()
        self.observation_space = gym.spaces.Discrete(self.mdp.transitions.shape[0])  # type: ignore[assignment]
        self.action_space = gym.spaces.Discrete(self.mdp.transitions.shape[1])  # type: ignore[assignment]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self._draw(self.mdp.start)
        return self.state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        before, self.state = self.state, self._draw(self.mdp.transitions[self.state, action])
        reward = self.np_random.normal(self.mdp.rewards[before, action, self.state], self.mdp.reward_noise)
        return self.state, reward, bool(self.mdp.terminal[self.state]), False, {}

    def _draw(self, probabilities: np.ndarray) -> int:
        return int(self.np_random.choice(len(probabilities), p=probabilities))
