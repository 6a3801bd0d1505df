"""offrl_torch through `fit`, with each method's defaults but for the shared network and batch sizes."""

import json
from typing import Any

import numpy as np
import race

import offrl_torch as offrl
from offrl_torch.engine.run import Hooks
from offrl_torch.selection import registry


def main() -> None:
    algo, log, option = race.arguments()
    method, turns = registry.trainer(registry.classes()[algo.removesuffix("-discrete")]), race.Turns()
    policy: list[Any] = [lambda states: np.tanh(states[:, : race.ACTIONS])] if algo == "fqe" else []
    settings = {"hidden": (race.HIDDEN, race.HIDDEN), "batch_size": race.BATCH, "device": race.DEVICE}
    trainer = method(offrl.Dataset.from_arrays(**log), *policy, **settings | json.loads(option))
    trainer.fit(progress=False, hooks=Hooks(updated=lambda done: turns.tick()))
    raise RuntimeError("the default budget ended before the race did: use fewer or shorter turns")


if __name__ == "__main__":
    main()
