"""A run's folder: its checkpoints, and the policy or critic that it ends with."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from offrl_torch import storage

CHECKPOINTS_KEPT = 3
LOCK, RESULT = ".lock", "result.json"


def locked(folder: Path) -> AbstractContextManager[object]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(folder / LOCK).acquire(blocking=False)
    except Timeout:
        raise ValueError(f"another run is writing to {folder}") from None


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()

    def check(self, resume: bool) -> None:
        """Raises unless a run may start, or go on, here."""
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"{self.path} is a file, and a run needs a folder")
        contents = {entry.name for entry in self.path.glob("*")} - {LOCK}
        if contents and not resume:
            raise ValueError(f"{self.path} exists and is never overwritten: choose another out, or pass resume=true")
        if contents and "checkpoints" not in contents:
            raise ValueError(f"{self.path} holds files, but no run to resume")

    @contextmanager
    def claimed(self, resume: bool) -> Iterator[None]:
        """Keeps other runs out while this one writes."""
        self.check(resume)
        with locked(self.path):
            self.check(resume)
            yield

    def start(self) -> None:
        """Marks the folder as a run's, and clears what a killed process left half written."""
        (self.path / "checkpoints").mkdir(exist_ok=True)
        for partial in (*self.path.glob(".*.partial"), *self.path.glob("checkpoints/.*.partial")):
            partial.unlink()

    def checkpoints(self) -> list[Path]:
        """Oldest first."""
        return sorted((self.path / "checkpoints").glob("step-*.safetensors"))

    def newest_checkpoint(self) -> tuple[storage.Stored | None, dict[Path, str]]:
        """The newest whole one, and what is wrong with each that is newer."""
        damaged: dict[Path, str] = {}
        for path in reversed(self.checkpoints()):
            try:
                return storage.load(path), damaged
            except storage.DamagedError as error:
                damaged[path] = str(error)
        if damaged:
            raise ValueError(f"{next(iter(damaged.values()))}, and the run has no older checkpoint that is whole")
        return None, damaged

    def save_checkpoint(self, step: int, stored: storage.Stored) -> None:
        storage.save(self.path / "checkpoints" / f"step-{step:010d}.safetensors", stored)
        for old in self.checkpoints()[:-CHECKPOINTS_KEPT]:
            old.unlink()

    def output(self, kind: str) -> Path:
        """Where the finished run keeps its "policy" or "critic"."""
        return self.path / f"{kind}.safetensors"
