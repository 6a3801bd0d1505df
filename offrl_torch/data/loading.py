"""From a name to a Dataset."""

import os
from pathlib import Path

import minari

from offrl_torch.data import builtin, minari_io
from offrl_torch.data.dataset import Dataset


def load_dataset(source: str | os.PathLike[str]) -> Dataset:
    """Opens a built-in dataset, a Minari folder or a Minari id. An id that is not local is downloaded."""
    name = os.fspath(source)
    if isinstance(source, str) and (recipe := builtin.find(name)):
        builtin.ensure_logged(recipe)
        return minari_io.read(minari_io.local_folder(recipe.dataset_id), name)
    path = Path(name).expanduser()
    if path.is_dir():
        return minari_io.read(path, str(path.resolve()))
    if path.exists():
        raise ValueError(f"{name} is a file: give a Minari dataset's folder, or build one with Dataset.from_arrays")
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
