"""A packed copy of a slow source's arrays. It is only ever a copy: a changed source or a damaged file is read anew."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from offrl_torch import storage

FROM_ROWS = 20_000
LAYOUT = 1  # changes when a reader would give other arrays


def cached(source: Path, read: Callable[[], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "offrl_torch"
    path, state = home / f"{hashlib.sha256(os.fsencode(source.resolve())).hexdigest()[:32]}.safetensors", _state(source)
    with suppress(OSError, ValueError):
        if (stored := storage.load(path)).description == {"source": state}:
            return {name: tensor.numpy() for name, tensor in stored.tensors.items()}
    arrays = read()
    if len(arrays["rewards"]) >= FROM_ROWS:
        with suppress(OSError):
            home.mkdir(0o700, parents=True, exist_ok=True)
            tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
            storage.save(path, storage.Stored(tensors, {"source": state}))
    return arrays


def _state(source: Path) -> str:
    """The change time cannot be set back, so an edit that keeps a file's size and date shows too."""
    digest = hashlib.sha256(bytes([LAYOUT]))
    for folder, _, names in os.walk(source):
        for name in names:
            facts = os.stat(f"{folder}/{name}")
            digest.update(os.fsencode(f"{folder}/{name} {facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns}"))
    return digest.hexdigest()
