"""The cells of a table or of one record, as numbers, flags or labels."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from offrl_torch.data import columns

TEXT, PARQUET = (".csv", ".tsv", ".txt"), (".parquet", ".pq")  # the files that hold tables
MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "nat", "-", "?", ".")  # in a column of numbers
TRUE, FALSE = ("true", "yes", "y", "t"), ("false", "no", "n", "f")


def folded(cell: Any) -> str:
    """What two spellings of one name share."""
    if cell is None or type(cell).__name__ in ("NAType", "NaTType") or cell != cell:
        return ""
    if isinstance(cell, tuple | list):
        return "\0".join(map(folded, cell))
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        cell = int(cell)
    return " ".join(str(cell).split()).casefold()


def places(name: str, values: np.ndarray, labels: Sequence[Any]) -> np.ndarray:
    """Where each value, or each row of values, is among the labels."""
    known = {folded(label): at for at, label in enumerate(labels)}
    spelt = {label: at for at, label in enumerate(labels) if isinstance(label, str)}  # "a" and "A" may both be labels

    def place(value: Any) -> int:
        return spelt[value] if isinstance(value, str) and value in spelt else known.get(folded(value), -1)

    if values.dtype.kind == "O":
        found = np.array([*map(place, values.tolist())], int)
    else:
        kinds, which = np.unique(values, return_inverse=True, axis=0)
        found = np.array([*map(place, kinds.tolist())], int)[which.ravel()]
    shown = ", ".join(map(repr, labels[:8])) + ", ..." * (len(labels) > 8)
    columns.refuse(name, values, found < 0, f"is not among {shown}")
    return found


def typed(labels: Sequence[str]) -> Sequence[Any]:
    """Labels that are all flags, or all numbers in their plainest spelling, go back to the user as such."""
    if {label.lower() for label in labels} <= {"true", "false"}:
        return [label.lower() == "true" for label in labels]
    if all(re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", label) for label in labels) and len(set(map(float, labels))) == len(
        labels
    ):
        return [*map(float if "." in "".join(labels) else int, labels)]
    return labels


def measurements(name: str, values: np.ndarray, missing: bool) -> np.ndarray:
    """NaN stands for a missing one, where `missing` allows that."""
    try:
        numbers = values.astype(float)
    except TypeError, ValueError:
        numbers = np.array([_number(name, row, cell) for row, cell in enumerate(values)])
    if not missing:
        columns.refuse(name, values, np.isnan(numbers), "is missing, which it never was in the logs")
    columns.numbers(name, np.nan_to_num(numbers, nan=0, posinf=np.inf, neginf=-np.inf))
    return numbers


def _number(name: str, row: int, cell: Any) -> float:
    if (text := folded(cell)) in (*MISSING, *TRUE, *FALSE):
        return np.nan if text in MISSING else float(text in TRUE)
    try:
        return float(text)
    except ValueError:
        raise columns.CellError(name, row, f"{cell!r} is not a number") from None
