"""Simple rules of varied quality. Each maps one observation to action probabilities, or to an action.

The poorer ones are biased, not only noisy: cloning would remove mere noise, and leave a learner nothing to prove.
"""

import math
from collections.abc import Callable

import numpy as np

from offrl_torch.envs.tabular import gridworld

Controller = Callable[[np.ndarray], np.ndarray]


def cartpole(centring: float, lean: float) -> Controller:
    """Balances the pole at the angle `lean`. Without `centring`, the cart runs off the track."""

    def control(observation: np.ndarray) -> np.ndarray:
        position, speed, angle, spin = observation.tolist()
        right = angle - lean + 0.3 * spin + centring * (0.03 * position + 0.08 * speed) > 0
        return np.array([1.0 - right, right])

    return control


def pendulum(effort: float) -> Controller:
    """Pumps energy with a torque of at most `effort`, and catches the pendulum near the top."""

    def control(observation: np.ndarray) -> np.ndarray:
        cosine, sine, spin = observation.tolist()
        if cosine > 0.9:
            return np.array([min(2.0, max(-2.0, -effort * (5 * math.atan2(sine, cosine) + spin)))])
        missing_energy = 15 * (1 - cosine) - spin**2 / 2
        return np.array([effort * math.copysign(min(1.0, abs(missing_energy)), missing_energy * spin)])

    return control


def gridworld_shortcut() -> Controller:
    """Walks as if the floor were not slippery, right beside the holes."""
    policy = gridworld(slip=0).optimal_policy(gamma=0.99)
    return lambda state: policy[state]
