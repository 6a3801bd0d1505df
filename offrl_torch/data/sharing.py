"""Lets the workers on a machine hold one copy of each large array: equal arrays map the same file."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import numpy as np

FROM_BYTES = 1 << 20
_FOLDER: ContextVar[Path | None] = ContextVar("folder", default=None)


@contextmanager
def sharing(folder: Path) -> Iterator[None]:
    """Whoever names the folder removes it when the workers are done."""
    token = _FOLDER.set(folder)
    try:
        yield
    finally:
        _FOLDER.reset(token)


def shared(array: np.ndarray) -> np.ndarray:
    """The array itself, or within `sharing` an equal one that is mapped copy-on-write."""
    folder = _FOLDER.get()
    if folder is None or array.nbytes < FROM_BYTES or array.dtype.hasobject:
        return array
    digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode())
    digest.update(np.ascontiguousarray(array).data)
    path = folder / f"{digest.hexdigest()}.npy"
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if not path.exists():
        with tempfile.NamedTemporaryFile(dir=folder) as partial:
            np.save(partial, array)
            partial.flush()
            os.fsync(partial.fileno())
            with suppress(OSError):  # the first worker's file stays, so that all map that one
                os.link(partial.name, path)
    return np.asarray(np.load(path, "c")) if path.exists() else array  # some file systems have no links
