"""offrl_torch through `fit`, with each method's defaults but for the shared network and batch sizes."""

import json
from itertools import pairwise
from typing import Any

import numpy as np
import race

import offrl_torch as offrl
from offrl_torch.trainers.minimax_iteration import HELPER_WIDTHS


def pspi_operations(discrete: bool) -> dict[str, float]:
    """The fewest matmul operations of each stage. The continuous π_k, which could be cached, counts for none."""

    def forward(*widths: int) -> float:
        return sum(2.0 * race.BATCH * fan_in * fan_out for fan_in, fan_out in pairwise(widths))

    def trained(*widths: int) -> float:
        return 3 * forward(*widths) - forward(*widths[:2])  # nothing needs the gradient of the input

    inputs, outputs = (race.OBSERVATIONS, race.ACTIONS) if discrete else (race.OBSERVATIONS + race.ACTIONS, 1)
    critic = inputs, race.HIDDEN, race.HIDDEN, outputs
    actor = race.OBSERVATIONS, race.HIDDEN, race.HIDDEN, race.ACTIONS * (1 if discrete else 2)
    return {
        "cache": discrete * forward(*critic) / race.BATCH,  # for each state, once a round
        "update": (2 if discrete else 3) * trained(*critic)
        + forward(*critic)
        + trained(inputs, *HELPER_WIDTHS, outputs),
        "improve": trained(*actor) + 2 * forward(*critic),
    }


def main() -> None:
    algo, log, option = race.arguments()
    name = next(name for name in offrl.__all__ if name.lower() == algo.removesuffix("-discrete"))
    data = offrl.Dataset.from_arrays(**log)
    operations = pspi_operations(data.action_labels is not None) if name == "PSPI" else {}
    turns = race.Turns()

    class Timed(getattr(offrl, name)):
        def after(self, done: int) -> None:
            super().after(done)
            if name != "PSPI":
                turns.tick()
            elif done > self.cloning + self.length:  # by then every stage has been prepared
                caching = operations["cache"] * len(data) * ((done - self.cloning) % self.length == 0)
                turns.tick(1, operations[self.stage(done - 1).__name__] + caching)

    policy: list[Any] = [lambda states: np.tanh(states[:, : race.ACTIONS])] if name == "FQE" else []
    settings = {"hidden": (race.HIDDEN, race.HIDDEN), "batch_size": race.BATCH, "device": race.DEVICE}
    Timed(data, *policy, **settings | json.loads(option)).fit(progress=False)
    raise RuntimeError("the default budget ended before the race did: use fewer or shorter turns")


if __name__ == "__main__":
    main()
