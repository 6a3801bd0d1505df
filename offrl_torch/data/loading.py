"""From a name to a Dataset."""

import os
from pathlib import Path
from typing import Any

import minari

from offrl_torch.data import builtin, cells, hdf5, minari_io
from offrl_torch.data.dataset import Dataset


def load_dataset(source: Any, **table: Any) -> Dataset:
    """Opens a built-in dataset, a table, a data frame, a flat HDF5 file, a Minari folder or a Minari id.

    An id that is not local is downloaded. `columns`, `ends`, `categories` and `decimal` say how to read a table.
    """
    if odd := set(table) - {"columns", "ends", "categories", "decimal"}:
        raise ValueError(f"unknown option {min(odd)!r}: the options are columns, ends, categories and decimal")
    is_frame = hasattr(source, "iloc")
    if not is_frame and not isinstance(source, str | os.PathLike):
        raise ValueError(f"a dataset must be a name, a path or a pandas data frame, not {type(source).__name__}")
    if is_frame or Path(source).suffix.lower() in (*cells.TEXT, *cells.PARQUET):
        from offrl_torch.data import tables  # pandas is slow to import

        if not is_frame and not Path(source).expanduser().is_file():
            raise ValueError(f"unknown dataset: {source} does not exist")
        return tables.read(source if is_frame else Path(source).expanduser(), **table)
    if table:
        raise ValueError(f"{min(table)} is for tables, and {source} is not one")
    name = os.fspath(source)
    if isinstance(source, str) and (recipe := builtin.find(name)):
        builtin.ensure_logged(recipe)
        return minari_io.read(minari_io.local_folder(recipe.dataset_id), name)
    path = Path(name).expanduser()
    if path.is_dir():
        return minari_io.read(path, str(path.resolve()))
    if path.exists():
        if path.suffix.lower() in hdf5.SUFFIXES:
            return hdf5.read(path)
        raise ValueError(f"{name} is a file of an unknown kind: save it as .csv, .tsv, .parquet or .hdf5")
    unknown = f"unknown dataset {name!r}: it is not a folder, not built in ({', '.join(builtin.RECIPES)})"
    try:
        folder = minari_io.local_folder(name)
    except ValueError as error:
        raise ValueError(f"{unknown}, and not a Minari id such as mujoco/hopper/medium-v0") from error
    if not folder.exists():
        try:
            minari.download_dataset(name)
        except Exception as error:  # each of Minari's remotes raises the errors of its own client
            cause = " ".join(str(error).split())
            raise ValueError(f"{unknown}, not in Minari's local store, and its download failed: {cause}") from error
    return minari_io.read(folder, name)
