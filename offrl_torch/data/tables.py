"""From a table with one row a decision to a Dataset."""

import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from gymnasium.spaces import Discrete

from offrl_torch.data import cells, files, rows
from offrl_torch.data import columns as checks
from offrl_torch.data.dataset import Dataset
from offrl_torch.data.parsing import MOST_CATEGORIES, Parser
from offrl_torch.data.roles import Chosen, Roles, key
from offrl_torch.data.schema import MOST_ACTIONS, Field, Schema, joint_actions

ENDS = ("terminated", "truncated")
COLUMN_ROLES = {"rewards": "reward", "propensities": "propensity", "groups": "group"}


def read(
    source: Path | pd.DataFrame,
    columns: Chosen | None = None,
    ends: str | None = None,
    categories: Sequence[str] = (),
    decimal: str | None = None,
) -> Dataset:
    """Prints the role that each column got."""
    name, chosen = str(source) if isinstance(source, Path) else "the data frame", columns or {}
    table = None
    try:
        if ends not in (None, *ENDS) or decimal not in (None, ".", ","):
            raise ValueError(f"ends must be terminated or truncated, and decimal . or , not {ends!r} and {decimal!r}")
        needed = [own if isinstance(own := chosen.get(role), str) else role for role in ("reward", "action")]
        frame = files.read_frame(source, needed) if isinstance(source, Path) else files.numbered(source)
        table = _Table(frame, chosen, [categories] if isinstance(categories, str) else categories, decimal)
        data = table.dataset(ends)
    except checks.CellError as error:
        assert table is not None
        own_names = {column: table.roles.single.get(role) for column, role in COLUMN_ROLES.items()}
        column = (own_names | {"actions": table.roles.actions[0]}).get(error.column) or error.column
        raise ValueError(f"{name}, column {column}, row {table.frame.index[error.row]}: {error.cause}") from None
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    print(f"The columns of {name}:", *table.roles.lines(), sep="\n  ", file=sys.stderr)
    return replace(data, name=str(source.resolve()) if isinstance(source, Path) else "data frame")


