"""The one stored format: tensors and a JSON description in a safetensors file, with a version and a checksum."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import safetensors.torch
import torch

FORMAT_VERSION = 5


class DamagedError(ValueError):
    """A file is not as it was written."""


class Stored(NamedTuple):
    tensors: dict[str, torch.Tensor]
    description: dict[str, Any]

    def under(self, prefix: str) -> dict[str, torch.Tensor]:
        """The tensors whose names start with `prefix`, without it."""
        return {name.removeprefix(prefix): value for name, value in self.tensors.items() if name.startswith(prefix)}

    def merged(self, *others: Stored) -> Stored:
        parts = (self, *others)
        tensors = {name: value for part in parts for name, value in part.tensors.items()}
        return Stored(tensors, {name: value for part in parts for name, value in part.description.items()})


def write_atomically(path: Path, content: bytes) -> None:
    """Leaves at `path` either what was there or all of `content`, whenever the process dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with naming(path), partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        with naming(path):
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """The system's error for a full disk names no file."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, f"cannot write {path}: {error.strerror}") from error


def save(path: Path, stored: Stored) -> None:
    tensors = {
        name: value.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, value in stored.tensors.items()
    }
    description = json.dumps(stored.description)
    header = {"offrl_format": str(FORMAT_VERSION), "description": description, "sha256": _digest(tensors, description)}
    write_atomically(path, safetensors.torch.save(tensors, header))


def load(path: Path) -> Stored:
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise DamagedError(f"{path} is damaged, or was not written by offrl_torch: {error}") from error
    version, description = header.get("offrl_format", ""), header.get("description", "")
    if not version.isdecimal() or not int(version):
        raise DamagedError(f"{path} is damaged, or was not written by offrl_torch")
    if int(version) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}: upgrade offrl_torch. "
            "If this release wrote it, it is damaged"
        )
    if header.get("sha256") != _digest(tensors, description):
        raise DamagedError(f"{path} is damaged: its checksum does not match its contents")
    return Stored(tensors, json.loads(description))


def digest(stored: Stored) -> str:
    return _digest(stored.tensors, json.dumps(stored.description))


def _digest(tensors: dict[str, torch.Tensor], description: str) -> str:
    digest = hashlib.sha256(description.encode())
    for name, value in sorted(tensors.items()):
        digest.update(f"{name}{value.dtype}{list(value.shape)}".encode())
        digest.update(value.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
