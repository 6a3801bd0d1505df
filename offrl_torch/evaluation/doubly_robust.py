"""The doubly robust combination of a weight function and a critic (survey, section 6)."""

from collections.abc import Callable

import numpy as np
import torch

from offrl_torch.data import Codec, Dataset, columns, discounts, occupancy_scale
from offrl_torch.engine import Settings
from offrl_torch.objectives.weights import flow_violation
from offrl_torch.policies import target as target_policy

OfPairs = Callable[[np.ndarray, np.ndarray], np.ndarray]


def doubly_robust(
    policy: target_policy.Target, data: Dataset, q: OfPairs, weights: OfPairs, gamma: float | None = None
) -> float:
    """E_d0[q(s, π)] + E_μ[w·δ]/(1 − γ), which is right if either `q` is Q^π or `weights` is d_π/μ.

    Both are functions of raw observations and actions, such as a fitted critic's `q` and `weights`.
    """
    codec, gamma = (
        Codec.fit(data),
        Settings.among(target_policy.own_settings(policy) if gamma is None else {"gamma": gamma}).gamma,
    )
    target_policy.check(policy, codec)
    if getattr(policy, "members", 1) > 1 or getattr(policy, "horizon", None):
        raise ValueError("one critic fits one stationary policy: for a mixture or a horizon, use evaluate")

    def at(function: OfPairs, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return columns.scalars("the answer", columns.numbers("the answer", function(observations, actions))) * 1.0

    def value(states: np.ndarray) -> np.ndarray:
        answers = target_policy.TargetPolicy(policy, states, codec).table(0)
        if not codec.discrete:
            return at(q, states, answers.reshape(len(states), *data.actions.shape[1:]))
        return np.sum(
            [probs * at(q, states, np.full(len(states), a)) for a, probs in zip(codec.labels, answers.T, strict=True)],
            0,
        )

    errors = (
        data.rewards + discounts(data, gamma) * value(data.next_observations) - at(q, data.observations, data.actions)
    )
    parts = value(data.observations[data.start_rows]), at(weights, data.observations, data.actions), errors
    starts, logged, changes = (torch.tensor(part, dtype=torch.float64) for part in parts)
    horizon = 1 / occupancy_scale(data, gamma)
    return horizon * float(flow_violation(starts, logged, changes, horizon))
