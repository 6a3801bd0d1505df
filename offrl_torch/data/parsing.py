"""What a table's column holds: numbers, flags, times or labels."""

import numpy as np
import pandas as pd

from offrl_torch.data import cells, columns

COMMA = r"[+-]?\d*,\d+(?:[eE][+-]?\d+)?"
GROUPED = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"  # which may also be thousands
NUMBER = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf|infinity)"
DRESSED = (
    r"[-−+($€£ ]*\d[\d.,'\s\xa0\u202f]*[%$€£) -]*|\d+[-/.]\d+[-/.]\d+.*"  # a number with a unit or grouping, or a date
)
MOST_CATEGORIES = 1000


class Parser:
    def __init__(self, frame: pd.DataFrame, decimal: str | None) -> None:
        """`frame` holds the columns that may be numbers, from which the decimal mark is found."""
        texts = [frame[name].dropna().astype(str) for name in frame if not pd.api.types.is_numeric_dtype(frame[name])]
        commas = [
            column[column.str.fullmatch(COMMA)] for column in texts if column.str.contains(",", regex=False).any()
        ]
        self.comma = decimal == "," or (
            decimal is None and any(not each.str.fullmatch(GROUPED).all() for each in commas)
        )
        self.grouping = decimal == "."

    def text(self, column: pd.Series) -> pd.Series:
        if not pd.api.types.is_string_dtype(column) or column.dtype == object:
            column = column.astype(object).map(
                lambda cell: int(cell) if isinstance(cell, float) and cell.is_integer() else cell
            )
        return column.astype("string").fillna("").str.strip()

    def numbers(self, column: pd.Series, needed: bool = True) -> np.ndarray | None:
        """With NaN for missing cells, and as integers if all were written so. None for labels, unless `needed`."""
        if isinstance(column.dtype, pd.CategoricalDtype) and not needed:
            return None
        if pd.api.types.is_numeric_dtype(column):
            whole = column.dtype.kind in "iub" and not column.isna().any()
            return (
                column.to_numpy(np.int64)
                if whole
                else column.to_numpy(np.float32 if column.dtype == np.float32 else float, na_value=np.nan)
            )
        given = self.text(column)
        text = given.str.lower()
        missing = text.isin(cells.MISSING)
        if (missing | text.isin((*cells.TRUE, *cells.FALSE))).all() and (needed or text.isin(("true", "false")).any()):
            flags = text.isin(cells.TRUE).to_numpy(np.int64)
            return np.where(missing, np.nan, flags) if missing.any() else flags
        if self.comma:
            text = text.mask(text.str.contains(".", regex=False), "?.").str.replace(",", ".")
        elif self.grouping:
            text = text.str.replace(r"(\d),(\d{3})", r"\1\2", regex=True)
        readable = text.str.fullmatch(NUMBER)
        if (bad := ~readable & ~missing).any():
            numeric = (readable | given.str.fullmatch(DRESSED))[~missing]
            if not needed and numeric.mean() <= 0.5:
                return None
            row, mark = int(bad.to_numpy().argmax()), "," if self.comma else "."
            raise columns.CellError(
                str(column.name),
                row,
                f"{given.iloc[row]!r} is not a plain number with the decimal mark {mark!r}. Mend it, pass decimal="
                + ("" if needed else ", or name the column in categories="),
            )
        if not missing.any() and text.str.fullmatch(r"[+-]?\d{1,15}").all():
            return text.str.removeprefix("+").astype("int64[pyarrow]").to_numpy(np.int64)
        return text.mask(missing).astype("double[pyarrow]").to_numpy(float, na_value=np.nan)

    def required(self, column: pd.Series) -> np.ndarray:
        values = self.numbers(column)
        assert values is not None
        columns.refuse(str(column.name), values, np.isnan(values), "is missing")
        return columns.numbers(str(column.name), values)

    def flags(self, column: pd.Series) -> np.ndarray:
        """A blank cell is false."""
        return columns.flags(str(column.name), np.nan_to_num(np.asarray(self.numbers(column))))

    def times(self, column: pd.Series) -> np.ndarray:
        """Numbers, or dates in ISO 8601, which alone are never ambiguous."""
        if column.dtype.kind != "M" and not self.text(column).str.contains(r"\d[-/.:]\d+[-/.:]\d|[a-zA-Z]{3}").any():
            return self.required(column)
        times = pd.to_datetime(column, format="ISO8601", utc=True, errors="coerce")
        columns.refuse(
            str(column.name), column.to_numpy(), times.isna().to_numpy(), "is not a time like 2024-12-31 13:45"
        )
        return times.dt.tz_localize(None).to_numpy()

    def labels(self, *parts: pd.Series, most: int = MOST_CATEGORIES) -> tuple[str, ...]:
        """Spellings that differ in case or spacing are one label, under the most common of them."""
        counts = pd.concat([self.text(part) for part in parts]).value_counts().sort_index().sort_values(kind="stable")
        if len(found := {cells.folded(label): label for label in counts.index}) > most:
            raise ValueError(
                f"column {parts[0].name} has {len(found):,} labels, and the most is {most:,}: leave it out"
            )
        return tuple(found[key] for key in sorted(found))
