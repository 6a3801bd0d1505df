"""What a table's column holds: numbers, flags, times or labels."""

import numpy as np
import pandas as pd

from offrl_torch.data import cells, columns

NUMBER = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf|infinity)"
WHOLE = r"[+-]?\d{1,18}|1\d{18}"
FRACTION = r"[+-]?\d*{}\d+(?:[eE][+-]?\d+)?"
THOUSANDS = r"[+-]?[1-9]\d{{0,2}}(?:{}\d{{3}})+(?:{}\d+)?"
DRESSED = r"[-−+(<>$€£ ]*\d[\d.,'\s\xa0\u202f]*[%$€£) -]*|\d+[-/.]\d+[-/.]\d+.*|[\[{].*"  # or a date, or a list as text
WITH_UNIT = r"[-−+<>]?\d[\d.,]* ?\D{1,12}"
MOST_CATEGORIES, MOST_DOSES = 1000, 20  # more labels like "5 mg" than that are measurements
MARKS = {".": r"\.", ",": ","}


class Parser:
    def __init__(self, frame: pd.DataFrame, decimal: str | None, separator: str | None) -> None:
        """`frame` holds the columns that may be numbers. Together they may show the decimal mark."""
        texts = [self.text(frame[name]) for name in frame if not pd.api.types.is_numeric_dtype(frame[name])]
        shown = {mark for text in texts for mark in _marks_shown(text)}
        self.decimal, self.semicolons = decimal, separator == ";"
        self.shown = shown.pop() if len(shown) == 1 and separator not in (",", None) else None

    def text(self, column: pd.Series) -> pd.Series:
        if not pd.api.types.is_string_dtype(column) or column.dtype == object:
            column = column.astype(object).map(_plain)
        return column.astype("string").fillna("").str.strip()

    def numbers(self, column: pd.Series, needed: bool = True) -> np.ndarray | None:
        """With NaN for missing cells, and as integers if all were written so. None for labels, unless `needed`."""
        if isinstance(column.dtype, pd.CategoricalDtype) and not needed:
            return None
        column = column.dt.total_seconds() if column.dtype.kind == "m" else column
        if pd.api.types.is_numeric_dtype(column):
            whole = column.dtype.kind in "iub" and not column.isna().any()
            return column.to_numpy(np.int64) if whole else column.to_numpy(float, na_value=np.nan)
        given = self.text(column)
        text = given.str.lower()
        missing = text.isin(cells.MISSING)
        if (missing | text.isin((*cells.TRUE, *cells.FALSE))).all() and (needed or text.isin(("true", "false")).any()):
            flags = text.isin(cells.TRUE).to_numpy(np.int64)
            return np.where(missing, np.nan, flags) if missing.any() else flags
        text = self._with_points(text)
        readable = text.str.fullmatch(NUMBER)
        if (bad := ~readable & ~missing).any():
            numeric = (
                readable
                | given.str.fullmatch(DRESSED)
                | (given.str.fullmatch(WITH_UNIT) & (given.nunique() > MOST_DOSES))
            )
            if not needed and numeric[~missing].mean() < 0.5:
                return None
            row, hint = int(bad.to_numpy().argmax()), "" if needed else ", or name the column in categories="
            cause = f"{given.iloc[row]!r} is not a plain number. Mend it, pass decimal= if its mark is in doubt{hint}"
            raise columns.CellError(str(column.name), row, cause)
        if not missing.any() and text.str.fullmatch(WHOLE).all():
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

    def identifiers(self, column: pd.Series) -> np.ndarray:
        text = self.text(column).to_numpy(str)
        columns.refuse(str(column.name), text, text == "", "(a blank) names nothing")
        return text

    def times(self, column: pd.Series) -> np.ndarray:
        """Numbers, or dates in ISO 8601, which alone are never ambiguous."""
        dated = r"\d[-/.:]\d+[-/.:]\d|[a-zA-Z]{3}"
        if column.dtype.kind in "iufm" or (
            column.dtype.kind != "M" and not self.text(column).str.contains(dated).any()
        ):
            return self.required(column)
        times = pd.to_datetime(column, format="ISO8601", utc=True, errors="coerce")
        bad = times.isna().to_numpy()
        columns.refuse(str(column.name), column.to_numpy(), bad, "is not a time like 2024-12-31 13:45")
        return times.dt.tz_localize(None).to_numpy()

    def labels(self, *parts: pd.Series, most: int = MOST_CATEGORIES) -> tuple[str, ...]:
        """Spellings that differ in case or spacing are one label, under the most common of them."""
        counts = pd.concat([self.text(part) for part in parts]).value_counts().sort_index().sort_values(kind="stable")
        if len(found := {cells.folded(label): label for label in counts.index}) > most:
            raise ValueError(
                f"column {parts[0].name} has {len(found):,} labels, and the most is {most:,}: leave it out"
            )
        return tuple(found[key] for key in sorted(found))

    def _with_points(self, text: pd.Series) -> pd.Series:
        """Rewrites numbers with a decimal point and no grouping. One whose reading is in doubt becomes unreadable."""
        own = _marks_shown(text)
        mark = self.decimal or (own.pop() if len(own) == 1 else self.shown)
        if mark is None:  # 1.234 is a fraction, except in the files of those who write 1,234 for that
            return (
                text.mask(text.str.contains(".", regex=False) & self.semicolons & ~text.isin(cells.MISSING), "??")
                if not own
                else text
            )
        other = "," if mark == "." else "."
        if text.str.contains(other, regex=False).any():
            grouped = text.str.fullmatch(THOUSANDS.format(MARKS[other], MARKS[mark]))
            text = text.mask(text.str.contains(other, regex=False) & ~grouped, "??").str.replace(other, "", regex=False)
        return text.str.replace(",", ".", regex=False)


def _marks_shown(text: pd.Series) -> set[str]:
    """The marks that some cell can only be using as a decimal one."""
    shown = set()
    for mark, other in (".,", ",."):
        if len(cases := text[text.str.contains(mark, regex=False)]):
            fractions = cases.str.fullmatch(FRACTION.format(MARKS[mark])) | cases.str.fullmatch(
                THOUSANDS.format(MARKS[other], MARKS[mark])
            )
            if (fractions & ~cases.str.fullmatch(THOUSANDS.format(MARKS[mark], MARKS[other]))).any():
                shown.add(mark)
    return shown


def _plain(cell: object) -> object:
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell
