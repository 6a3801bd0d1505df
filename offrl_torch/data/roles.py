"""Which column of a table plays which part."""

import difflib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from offrl_torch.data.cells import folded

DEFAULTS = {
    "episode": ("episode", "episode_id"),
    "step": ("step",),
    "timestamp": ("timestamp",),
    "reward": ("reward",),
    "terminated": ("terminated",),
    "truncated": ("truncated",),
    "propensity": ("propensity",),
    "group": ("group",),
}
LISTS = ("action", "observations")
UNITS = (
    "user|customer|cust|client|patient|pat|subject|participant|person|student|member|account|household|employee|device"
)
PLACES = "site|store|shop|clinic|hospital|doctor|provider|school|teacher|class|session|visit|order|row|record"
IDENTIFIER = re.compile(rf"(?!state_?id)(.*[_.-]|{UNITS}|{PLACES})?(id|uuid)|index|unnamed.*|")
CAMEL_CASE_ID = re.compile(r"(?![Ss]tateI).*[a-z](ID|Id)")
DATES = ("date", "datetime")  # serve as the timestamp, if they are not among the listed observations
LOOKS_LIKE = {
    "terminated": ("done", "terminal", "terminals", "terminations"),
    "truncated": ("timeout", "timeouts", "truncations"),
}
OUTCOME = re.compile(
    r"(total|episode|cumulative|final)_(reward|return)|return_to_go|pscore|propensity_score|action_prob"
)
Chosen = Mapping[str, str | Sequence[str] | None]


@dataclass
class Roles:
    single: dict[str, str] = field(default_factory=dict)  # from a role to its column
    actions: list[str] = field(default_factory=list)
    observations: list[str] = field(default_factory=list)
    following: dict[str, str] = field(default_factory=dict)  # from an observation column to its next_* column
    masks: list[str] = field(default_factory=list)
    strata: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)

    @classmethod
    def assign(cls, names: Sequence[str], chosen: Chosen) -> Roles:
        if unknown := sorted(set(chosen) - {*DEFAULTS, *LISTS}):
            raise ValueError(f"unknown role {unknown[0]!r}: the roles are {', '.join((*DEFAULTS, *LISTS))}")
        free = {key(name): name for name in names}
        counts = Counter(map(key, names))
        if twice := [name for name in names if key(name) and counts[key(name)] > 1]:
            raise ValueError(f"there are two columns named {twice[0]}")
        every = dict(free)

        def take(name: str) -> str:
            if key(name) not in free:
                close = difflib.get_close_matches(key(name), free, 1)
                cause = (
                    "has two roles"
                    if key(name) in every
                    else "is missing" + (f": did you mean {free[close[0]]}?" if close else "")
                )
                raise ValueError(f"column {name} {cause}")
            return free.pop(key(name))

        given = {role: [name] if isinstance(name, str) else list(name or ()) for role, name in chosen.items()}
        taken = {role: [take(str(name)) for name in listed] for role, listed in given.items() if listed}
        roles = cls({role: listed[0] for role, listed in taken.items() if role in DEFAULTS})
        for role, defaults in DEFAULTS.items():
            if role not in taken and (found := next((name for name in defaults if name in free), None)):
                roles.single[role] = take(found)
        numbered = sorted(
            (name for name in free if re.fullmatch(r"action_?\d+", name)), key=lambda name: (len(name), name)
        )
        roles.actions = taken.get("action") or [
            take(name) for name in (["action"] if "action" in free or not numbered else numbered)
        ]
        if "reward" not in roles.single:
            raise ValueError("column reward is missing: name yours, as columns.reward=revenue")
        for role, likes in LOOKS_LIKE.items():
            if role not in roles.single and (like := set(likes) & set(free)):
                name = free[min(like)]
                raise ValueError(
                    f"column {name} looks like a flag: say columns.{role}={name}, or name it among the observations"
                )
        roles.masks = [take(name) for name in list(free) if name.startswith("allowed_")]
        plain = (name for name in list(free) if not name.startswith("next_") and not is_identifier(free[name]))
        roles.observations = taken.get("observations") or [take(name) for name in plain]
        if "observations" not in taken and (
            known := [name for name in roles.observations if OUTCOME.fullmatch(key(name))]
        ):
            raise ValueError(
                f"column {known[0]} looks like something known only after the decision: give it a role, such as "
                "columns.propensity, or list the observations, as columns.observations=[a,b]"
            )
        seen = [*roles.observations, *roles.masks]
        roles.following = {name: take(f"next_{key(name)}") for name in seen if f"next_{key(name)}" in free}
        if roles.following and (lacking := [name for name in seen if name not in roles.following]):
            raise ValueError(f"column {lacking[0]} has no next_{lacking[0]}, and others have theirs: give all or none")
        if "timestamp" not in roles.single and (date := next((name for name in DATES if name in free), None)):
            roles.single["timestamp"] = take(date)
        roles.ignored = list(free.values())
        return roles


def is_identifier(name: str) -> bool:
    return bool(IDENTIFIER.fullmatch(key(name)) or CAMEL_CASE_ID.fullmatch(name.strip()))


def key(name: str) -> str:
    return folded(name).replace(" ", "_")
