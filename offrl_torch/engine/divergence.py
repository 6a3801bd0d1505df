"""Stops a run whose numbers have become senseless, before it can be saved."""

import math
from collections.abc import Iterable

from torch import Tensor

from offrl_torch.engine.problem import TrainingProblem

FAR = 10  # times the size of the possible range
PATIENCE = 3  # log points


class DivergedError(ValueError):
    pass


class Guard:
    def __init__(self, problem: TrainingProblem) -> None:
        self.problem, self.strikes = problem, 0

    def check(
        self, losses: dict[str, float], state: Iterable[Tensor], values: Tensor | None, done: int, last: bool
    ) -> None:
        """`strikes` then counts the checks in a row at which the critic's `values` were far out."""
        if not all(map(math.isfinite, [*losses.values(), *(float(tensor.sum()) for tensor in state)])):
            raise _diverged(done, "a loss or a weight is not finite")
        if values is not None:
            low, high = self.problem.bounds
            excess = float((values - values.clamp(low, high)).abs().mean())
            self.strikes = 0 if excess <= FAR * max(abs(low), abs(high), high - low, 1) else self.strikes + 1
            if self.strikes >= (1 if last else PATIENCE):
                low, high = self.problem.range
                beyond = f"{self.problem.units.scale * excess:.3g} outside the possible range, {low:.4g} to {high:.4g}"
                raise _diverged(done, f"the critic's values of logged actions are {beyond}")


def _diverged(done: int, cause: str) -> ValueError:
    return DivergedError(
        f"training diverged by step {done}: {cause}. Try a lower learning rate, a lower gamma, or a pessimistic method "
        "such as pspi. Earlier checkpoints are kept"
    )