class _Table:
    def __init__(self, frame: pd.DataFrame, chosen: Chosen, categories: Sequence[str], decimal: str | None) -> None:
        self.frame = frame = frame.set_axis([str(name).strip() for name in frame.columns], axis=1)
        self.roles = roles = Roles.assign(list(frame.columns), chosen)
        if frame.empty:
            raise ValueError("it has no rows")
        self.categories = set(map(key, categories))
        if unknown := self.categories - set(map(key, (*roles.observations, *roles.actions))):
            raise ValueError(f"categories names {min(unknown)}, which is neither an observation nor an action")
        numeric = [roles.single.get(role) for role in ("reward", "propensity")] + roles.observations + roles.actions
        self.parser = Parser(frame[[name for name in numeric if name and key(name) not in self.categories]], decimal)
        for names in (roles.observations, roles.actions):  # one column of whole numbers is discrete as it stands
            if len(names) == 1 and self.parser.text(frame[names[0]]).str.fullmatch(r"-?(0|[1-9]\d{0,5})").all():
                self.categories.discard(key(names[0]))

    def dataset(self, ends: str | None) -> Dataset:
        self._spread_lists()
        lasts, single = self._sort(ends), self.roles.single
        actions, labels = self._actions()
        schema = replace(self._schema(labels), actions=labels)
        log: dict[str, Any] = {"actions": actions, **self._flags(lasts, ends)}
        log["observations"] = self._observations(schema, {})
        if self.roles.following:
            log["next_observations"] = self._observations(schema, self.roles.following, log["terminations"])
        for column, role in COLUMN_ROLES.items():
            if role in single:
                read = self._identifiers if role == "group" else self.parser.required
                log[column] = read(self.frame[single[role]])
        spaces = {"action_space": Discrete(len(labels))} if labels else {}
        if schema.finite and (states := schema.fields[0].labels):
            spaces["observation_space"] = Discrete(len(states))
        return rows.chain(log, schema=schema, **spaces)

    def _spread_lists(self) -> None:
        """A cell that holds a list, as in Parquet, becomes a column for each element."""
        roles = self.roles
        for name in [
            name
            for name in (*roles.observations, *roles.actions)
            if isinstance(self.frame[name].iloc[0], list | tuple | np.ndarray)
        ]:
            for column in [name, *([roles.following[name]] if name in roles.following else [])]:
                sizes = self.frame[column].map(np.size).to_numpy()
                checks.refuse(
                    column, sizes, sizes != sizes[0], f"elements make it ragged: the first row has {sizes[0]}"
                )
                parts = np.stack([np.ravel(cell) for cell in self.frame[column]])
                self.frame = self.frame.join(pd.DataFrame(parts, self.frame.index).add_prefix(f"{column}_"))
            listed, count = roles.actions if name in roles.actions else roles.observations, parts.shape[1]
            listed[listed.index(name) : listed.index(name) + 1] = [f"{name}_{at}" for at in range(count)]
            if following := roles.following.pop(name, None):
                roles.following |= {f"{name}_{at}": f"{following}_{at}" for at in range(count)}

    def _identifiers(self, column: pd.Series) -> np.ndarray:
        text = self.parser.text(column).to_numpy(str)
        checks.refuse(str(column.name), text, text == "", "(a blank) names nothing")
        return text

    def _sort(self, ends: str | None) -> np.ndarray:
        """Puts the rows in order, and says which is the last of its episode."""
        single, frame = self.roles.single, self.frame
        if "episode" not in single:
            if "step" in single or ends != "terminated":
                raise ValueError("column episode is missing: name yours, or if each row is one, pass ends=terminated")
            return np.ones(len(frame), bool)
        names, episodes = np.unique(self._identifiers(frame[single["episode"]]), return_inverse=True)
        episodes = np.argsort(np.lexsort([names, np.strings.str_len(names)]))[episodes]  # so that 2 is before 10
        clock = single.get("step") or single.get("timestamp")
        if not clock and len(names) < len(frame):
            raise ValueError("column step is missing, so the rows have no order: name a step or a timestamp")
        times = self.parser.times(frame[clock]) if clock else episodes
        order = np.lexsort([times, episodes])
        self.frame, times, within = frame.iloc[order], times[order], np.append(False, np.diff(episodes[order]) == 0)
        gaps = np.diff(times, prepend=times[:1]).astype(float)
        checks.refuse(str(clock), times, within & (gaps == 0), "occurs twice in its episode")
        if "step" in single and not self.roles.following and within.any() and np.median(gaps[within]) == 1:
            checks.refuse(
                str(clock),
                times,
                within & (gaps > 1),
                "follows a missing step. For uneven times, use columns.timestamp",
            )
        return ~np.roll(within, -1)

    def _flags(self, lasts: np.ndarray, ends: str | None) -> dict[str, np.ndarray]:
        single = self.roles.single
        flags = {
            role: self.parser.flags(self.frame[single[role]]) if role in single else np.zeros_like(lasts)
            for role in ENDS
        }
        if (unmarked := lasts & ~flags["terminated"] & ~flags["truncated"]).any():
            if ends is None and "terminated" not in single:
                raise ValueError(
                    f"nothing says how the episode of row {self.frame.index[unmarked.argmax()]} ended. Pass "
                    "ends=terminated if nothing follows an episode, or ends=truncated if the logging merely stopped"
                )
            flags[ends or "truncated"] |= unmarked
        return {"terminations": flags["terminated"], "truncations": flags["truncated"]}

    def _actions(self) -> tuple[np.ndarray, tuple[Any, ...] | None]:
        """Numbers, or places among labels. Several columns of whole numbers or labels make one choice."""
        parts = [self.frame[name] for name in self.roles.actions]
        for part in parts:
            self._identifiers(part)
        numbers = [
            None if key(str(part.name)) in self.categories else self.parser.numbers(part, needed=False)
            for part in parts
        ]
        if all(each is not None for each in numbers):
            stacked = np.column_stack([self.parser.required(part) for part in parts])
            if stacked.dtype.kind == "f" or len(parts) == 1:
                return stacked, None
        elif any(each is not None and each.dtype.kind == "f" for each in numbers):
            raise ValueError("the action columns mix labels and measurements: name the measurements in categories=")
        labels = [
            self.parser.labels(part, most=MOST_ACTIONS) if each is None else np.unique(each).tolist()
            for part, each in zip(parts, numbers, strict=True)
        ]
        texts = [
            self.parser.text(part).to_numpy(str) if each is None else each
            for part, each in zip(parts, numbers, strict=True)
        ]
        places = [cells.places("action", text, kinds) for text, kinds in zip(texts, labels, strict=True)]
        return np.ravel_multi_index(places, [*map(len, labels)]), joint_actions([*map(_numeric, labels)])

    def _schema(self, labels: tuple[Any, ...] | None) -> Schema:
        roles, fields = self.roles, []
        for name in roles.observations:
            column = self.frame[name]
            numbers = None if key(name) in self.categories else self.parser.numbers(column, needed=False)
            if numbers is None:
                later = [self.frame[roles.following[name]]] if roles.following else []
                most = checks.MOST_INFERRED_STATES if len(roles.observations) == 1 else MOST_CATEGORIES
                fields.append(Field((name,), labels=self.parser.labels(column, *later, most=most)))
            else:
                known = numbers[~np.isnan(numbers)]
                fields.append(
                    Field(
                        (name,),
                        fill=None if len(known) == len(numbers) else float(np.median(known)) if len(known) else 0.0,
                    )
                )
        finite = len(fields) == 1 and not roles.masks and (numbers is None or numbers.dtype.kind == "i")
        masks = {key(name).removeprefix("allowed_"): name for name in roles.masks}
        wanted = [key(str(label)) for label in labels or np.unique(self._actions()[0]).tolist()] if masks else []
        if set(wanted) != set(masks):
            raise ValueError(
                f"the allowed_* columns must name the logged actions, and {min(set(wanted) ^ set(masks))} differs"
            )
        paths = tuple((masks[label],) for label in wanted)
        return Schema((*fields, *map(Field, paths)), mask=paths, records=True, finite=finite)

    def _observations(self, schema: Schema, renamed: dict[str, str], ended: np.ndarray | None = None) -> np.ndarray:
        """A terminal step's next observation is never used, so it may be blank."""
        if not schema.fields:
            return np.zeros(len(self.frame), int)
        parts = []
        for field in schema.fields:
            column = self.frame[renamed.get(field.name, field.name)]
            if ended is not None:
                column = column.mask(ended & (self.parser.text(column) == ""), self.frame[field.name])
            if field.labels:
                parts.append(cells.places(str(column.name), self.parser.text(column).to_numpy(str), field.labels))
            else:
                values = np.asarray(self.parser.numbers(column))
                cells.measurements(str(column.name), values, missing=field.fill is not None)
                parts.append(values)
        if schema.finite:
            return parts[0].astype(np.int64)
        return schema.expand(torch.from_numpy(np.column_stack(parts).astype(float))).numpy()


def _numeric(labels: Sequence[Any]) -> Sequence[Any]:
    """Labels that are all decimal numbers go back to the user as numbers."""
    decimal = all(isinstance(label, str) and re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", label) for label in labels)
    return [float(label) for label in labels] if decimal and len(set(map(float, labels))) == len(labels) else labels
