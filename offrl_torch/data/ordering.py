"""A table's rows in episode order, and how each episode ended."""

import numpy as np
import pandas as pd

from offrl_torch.data import columns
from offrl_torch.data.parsing import Parser
from offrl_torch.data.provenance import FEWEST_CLUSTERS
from offrl_torch.data.roles import Roles, is_identifier

MOST_STRATA = 100
ENDS = ("terminated", "truncated")


def order(frame: pd.DataFrame, roles: Roles, parser: Parser, ends: str | None) -> tuple[np.ndarray, np.ndarray]:
    """The places of the rows, sorted, and which of those is the last of its episode."""
    single = roles.single
    if "episode" not in single:
        _require_single_steps(frame, roles, parser, ends)
        _find_shared_ids(frame, roles, parser, np.arange(len(frame)))
        return np.arange(len(frame)), np.ones(len(frame), bool)
    names, episodes = np.unique(parser.identifiers(frame[single["episode"]]), return_inverse=True)
    episodes = np.argsort(np.lexsort([names, np.strings.str_len(names)]))[episodes]  # so that 2 is before 10
    _find_shared_ids(frame, roles, parser, episodes)
    clock = single.get("step") or single.get("timestamp")
    if not clock and len(names) < len(frame):
        raise ValueError("column step is missing, so the rows have no order: name a step or a timestamp")
    times = parser.times(frame[clock]) if clock else episodes
    places = np.lexsort([times, episodes])
    within, gaps = np.append(False, np.diff(episodes[places]) == 0), np.diff(times[places], prepend=times[:1])
    unsorted, gaps = np.argsort(places), gaps.astype(float)
    columns.refuse(str(clock), times, (within & (gaps == 0))[unsorted], "occurs twice in its episode")
    if (
        "step" in single
        and not roles.following
        and within.any()
        and np.quantile(gaps[within], 0.5, method="lower") == 1
    ):
        cause = "follows a missing step. For uneven times, use columns.timestamp"
        columns.refuse(str(clock), times, (within & (gaps > 1))[unsorted], cause)
    return places, ~np.roll(within, -1)


def flags(
    frame: pd.DataFrame, roles: Roles, parser: Parser, lasts: np.ndarray, ends: str | None
) -> dict[str, np.ndarray]:
    """`ends` is for last rows whose own flags say nothing."""
    single = roles.single
    ended, cut = (parser.flags(frame[single[role]]) if role in single else np.zeros_like(lasts) for role in ENDS)
    if "terminated" in single:
        denied = parser.text(frame[single["terminated"]]).to_numpy() != ""
        cut |= lasts & ~ended & (denied | (ends != "terminated"))
    if (unmarked := lasts & ~ended & ~cut).any() and ends is None:
        raise ValueError(
            f"nothing says how the episode of row {frame.index[unmarked.argmax()]} ended. Pass ends=terminated if "
            "nothing follows an episode, or ends=truncated if the logging merely stopped"
        )
    return {
        "terminations": ended | (unmarked & (ends == "terminated")),
        "truncations": cut | (unmarked & (ends == "truncated")),
    }


def _find_shared_ids(frame: pd.DataFrame, roles: Roles, parser: Parser, episodes: np.ndarray) -> None:
    """Ids that whole episodes share. The coarsest with enough values is the group, and other coarse ones strata."""
    sizes = {}
    for name in (name for name in roles.ignored if name and is_identifier(name)):
        ids = parser.text(frame[name])
        if (ids != "").any() and ids.groupby(episodes).nunique().max() == 1 and 1 < ids.nunique() <= episodes.max():
            sizes[name] = ids.nunique()
    enough = [name for name in sizes if sizes[name] >= FEWEST_CLUSTERS and (parser.text(frame[name]) != "").all()]
    if enough and "group" not in roles.single:
        roles.single["group"] = min(enough, key=lambda name: sizes[name])
    others = [name for name in sizes if name != roles.single.get("group")]
    roles.strata = [name for name in others if sizes[name] <= min(MOST_STRATA, (episodes.max() + 1) / 2)]
    roles.ignored = [name for name in roles.ignored if name not in (roles.single.get("group"), *roles.strata)]


def _require_single_steps(frame: pd.DataFrame, roles: Roles, parser: Parser, ends: str | None) -> None:
    if ends != "terminated" or {"step", *ENDS} & set(roles.single):
        raise ValueError(
            "column episode is missing: name yours, as columns.episode=visit. If each row is a whole episode, leave "
            "out the step and the flags, and pass ends=terminated"
        )
    for name in roles.ignored:
        if name and is_identifier(name) and "group" not in roles.single and parser.text(frame[name]).duplicated().any():
            raise ValueError(
                f"column {name} repeats, so its rows belong together: name it as columns.episode or columns.group"
            )
