"""What the jobs of a sweep or a tuning share: a folder that remembers its question, and a fixed number of threads."""

import json
import re
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from offrl_torch import storage
from offrl_torch.data.sharing import sharing
from offrl_torch.engine.run_folder import locked

PLAN = "plan.json"
SHARED = ".shared"
LONGEST_NAME = 120


def folder_name(algo: str, settings: dict[str, Any]) -> str:
    name = re.sub(r"[^\w.=+-]+", "_", "-".join([algo, *(f"{name}={value}" for name, value in settings.items())]))
    return name if len(name) <= LONGEST_NAME else f"{name[:LONGEST_NAME]}-{zlib.crc32(name.encode()):08x}"


@contextmanager
def planned(folder: Path, plan: dict[str, dict[str, Any]]) -> Iterator[None]:
    """Holds a folder of jobs. The plan has the facts of each subfolder, which are fixed by its first checkpoint."""
    if folder.is_file():
        raise ValueError(f"{folder} is a file, and the jobs need a folder")
    if any(folder.glob("[!.]*")) and not (folder / PLAN).is_file():
        raise ValueError(f"{folder} exists and is never overwritten: choose another out")
    with locked(folder):
        plan = json.loads(json.dumps(plan))
        before = json.loads((folder / PLAN).read_bytes())["folders"] if (folder / PLAN).is_file() else {}
        for part in sorted(plan.keys() & before.keys()):
            changed = sorted(
                name for name in plan[part] | before[part] if plan[part].get(name) != before[part].get(name)
            )
            if changed and any((folder / part).rglob("*.safetensors")):
                was = before[part].get(changed[0], "the default")
                raise ValueError(f"{folder / part} was started with another {changed[0]} ({was}): choose another out")
        storage.write_atomically(folder / PLAN, json.dumps({"format": 1, "folders": before | plan}, indent=2).encode())
        try:
            yield
        finally:
            shutil.rmtree(folder / SHARED, ignore_errors=True)


@contextmanager
def working(threads: int, shared: Path | None = None) -> Iterator[None]:
    """Rounding depends on the number of threads, so it is the same wherever a job runs."""
    before = torch.get_num_threads()
    try:
        torch.set_num_threads(threads)
        with threadpool_limits(threads), sharing(shared) if shared else nullcontext():
            yield
    finally:
        torch.set_num_threads(before)
