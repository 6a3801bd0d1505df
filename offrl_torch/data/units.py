"""The units in which critics work, and the range of values that the logged rewards allow."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.linalg import solve_banded

from offrl_torch.data.dataset import Dataset


@dataclass(frozen=True)
class Units:
    """A critic's output x stands for the value centre + scale·x."""

    centre: float
    scale: float

    @classmethod
    def of_returns(cls, data: Dataset, gamma: float) -> Units:
        """Gives the logged returns-to-go a mean near 0 and a spread of 1, whatever the horizon."""
        discount = discounts(data, gamma)
        centre = float(data.rewards.sum() / _endings(data, gamma))  # the constant that has no mean TD error
        spread = float(returns_to_go(cls(centre, 1).rewards(data, gamma), discount * ~data.truncations).std())
        typical = cls.of_rewards(data).scale
        return cls(centre, spread if spread > 1e-9 * typical else typical)

    @classmethod
    def of_rewards(cls, data: Dataset) -> Units:
        """Gives the rewards a root mean square of 1."""
        return cls(0.0, float(np.sqrt(np.mean(data.rewards**2))) or 1.0)

    def rewards(self, data: Dataset, gamma: float) -> np.ndarray:
        """The rewards whose values are the encoded ones. An ended episode stays worth 0 to the user."""
        return (data.rewards - (1 - discounts(data, gamma)) * self.centre) / self.scale

    def encode[Values: (float, np.ndarray, torch.Tensor)](self, values: Values) -> Values:
        return (values - self.centre) / self.scale

    def decode[Values: (float, np.ndarray, torch.Tensor)](self, values: Values) -> Values:
        return self.centre + self.scale * values


def returns_to_go(rewards: np.ndarray, discounts: np.ndarray) -> np.ndarray:
    """G_t = r_t + discount_t·G_{t+1}."""
    bands = np.ones((2, len(rewards)))
    bands[0, 1:] = -discounts[:-1]
    return np.asarray(solve_banded((0, 1), bands, rewards))


def require_finite(data: Dataset, gamma: float, steps: int | None) -> None:
    if gamma == 1 and not steps and (cut := data.num_episodes - data.terminations.sum()):
        raise ValueError(
            f"gamma=1 needs every episode to terminate, but {cut} were cut: use a gamma below 1, or a horizon"
        )


def discounts(data: Dataset, gamma: float) -> np.ndarray:
    """γ·(1 − terminated): a terminal step has no future, and a time limit does."""
    return np.where(data.terminations, 0.0, gamma)


def value_range(data: Dataset, gamma: float, steps: int | None = None) -> tuple[float, float]:
    """The least and the most that any policy can be worth, if its rewards stay within those logged.

    A return is a blend of going on for ever and of a last reward. With γ = 1, "for ever" is ten times the
    longest logged episode. With `steps`, the range holds the returns of at most that many.
    """
    going_on, last = data.rewards[~data.terminations], data.rewards[data.terminations]
    if not len(going_on) or not gamma:
        return float(data.rewards.min()), float(data.rewards.max())
    if steps:
        lengths = np.cumsum(gamma ** np.arange(steps))[[0, max(steps - 2, 0), -1], None]
        sums = lengths * [going_on.min(), going_on.max()]
        if len(last):
            sums = np.vstack([sums, [last.min(), last.max()], sums[1] + gamma ** (steps - 1) * np.sort(last)[[0, -1]]])
        return float(sums.min()), float(sums.max())
    if gamma == 1:
        longest = 10 * data.episode_lengths.max()
        return float(last.min() + longest * min(going_on.min(), 0)), float(
            last.max() + longest * max(going_on.max(), 0)
        )
    ends = np.concatenate([np.array([going_on.min(), going_on.max()]) / (1 - gamma), last])
    return float(ends.min()), float(ends.max())


def possible_range(data: Dataset, gamma: float, steps: int | None = None) -> tuple[float, float]:
    """`value_range`, for a policy that may leave the data, and so end an episode even if none was logged to end."""
    low, high = value_range(data, gamma, steps)
    return (low, high) if data.terminations.any() else (min(low, data.rewards.min()), max(high, data.rewards.max()))


def effective_horizon(data: Dataset, gamma: float) -> float:
    """The discounted length of a logged episode: 1/(1 − γ) when none terminates."""
    return float(len(data) / _endings(data, gamma))


def occupancy_scale(data: Dataset, gamma: float, steps: int | None = None) -> float:
    """What turns discounted visits into d_π: 1 − γ, or where no discount applies, one over the mean logged length."""
    return 1 - gamma if gamma < 1 and not steps and not data.terminations.all() else data.num_episodes / len(data)


def step_noise(data: Dataset, gamma: float) -> float:
    """The standard deviation of one step's Bellman target, if all steps added alike to the spread of returns."""
    if gamma == 1 and not data.terminations.any():  # or the steady fall of the return to go would count as noise
        data = replace(data, rewards=data.rewards - data.rewards.mean())
    return Units.of_returns(data, gamma).scale * (_endings(data, gamma**2) / len(data)) ** 0.5


def _endings(data: Dataset, gamma: float) -> float:
    """Σ(1 − discount). With γ = 1 and no terminal, which needs a horizon, the cuts count."""
    return float((1 - discounts(data, gamma)).sum()) or data.num_episodes
