"""From a table with one row a decision to a Dataset."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from gymnasium.spaces import Discrete

from offrl_torch.data import cells, files, ordering, rows
from offrl_torch.data import columns as checks
from offrl_torch.data.dataset import Dataset
from offrl_torch.data.parsing import MOST_CATEGORIES, MOST_DOSES, Parser
from offrl_torch.data.roles import Chosen, Roles, key
from offrl_torch.data.schema import MOST_ACTIONS, Field, Schema, joint_actions

NOT_NUMBERS = r"none|na|n/a|null|true|false|-?0\d+"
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
        if ends not in (None, *ordering.ENDS) or decimal not in (None, ".", ","):
            raise ValueError(f"ends must be terminated or truncated, and decimal . or , not {ends!r} and {decimal!r}")
        needed = [own if isinstance(own := chosen.get(role), str) else role for role in ("reward", "action")]
        frame = files.read_frame(source, needed) if isinstance(source, Path) else files.numbered(source)
        table = _Table(frame, chosen, [categories] if isinstance(categories, str) else categories, decimal)
        data = table.dataset(ends)
    except checks.CellError as error:
        if table is None:
            raise
        own_names = {column: table.roles.single.get(role) for column, role in COLUMN_ROLES.items()}
        column = (own_names | {"actions": table.roles.actions[0]}).get(error.column) or error.column
        raise ValueError(f"{name}, column {column}, row {table.frame.index[error.row]}: {error.cause}") from None
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    print(f"The columns of {name}:", *_roles(table.roles, data), sep="\n  ", file=sys.stderr)
    return replace(data, name=str(source.resolve()) if isinstance(source, Path) else "data frame")


class _Table:
    def __init__(self, frame: pd.DataFrame, chosen: Chosen, categories: Sequence[str], decimal: str | None) -> None:
        separator = frame.attrs.get("separator")
        self.is_text = separator is not None
        self.frame = frame = frame.set_axis([str(name).strip() for name in frame.columns], axis=1)
        self.roles = roles = Roles.assign(list(frame.columns), chosen)
        if frame.empty:
            raise ValueError("it has no rows")
        self.categories = set(map(key, categories))
        if unknown := self.categories - set(map(key, (*roles.observations, *roles.actions))):
            raise ValueError(f"categories names {min(unknown)}, which is neither an observation nor an action")
        numeric = [roles.single.get(role) for role in ("reward", "propensity")] + roles.observations + roles.actions
        numeric = [name for name in numeric if name and key(name) not in self.categories]
        self.parser = Parser(frame[numeric], decimal, separator)

    def dataset(self, ends: str | None) -> Dataset:
        self._spread_lists()
        (places, lasts), single = ordering.order(self.frame, self.roles, self.parser, ends), self.roles.single
        self.frame = self.frame.iloc[places]
        actions, labels = self._actions()
        schema = self._schema(actions, labels)
        log: dict[str, Any] = {"actions": actions, **ordering.flags(self.frame, self.roles, self.parser, lasts, ends)}
        log["observations"] = self._observations(schema, {})
        if self.roles.following:
            log["next_observations"] = self._observations(schema, self.roles.following, log["terminations"])
        for column, role in COLUMN_ROLES.items():
            if role in single:
                read = self.parser.identifiers if role == "group" else self.parser.required
                log[column] = read(self.frame[single[role]])
        if "timestamp" in single:
            log["timestamps"] = self.parser.times(self.frame[single["timestamp"]])
        if self.roles.strata:
            log["strata"] = np.column_stack(
                [self.parser.text(self.frame[name]).to_numpy(str) for name in self.roles.strata]
            )
        spaces = {"action_space": Discrete(len(labels))} if labels else {}
        if schema.finite and (states := schema.fields[0].labels):
            spaces["observation_space"] = Discrete(len(states))
        originals = self._originals(schema, log["observations"]) if schema.fields else None
        return rows.chain(log, schema=replace(schema, originals=originals), **spaces)

    def _originals(self, schema: Schema, observations: np.ndarray) -> dict[str, pd.Series]:
        """For each column that was not floats, a cell for each value that was read. A text file's flags are such."""
        found, read = {}, schema.nest(observations)
        for name in (field.name for field in schema.fields):
            column = self.frame[name]
            if self.is_text and column.str.lower().isin(("true", "false")).all():
                column = column.str.lower() == "true"
            if column.dtype.kind != "f" and (column.dtype.kind == "b" or not self.is_text):
                cells_read = column.set_axis(read[name])
                found[name] = cells_read[~cells_read.index.duplicated()].sort_index()
        return found

    def _spread_lists(self) -> None:
        """A cell that holds a list, as in Parquet, becomes a column for each element."""
        roles = self.roles
        for name in (*roles.observations, *roles.actions):
            if self.frame[name].dtype != object or not self.frame[name].map(np.ndim).any():
                continue
            for column in [name, *([roles.following[name]] if name in roles.following else [])]:
                lists = [np.ravel(np.array(cell).tolist()) for cell in self.frame[column]]
                sizes = np.array([*map(len, lists)])
                checks.refuse(
                    column, sizes, sizes != sizes[0], f"elements make it ragged: the first row has {sizes[0]}"
                )
                parts = np.stack(lists)
                self.frame = self.frame.join(pd.DataFrame(parts, self.frame.index).add_prefix(f"{column}_"))
            listed, count = roles.actions if name in roles.actions else roles.observations, parts.shape[1]
            listed[listed.index(name) : listed.index(name) + 1] = [f"{name}_{at}" for at in range(count)]
            if following := roles.following.pop(name, None):
                roles.following |= {f"{name}_{at}": f"{following}_{at}" for at in range(count)}

    def _actions(self) -> tuple[np.ndarray, tuple[Any, ...] | None]:
        """Numbers, or places among labels. Several columns of whole numbers or labels make one choice."""
        parts = [self.frame[name] for name in self.roles.actions]
        texts, numbers = [self.parser.identifiers(part) for part in parts], [self._measured(part) for part in parts]
        for at, part in enumerate(parts):  # None is an action, true is no number, and 01 is not 1
            if part.dtype.kind != "f" and self.parser.text(part).str.lower().str.fullmatch(NOT_NUMBERS).any():
                numbers[at] = None
        if all(each is not None for each in numbers):
            stacked = np.column_stack([self.parser.required(part) for part in parts])
            few_whole = len(parts) == 1 and not (stacked % 1).any() and len(np.unique(stacked)) <= MOST_DOSES
            if stacked.dtype.kind == "f" or len(parts) == 1:
                return stacked.astype(np.int64) if few_whole else stacked, None
        elif any(each is not None and each.dtype.kind == "f" for each in numbers):
            raise ValueError("the action columns mix labels and measurements: name the measurements in categories=")
        labels = [self.parser.labels(part, most=MOST_ACTIONS) for part in parts]
        places = [cells.places("actions", text, kinds) for text, kinds in zip(texts, labels, strict=True)]
        return np.ravel_multi_index(places, [*map(len, labels)]), joint_actions([*map(cells.typed, labels)])

    def _measured(self, column: pd.Series) -> np.ndarray | None:
        return None if key(str(column.name)) in self.categories else self.parser.numbers(column, needed=False)

    def _field(self, name: str) -> tuple[Field, bool]:
        """Also whether it could number the states by itself: labels, or whole numbers from 0 or 1 with few gaps."""
        column, roles = self.frame[name], self.roles
        if (numbers := self._measured(column)) is None:
            later = [self.frame[roles.following[name]]] if roles.following else []
            most = checks.MOST_INFERRED_STATES if len(roles.observations) == 1 else MOST_CATEGORIES
            return Field((name,), labels=self.parser.labels(column, *later, most=most)), True
        known = numbers[~np.isnan(numbers)]
        fill = None if len(known) == len(numbers) else float(np.median(known)) if len(known) else 0.0
        numbering = key(name) == "state" or (numbers.min() in (0, 1) and numbers.max() < 4 * len(np.unique(numbers)))
        return Field((name,), fill=fill), numbers.dtype.kind == "i" and bool(numbering)

    def _schema(self, actions: np.ndarray, labels: tuple[Any, ...] | None) -> Schema:
        roles, found = self.roles, [self._field(name) for name in self.roles.observations]
        masks = {key(name).removeprefix("allowed_"): name for name in roles.masks}
        wanted = [key(str(label)) for label in labels or np.unique(actions).tolist()] if masks else []
        if lacking := set(wanted) - set(masks):
            raise ValueError(f"column allowed_{min(lacking)} is missing: a mask needs one for each logged action")
        paths, finite = tuple((masks[label],) for label in wanted), len(found) == 1 and found[0][1] and not masks
        return Schema((*(field for field, _ in found), *map(Field, paths)), labels, paths, records=True, finite=finite)

    def _observations(self, schema: Schema, renamed: dict[str, str], ended: np.ndarray | None = None) -> np.ndarray:
        """A terminal step's next observation is never used, so it may be blank."""
        if not schema.fields:
            return np.zeros(len(self.frame), int)
        parts = []
        for field in schema.fields:
            column = self.frame[renamed.get(field.name, field.name)]
            if ended is not None and (blank := ended & (self.parser.text(column) == "")).any():
                column = self.parser.text(column).mask(blank, self.parser.text(self.frame[field.name]))
            if field.labels:
                parts.append(cells.places(str(column.name), self.parser.text(column).to_numpy(str), field.labels))
            else:
                parts.append(np.asarray(self.parser.numbers(column)))
                cells.measurements(str(column.name), parts[-1], missing=field.fill is not None)
        if schema.finite:
            checks.refuse(schema.fields[0].name, parts[0], parts[0] % 1 != 0, "is not the number of a state")
            return parts[0].astype(np.int64)
        return schema.expand(torch.from_numpy(np.column_stack(parts).astype(float))).numpy()


def _roles(roles: Roles, data: Dataset) -> list[str]:
    """Each column's role, and for observations and actions how it was read."""
    assert data.schema is not None
    kinds = {
        field.name: f"{len(field.labels)} labels" if field.labels else "states" if data.schema.finite else "numbers"
        for field in data.schema.fields
    }
    choices = "continuous" if data.action_labels is None else f"{len(data.action_labels)} choices"
    parts = {
        **({} if "episode" in roles.single else {"episode": ["each row is one"]}),
        **{role: [name] for role, name in roles.single.items()},
        "action": [f"{', '.join(roles.actions)} ({choices})"],
        "observations": [f"{name} ({kinds[name]})" for name in roles.observations] or ["none"],
        "next observations": list(roles.following.values()),
        "strata": roles.strata,
        "allowed actions": roles.masks,
        "not used": [name or "(unnamed)" for name in roles.ignored],
    }
    return [f"{role}: {', '.join(names)}" for role, names in parts.items() if names]
