"""What the commands read from a config."""

import shlex
import sys
import time
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Any

import offrl_torch

if TYPE_CHECKING:
    from offrl_torch.data.dataset import Dataset

from offrl_torch.cli.composing import SHARED, Config


def required(config: Config, name: str, meaning: str) -> Any:
    if config[name] is None:
        raise ValueError(f"{name} is missing: give {meaning}")
    return config[name]


def shared_settings(config: Config) -> dict[str, Any]:
    """Those that every trainer has. What is null keeps the trainer's default."""
    shared = {name: config[name] for name in SHARED}
    shared |= {"net": config["net"]["kind"], "hidden": config["net"].get("hidden"), "device": config["device"]["name"]}
    return {name: value for name, value in shared.items() if value is not None}


def settings(config: Config, group: str) -> dict[str, Any]:
    """A trainer's keyword arguments."""
    shared, own = shared_settings(config), {name: value for name, value in config[group].items() if name != "trainer"}
    return shared | own | {name: shared[name] for name in ("steps", "hidden") if name in shared}


def out_folder(config: Config, name: str) -> Path:
    fresh = f"runs/{name}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
    return Path(config["out"] or fresh).expanduser()


def dataset(config: Config) -> Dataset:
    name = "path" if "path" in config["dataset"] else "id"
    if (source := config["dataset"][name]) is None:
        raise ValueError(f"dataset.{name} is missing: say which dataset to open")
    if name == "path" and not Path(source).expanduser().exists():
        raise ValueError(f"unknown dataset: {source} does not exist")
    return offrl_torch.load_dataset(Path(source) if name == "path" else source, **table_options(config))


def table_options(config: Config) -> dict[str, Any]:
    options = {name: value for name, value in config["dataset"].items() if name not in ("path", "id")}
    options["columns"] = {role: name for role, name in (options.get("columns") or {}).items() if name is not None}
    return {name: value for name, value in options.items() if value}


def invocation(command: str, **values: object) -> str:
    """A command to type next, in the form in which this one was typed."""
    script = Path(sys.argv[0])
    program = ["python", str(script.with_name(f"{command}.py"))] if script.suffix == ".py" else ["offrl", command]
    return shlex.join([*program, *(f"{name}={value}" for name, value in values.items())])
