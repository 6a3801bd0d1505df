"""The one table by which runs of stored formats 1 to 4 resume. Policies and critics open as they are."""

import re
from typing import Any

from torch import Tensor

from offrl_torch import storage
from offrl_torch.nets import Table

# What runs from before each of these settings did.
SETTINGS = {"holdout": 0, "start": "logged", "independent": True}
# A checkpoint's keys were paths of attributes. Each pattern's match, at the start of a key, gives way to a name.
KEYS = {
    r"mirror\.actor": "actor",
    r"mirror\.history": "iterates",
    r"mirror\.cloning|cloner": "cloning_optimiser",
    r"mirror\.first": "first_iterate",
    r"mirror\.current": "iterate",
    r"mirror\.optimiser": "actor_optimiser",
    r"behaviour\.lever": "shortfall_weights",
    "plan": "schedule",
    "helper": "auxiliary",
    "penalty": "multiplier",
    "centre": "mean_weight",
    r"region\.clone": "clone",
    r"region\.std": "clone_std",
    r"width\.root": "bonus_root",
    r"width\.typical": "bonus_mean",
    "width": "bonus_features",
    "asked": "target_actions",
    r"log_std\.0": "log_std",
    r"log_temperature\.0": "log_temperature",
    "fitter": "model_optimiser",
    "walkers": "imagined_states",
    "shift": "weights",
    "test": "discriminator",
    "iterated": "nu",
    "earlier": "weight_target",
}


def checkpoint(stored: storage.Stored) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """A checkpoint's identity and its state, as this release would have written them."""
    run, old = stored.description["run"], stored.under("trainer/")
    if not old:
        return run, stored.under("state/")
    net = run.get("net", "tabular" if run["tabular"] else "mlp")  # all that format 1 had
    run = {"episodes set aside": 0, "start": SETTINGS["start"], "net": net, "horizon": None} | run
    if run.get("rounds", 0) is None:
        run["rounds"] = 200 if net == "tabular" else 30
    if run.get("beta", 0) is None:
        run["beta"] = 5.0 if net in ("tabular", "linear") else 3.0
    state = {_key(key): tensor for key, tensor in old.items()}
    if net == "tabular" and "iterates.entries" in state:
        state["iterates.entries"] = Table.GAIN * state["iterates.entries"].flatten(1).double()
    return run, state


def _key(path: str) -> str:
    for old, new in KEYS.items():
        if found := re.match(rf"({old})(?=\.|$)", path):
            path = new + path[found.end() :]
            break
    return path.replace(".net.", ".", 1)
