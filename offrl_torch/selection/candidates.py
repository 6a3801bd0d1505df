"""What `tune` tries: learners, each with settings of its own."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from offrl_torch.base import Learner
from offrl_torch.engine import CODE
from offrl_torch.engine.workers import folder_name
from offrl_torch.selection.registry import learner

Spec = str | type[Learner] | Mapping[str, Any]
COMMON = ("gamma", "holdout", "horizon", *CODE)  # all answer one question, and hold out the same episodes


def _degrees(algo: str, *betas: float) -> list[Spec]:
    return [{"algo": algo, "beta": beta} for beta in betas]


GRIDS: dict[str, list[Spec]] = {  # each method at its default, and with less and more pessimism where that is cheap
    "closed form": [
        "pspi",
        *_degrees("pspi", 0.1, 2.5),
        "pevi",
        *_degrees("pevi", 0.2, 1),
        "bilevel",
        *_degrees("bilevel", 0.1),
    ],
    "discrete": ["pspi", *_degrees("pspi", 0.1, 5), "pevi", "bilevel"],
    "continuous": ["pspi", *_degrees("pspi", 4, 80), "pevi", "bilevel"],
    "model backups": ["pspi", {"algo": "pspi", "backups": "logged"}, "bilevel"],
}


class Recipe(NamedTuple):
    method: type[Learner]
    settings: dict[str, Any]


def grid(probe: Learner) -> list[Spec]:
    """For the function class and the actions of a learner. Cloning is there for logs that nothing improves on."""
    kind = "closed form" if probe.closed_form else "discrete" if probe.problem.discrete else "continuous"
    kind = "model backups" if getattr(probe.settings, "backups", None) == "model" else kind
    return GRIDS[kind] + ([] if probe.features else ["bc"])


def recipes(specs: Sequence[Spec], shared: dict[str, Any]) -> dict[str, Recipe]:
    """By a name that is also a folder's. A candidate's own settings are laid over the shared ones."""
    if not isinstance(specs, list | tuple) or not specs:
        raise ValueError('candidates must be a list such as ["bc", {"algo": "pspi", "beta": 2}], and not empty')
    found = {}
    for spec in specs:
        own = dict(spec) if isinstance(spec, Mapping) else {"algo": spec}
        if "algo" not in own:
            raise ValueError(f"the candidate {spec} names no algo")
        method = learner(algo := own.pop("algo"))
        if common := [name for name in COMMON if name in own]:
            raise ValueError(f"{common[0]} must be the same for every candidate: give it to tune itself")
        known = {name: value for name, value in shared.items() if name in (*method.schema.model_fields, *CODE)}
        method.parse({name: value for name, value in (known | own).items() if name not in CODE})
        name = folder_name(algo if isinstance(algo, str) else method.__name__.lower(), dict(sorted(own.items())))
        if name in found:
            raise ValueError(f"the candidate {name} is listed twice")
        found[name] = Recipe(method, known | own)
    return found
