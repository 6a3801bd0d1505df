"""A packed copy of a slow source's arrays. It is only ever a copy: a changed source or a damaged file is read anew."""

import hashlib
import os
import tempfile
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

FROM_ROWS = 20_000
UNREADABLE = OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile
LAYOUT = 1  # changes when a reader would give other arrays


def cached(source: Path, read: Callable[[], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "offrl_torch"
    path, state = home / f"{hashlib.sha256(os.fsencode(source.resolve())).hexdigest()[:32]}.npz", _state(source)
    with suppress(*UNREADABLE), np.load(path) as stored:
        if stored["source"] == state:
            return {name: stored[name] for name in stored if name not in ("source", "folder")}
    arrays = read()
    if len(arrays["rewards"]) >= FROM_ROWS:
        with suppress(OSError):
            home.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=home) as scratch:
                np.savez(
                    partial := Path(scratch) / path.name,
                    source=state,
                    folder=os.fspath(source.resolve()),
                    allow_pickle=False,
                    **arrays,
                )
                partial.replace(path)
            _prune(home)
    return arrays


def _prune(home: Path) -> None:
    """Data that their owner deleted must not live on here."""
    for path in home.glob("*.npz"):
        with suppress(*UNREADABLE):
            with np.load(path) as stored:
                wanted = "folder" in stored and Path(str(stored["folder"])).exists()
            if not wanted:
                path.unlink()


def _state(source: Path) -> str:
    """The change time cannot be set back, so an edit that keeps a file's size and date shows too."""
    digest = hashlib.sha256(bytes([LAYOUT]))
    for folder, _, names in os.walk(source):
        for name in names:
            facts = os.stat(f"{folder}/{name}")
            digest.update(os.fsencode(f"{folder}/{name} {facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns}"))
    return digest.hexdigest()
