"""From a CSV, TSV or Parquet file to a data frame, whose index is the row number that a spreadsheet shows."""

import csv
import io
from collections.abc import Collection
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv
from pyarrow import parquet

from offrl_torch.data.cells import PARQUET, TEXT, folded

LARGEST_FILE = 8 << 30
SEPARATORS = ",;\t|"
TITLE_LINES = 30


def read_frame(path: Path, needed: Collection[str]) -> pd.DataFrame:
    """A text file's cells stay text. Its header is the first line that has one of the `needed` names in it."""
    if (size := path.stat().st_size) > LARGEST_FILE:
        raise ValueError(f"it has {size / 2**30:.0f} GiB, and the most for a table is {LARGEST_FILE >> 30}: use Minari")
    try:
        frame = parquet.read_table(path).to_pandas() if path.suffix.lower() in PARQUET else _text_frame(path, needed)
    except (pa.ArrowException, csv.Error) as error:
        raise ValueError(f"it is damaged or cut off: {error}") from error
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not UTF-8 text (byte {error.start}): save it as CSV UTF-8") from error
    return frame if path.suffix.lower() in TEXT else numbered(frame)


def numbered(frame: pd.DataFrame) -> pd.DataFrame:
    """Rows count from 1, and a named index is a column like any other."""
    frame = frame.reset_index(drop=not any(frame.index.names) or bool(set(frame.index.names) & set(frame.columns)))
    return frame.set_axis(range(1, len(frame) + 1))


def _text_frame(path: Path, needed: Collection[str]) -> pd.DataFrame:
    stream = io.StringIO(path.read_text("utf-8-sig"))
    number, separator, names = _header(stream, needed)
    faults, keys = [], [str(at) for at in range(len(names))]

    def invalid(row: arrow_csv.InvalidRow) -> str:
        if row.text.strip(f'{SEPARATORS}" '):
            faults.append(f"row {number + row.number} has {row.actual_columns} cells, and the header {len(names)}")
        return "skip"

    table = arrow_csv.read_csv(
        pa.BufferReader(stream.read().encode() or b"\n"),
        arrow_csv.ReadOptions(column_names=keys, use_threads=False),
        arrow_csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=invalid
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
    )
    if faults:
        raise ValueError(f"{faults[0]}: it is cut off, or has a stray separator")
    frame = table.to_pandas().apply(lambda column: column.str.strip()).set_axis(names, axis=1)
    frame.index += number + 1
    if (
        broken := frame.apply(lambda column: column.str.contains("\n", regex=False)).any(axis=1)
    ).any() and stream.getvalue().count('"') % 2:
        raise ValueError(f"a quotation mark in row {broken.idxmax()} is never closed")
    frame = frame[(frame != "").any(axis=1)]
    frame.attrs["separator"] = separator
    return frame


def _header(stream: io.StringIO, needed: Collection[str]) -> tuple[int, str, list[str]]:
    """Its line number, separator and names. They are the first that split off the most of `needed`."""
    wanted, found = set(map(folded, needed)), []
    for number in range(1, TITLE_LINES + 1):
        line = stream.readline()
        for separator in SEPARATORS:
            names = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            found.append(
                (len(wanted & set(map(folded, names))) * (len(names) > 1), -number, separator, names, stream.tell())
            )
    matches, number, separator, names, end = max(found, key=lambda each: each[:2])
    if matches:
        stream.seek(end)
        return -number, separator, names
    if not stream.getvalue().strip():
        raise ValueError("it is empty")
    raise ValueError(f"no line at its top has a column {' or '.join(needed)}: name yours, as columns.reward=revenue")
