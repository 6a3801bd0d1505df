"""The D4RL-normalised score: 0 for a random policy's return, and 100 for an expert's."""

from typing import NamedTuple

from offrl_torch.data import Dataset

# D4RL's reference returns (Fu and others, 2020; d4rl/infos.py, Apache-2.0), for datasets that carry none.
D4RL_RETURNS = {
    "Ant": (-325.6, 3879.7),
    "HalfCheetah": (-280.178953, 12135.0),
    "Hopper": (-20.272305, 3234.3),
    "Walker2d": (1.629008, 4592.3),
}


class Reference(NamedTuple):
    low: float
    high: float
    source: str

    def score(self, mean_return: float) -> float:
        return 100 * (mean_return - self.low) / (self.high - self.low)


def reference(data: Dataset) -> Reference | None:
    if data.reference_returns:
        return Reference(*data.reference_returns, "dataset")
    if data.env and (returns := D4RL_RETURNS.get(data.env.id.rpartition("-v")[0])):
        return Reference(*returns, "D4RL")
    return None
