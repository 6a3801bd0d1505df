"""What every estimator gives: a value, each episode's share of its error, and bounds on what the logs do not show."""

from dataclasses import dataclass, field, replace

import numpy as np

from offrl_torch.linear import Influence

APPROXIMATE = "approximate: a normal limit over episodes, widened by bounds on what lies outside the logs"
FEWEST_EFFECTIVE = 10  # samples; with fewer, their own spread says nothing


@dataclass(frozen=True)
class Scores:
    value: float
    influence: Influence
    below: float = 0.0  # how far the truth may lie under the value for other reasons than sampling
    above: float = 0.0
    outside: float = 0.0  # the share of the policy that lies outside the logs
    resolution: float = 0.0  # how far a unit of reward at one transition of typical weight moves the value
    unseen: float = 0.0  # how much more than any episode did, the largest residual would move it at such a transition
    bounds: tuple[float, float] | None = None  # for a method that makes an interval of its own
    basis: str = APPROXIMATE
    markov: bool = False  # whether it takes the observation for the whole state
    weighted: bool = False  # whether it divides by propensities
    diagnostics: dict[str, float] = field(default_factory=dict)
    weights: np.ndarray = field(default_factory=lambda: np.ones(1))
    notes: tuple[str, ...] = ()
    objections: tuple[str, ...] = ()  # reasons to give no verdict

    def widened(self, below: float, above: float) -> Scores:
        bounds = self.bounds and (self.bounds[0] - below, self.bounds[1] + above)
        return replace(self, below=self.below + below, above=self.above + above, bounds=bounds)


def weight_diagnostics(weights: np.ndarray) -> dict[str, float]:
    size = float(np.abs(weights).sum() ** 2 / max(weights @ weights, 1e-300))
    moments = {
        "mean_weight": weights.mean(),
        "largest_weight": weights.max(),
        "mean_square_weight": np.mean(weights**2),
    }
    return {"effective_size": size, "effective_share": size / len(weights)} | {
        name: float(value) for name, value in moments.items()
    }


def unseen(resolution: float, residuals: np.ndarray, shares: np.ndarray, rewards: np.ndarray) -> float:
    """Where rewards take many values, the largest residual is one outlier's, and the third largest is taken."""
    rank = min(1 + len(np.unique(rewards)) // 10, 3, len(residuals))
    return max(resolution * float(np.sort(np.abs(residuals))[-rank]) - float(np.abs(shares).max()), 0)


def typical_weight(weights: np.ndarray) -> float:
    """The mean weight of a transition, under the target policy."""
    return float(weights @ weights / max(np.abs(weights).sum(), 1e-300))
