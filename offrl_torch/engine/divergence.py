"""Stops a run whose numbers have become senseless, before it can be saved."""

import math
from typing import TYPE_CHECKING, Any

import torch

from offrl_torch.engine.acceleration import Metrics

if TYPE_CHECKING:
    from offrl_torch.engine.trainer import Trainer

FAR = 10  # times the size of the possible range
PATIENCE = 3  # log points


class DivergedError(ValueError):
    pass


class Guard:
    def __init__(self, trainer: "Trainer[Any]") -> None:
        self.trainer, self.strikes = trainer, 0

    def read(self, metrics: Metrics, done: int, last: bool) -> dict[str, float]:
        """Brings the latest losses to the host. `strikes` then counts the readings in a row that were far out."""
        trainer = self.trainer
        losses = {name: float(value) for name, value in metrics.items()}
        weights = [float(weight.detach().sum()) for weight in trainer.parameters()]
        if not all(map(math.isfinite, [*losses.values(), *weights])):
            raise _diverged(done, "a loss or a weight is not finite")
        with torch.no_grad():
            values = trainer.logged_values()
        if values is not None:
            excess = float((values - values.clamp(trainer.low, trainer.high)).abs().mean())
            size = max(abs(trainer.low), abs(trainer.high), trainer.high - trainer.low, 1)
            self.strikes = 0 if excess <= FAR * size else self.strikes + 1
            if self.strikes >= (1 if last else PATIENCE):
                low, high = trainer.range
                beyond = f"{trainer.units.scale * excess:.3g} outside the possible range, {low:.4g} to {high:.4g}"
                raise _diverged(done, f"the critic's values of logged actions are {beyond}")
        return losses


def _diverged(done: int, cause: str) -> ValueError:
    return DivergedError(
        f"training diverged by step {done}: {cause}. Try a lower learning rate, a lower gamma, or a pessimistic method "
        "such as pspi. Earlier checkpoints are kept"
    )
