"""Critics for one-hot features, solved exactly from the data's counts.

Policies and critics are (S, A) float64 arrays, in the user's reward units.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from offrl_torch.data.codec import Codec
from offrl_torch.data.dataset import Dataset
from offrl_torch.data.units import horizon

NEVER = -1e9  # the logit of an action that has no chance
LEAK = 1e-12  # keeps the equations solvable when γ = 1 and a policy never terminates


class Evaluation(NamedTuple):
    q: np.ndarray
    value: float
    uncovered: float  # the share of the policy's occupancy on pairs that were never logged


class EmpiricalMDP:
    def __init__(self, data: Dataset, codec: Codec, gamma: float) -> None:
        self.shape = states, actions = codec.states, codec.action_size
        here, there = (
            codec.encode_observations(s)[:, 0].astype(int) for s in (data.observations, data.next_observations)
        )
        pairs = here * actions + codec.encode_actions(data.actions)[:, 0].astype(int)
        counts = np.bincount(pairs, minlength=states * actions)
        self.mu = counts.reshape(self.shape) / len(data)
        self.seen = self.mu > 0
        self.rewards = np.bincount(pairs, data.rewards / counts[pairs], states * actions).reshape(self.shape)
        chances = min(gamma, 1 - LEAK) * ~data.terminations / counts[pairs]
        self.moves = sparse.csr_array((chances, (pairs, there)), (states * actions, states))  # γ·P, without the ends
        self.start = np.bincount(here[data.episode_starts], minlength=states) / data.num_episodes
        self.horizon = horizon(data, gamma)
        self.typical_value = float(data.rewards.mean()) * self.horizon

    @property
    def behaviour(self) -> np.ndarray:
        """The logged action frequencies; in a state without any, those over all states."""
        weights = np.where(self.seen.any(1, keepdims=True), self.mu, self.mu.sum(0))
        return weights / weights.sum(1, keepdims=True)

    @property
    def behaviour_logits(self) -> np.ndarray:
        """The log of `behaviour`, but finite."""
        behaviour = self.behaviour
        return np.log(behaviour, out=np.full(self.shape, NEVER), where=behaviour > 0)

    def evaluate(self, policy: np.ndarray) -> Evaluation:
        """Q^π, which is FQE's fixed point.

        An action never logged in a state counts as the actions that were, and a state never acted in gets the data's
        typical value. So a gap in the data favours neither good nor bad news; `uncovered` says how much it matters.
        """
        filled = policy * self.seen + (policy * ~self.seen).sum(1, keepdims=True) * self.behaviour
        equations = _Bellman(self, filled)
        visits = equations.visits(self.start)
        if visits.sum() > 1e-3 / LEAK:
            raise ValueError("in the logged transitions this policy never terminates: use a gamma below 1")
        q = equations.q(np.where(self.seen, self.rewards, self.typical_value))
        q = np.where(self.seen, q, (self.behaviour * q).sum(1, keepdims=True))
        uncovered = visits @ (policy * ~self.seen).sum(1) / visits.sum()
        return Evaluation(q, float(self.start @ (policy * q).sum(1)), float(uncovered))

    def pessimistic_critic(self, policy: np.ndarray, beta: float, relative: bool, floor: float) -> np.ndarray:
        """PSPI's quadratic programme: the f that minimises β·cᵀf + ½·Ê(f; π), among tables at `floor` off the data.

        cᵀf is the absolute or the relative pessimism term. With B = I − γ·P^π, Ê = |B·f − r|²_μ, so the optimum has
        B·f − r = −β·B⁻ᵀc/μ: it is Q^π for rewards that are lowered by β times a density ratio.
        """
        equations = _Bellman(self, policy)
        if relative:  # B⁻ᵀ(μ(s)·π − μ) is an occupancy less μ, as substituting shows
            occupancy = equations.visits(self.mu.sum(1) - self.moves.T @ self.mu.ravel())[:, None] * policy - self.mu
        else:
            occupancy = equations.visits(self.start / self.horizon)[:, None] * policy
        ratio = occupancy / np.where(self.seen, self.mu, 1)
        return equations.q(np.where(self.seen, self.rewards - beta * ratio, floor))


class _Bellman:
    """One policy's equations, factorised once over states. A pair that was never logged leads nowhere."""

    def __init__(self, mdp: EmpiricalMDP, policy: np.ndarray) -> None:
        states, actions = mdp.shape
        choice = sparse.csr_array((policy.ravel(), np.arange(policy.size), np.arange(states + 1) * actions))
        self.mdp, self.policy = mdp, policy
        self.factors = splu((sparse.eye_array(states) - choice @ mdp.moves).tocsc())

    def q(self, rewards: np.ndarray) -> np.ndarray:
        values = self.factors.solve((self.policy * rewards).sum(1))
        return rewards + (self.mdp.moves @ values).reshape(self.mdp.shape)

    def visits(self, start: np.ndarray) -> np.ndarray:
        return self.factors.solve(start, "T")
