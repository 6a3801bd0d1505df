"""Between the user's own records, nested observations and named actions, and the flat numbers of a Dataset."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from offrl_torch.data import cells, columns

MASK = "action_mask"  # the key of a Dict observation that says which actions are allowed
MOST_ACTIONS = 4096
Path = tuple[str | int, ...]


@dataclass(frozen=True)
class Field:
    """One part of an observation: numbers, or with `labels` a category, which becomes one-hot."""

    path: Path
    shape: tuple[int, ...] = ()
    labels: tuple[Any, ...] | None = None
    fill: float | None = None  # what stands in for a missing number. An indicator then follows it
    element: int | None = None  # its place in a MultiDiscrete

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def width(self) -> int:
        return len(self.labels) if self.labels else self.size + (self.fill is not None)

    @property
    def name(self) -> str:
        return ".".join(str(part) for part in (*self.path, self.element) if part is not None)


@dataclass(frozen=True)
class Schema:
    fields: tuple[Field, ...] = ()  # none, if observations are plain
    actions: tuple[Any, ...] | None = None  # the user's label of each discrete action
    mask: tuple[Path, ...] = ()  # the fields that together say which actions are allowed
    records: bool = False  # whether the fields are a table's columns
    finite: bool = False  # whether the only field is the number of a state
    originals: Any = dataclasses.field(
        default=None, compare=False, repr=False
    )  # a data frame's own cells by column; never stored

    @classmethod
    def of_spaces(cls, observation_space: spaces.Space[Any], action_space: spaces.Space[Any]) -> Schema:
        plain = isinstance(observation_space, spaces.Box | spaces.Discrete)
        fields, actions = () if plain else tuple(_fields(observation_space, ())), None
        if isinstance(action_space, spaces.MultiDiscrete) and action_space.nvec.ndim == 1:
            actions = joint_actions(
                [range(a, a + n) for a, n in zip(action_space.start, action_space.nvec, strict=True)]
            )
        return cls(fields, actions, tuple(field.path for field in fields if field.path == (MASK,)))

    @property
    def names(self) -> list[str]:
        """Of the flat columns."""
        found = []
        for field in self.fields:
            parts = [f"={label}" for label in field.labels or ()] or [
                f"[{at}]" * bool(field.shape) for at in range(field.size)
            ]
            found += [field.name + part for part in parts] + [f"{field.name} is missing"] * (field.fill is not None)
        return [self.fields[0].name] if self.finite else found

    @property
    def mask_columns(self) -> tuple[int, ...]:
        edges = np.cumsum([0, *(field.width for field in self.fields)]).tolist()
        places = {field.path: range(edges[at], edges[at + 1]) for at, field in enumerate(self.fields)}
        return tuple(column for path in self.mask for column in places[path])

    def is_flat(self, observations: Any) -> bool:
        """Whether these are rows of a Dataset already."""
        if self.finite and (labels := self.fields[0].labels) and labels[0].lstrip("-")[:1].isdigit():
            return False  # a number is then a label, not its place
        if not self.fields:
            return not (self.records and isinstance(observations, Mapping))
        if isinstance(observations, int | float | np.number):
            return True
        if isinstance(observations, list) and not all(isinstance(each, list | int | float) for each in observations):
            return False
        if not isinstance(observations, list | np.ndarray) or np.asarray(observations).dtype.kind not in "biuf":
            return False
        return self.records or np.shape(observations)[-1:] == (len(self.names),)

    def flatten(self, observations: Any, lenient: bool = False) -> tuple[np.ndarray, bool]:
        """Flat rows, and whether there was only one observation. `lenient` fills in whatever is not `familiar`."""
        if not self.fields:  # a table without observations has one state
            return np.zeros(1), True
        codes, single = self.codes(observations, lenient)
        return self.expand(torch.from_numpy(codes)).numpy(), single

    def codes(self, observations: Any, lenient: bool = False) -> tuple[np.ndarray, bool]:
        """A column for each number and each category, which is given by its place among the labels."""
        parts: list[np.ndarray] = []
        single, familiar = False, self.familiar(observations) if lenient and self.records else None
        for field in self.fields:
            values = self._pick(observations, field)
            single = values.shape == field.shape
            values = values[None] if single else values
            if values.shape[1:] != field.shape or (parts and len(values) != len(parts[0])):
                raise ValueError(
                    f"{field.name} has shape {values.shape}, which does not fit the other parts or its space"
                )
            if familiar is not None:
                values = np.where(familiar, values, field.labels[0] if field.labels else 0)
            if field.labels:
                values = cells.places(field.name, values, field.labels)
            elif self.records:
                values = cells.measurements(field.name, values, missing=field.fill is not None)
            else:
                values = columns.numbers(field.name, values)
            parts.append(values.reshape(len(values), -1))
        return np.hstack(
            parts, dtype=np.result_type(np.float32, *(part for part in parts if part.dtype.kind == "f"))
        ), single

    def familiar(self, observations: Any) -> np.ndarray:
        """For each observation, whether its categories were logged, and its gaps are in columns that had some."""
        found = np.ones(1, bool)
        for field in (field for field in self.fields if self.records and not self.is_flat(observations)):
            texts = np.array([cells.folded(cell) for cell in self._pick(observations, field).reshape(-1)])
            known = (
                np.isin(texts, [*map(cells.folded, field.labels)]) if field.labels else ~np.isin(texts, cells.MISSING)
            )
            found = found & (known | (field.fill is not None))
        return found

    def expand(self, codes: Tensor) -> Tensor:
        """From `codes` to flat rows. It is in PyTorch so that an exported policy holds it."""
        if self.finite:
            return codes[:, 0]
        parts = []
        for field, part in zip(self.fields, codes.split([field.size for field in self.fields], 1), strict=True):
            if field.labels:
                part = (part == torch.arange(len(field.labels))).to(codes.dtype)
            elif field.fill is not None:
                part = torch.cat([torch.where(part.isnan(), field.fill, part), part.isnan().to(codes.dtype)], 1)
            parts.append(part)
        return torch.cat(parts, 1)

    def nest(self, rows: np.ndarray) -> Any:
        """The inverse of `flatten`, as a batch."""
        leaves: dict[Path, list[np.ndarray]] = {}
        edges = np.cumsum([field.width for field in self.fields])[:-1]
        for field, part in zip(self.fields, np.split(rows.reshape(len(rows), -1), edges, 1), strict=True):
            if field.labels:
                values = np.array(field.labels)[part[:, 0].astype(int) if self.finite else part.argmax(1)]
            elif field.fill is not None:
                values = np.where(part[:, 1] > 0.5, np.nan, part[:, 0])
            else:
                values = part.reshape(len(rows), *field.shape)
            leaves.setdefault(field.path, []).append(values if field.element is None else values[:, None])
        return _tree({path: np.concatenate(parts, -1) for path, parts in leaves.items()})

    def describe(self) -> dict[str, Any]:
        return {name: part for name, part in asdict(replace(self, originals=None)).items() if name != "originals"}

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> Schema:
        fields = tuple(
            Field(**{name: _tuples(value) for name, value in each.items()}) for each in description["fields"]
        )
        parts: dict[str, Any] = {name: _tuples(value) for name, value in description.items()} | {"fields": fields}
        return cls(**parts)

    def _pick(self, observations: Any, field: Field) -> np.ndarray:
        if (
            isinstance(observations, list)
            and field.path
            and all(isinstance(each, Mapping | tuple) for each in observations)
        ):
            return np.array([self._pick(each, field)[()] for each in observations], object if self.records else None)
        if self.finite and not hasattr(observations, "keys"):
            return np.asarray(observations, object)
        try:
            for key in field.path:
                if self.records and key not in observations.keys():  # noqa: SIM118
                    key = _spellings(tuple(observations.keys()))[cells.folded(key)]
                observations = observations[key]
        except KeyError, IndexError, TypeError, AttributeError:
            raise ValueError(f"the observation lacks {field.name!r}") from None
        values = np.asarray(observations, object if self.records else None)
        return values if field.element is None else values[..., field.element]


def joint_actions(parts: list[Any]) -> tuple[Any, ...]:
    """Every combination of several discrete choices is one action."""
    if (count := np.prod([float(len(part)) for part in parts])) > MOST_ACTIONS:
        raise ValueError(f"there are {count:,.0f} discrete actions, and the most is {MOST_ACTIONS:,}")
    return tuple(itertools.product(*parts)) if len(parts) > 1 or isinstance(parts[0], range) else tuple(parts[0])


@functools.lru_cache(8)
def _spellings(names: tuple[Any, ...]) -> dict[str, Any]:
    return {cells.folded(name): name for name in names}


def _fields(space: spaces.Space[Any], path: Path) -> Iterator[Field]:
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces):
            yield from _fields(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for at, part in enumerate(space.spaces):
            yield from _fields(part, (*path, at))
    elif isinstance(space, spaces.Discrete):
        yield Field(path, labels=tuple(range(int(space.start), int(space.start + space.n))))
    elif isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim == 1:
        for at, (start, count) in enumerate(zip(space.start, space.nvec, strict=True)):
            yield Field(path, labels=tuple(range(start, start + count)), element=at)
    elif isinstance(space, spaces.Box | spaces.MultiBinary):
        yield Field(path, tuple(space.shape))
    else:
        raise ValueError(
            f"observations must be made of Box, Discrete, MultiDiscrete, Dict and Tuple spaces, not {space}"
        )


def _tree(leaves: dict[Path, np.ndarray]) -> Any:
    if () in leaves:
        return leaves[()]
    keys = dict.fromkeys(path[0] for path in leaves)
    parts = {key: _tree({path[1:]: leaf for path, leaf in leaves.items() if path[0] == key}) for key in keys}
    return tuple(parts.values()) if isinstance(next(iter(keys)), int) else parts


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list | tuple) else value
