"""From arguments to a config, through Hydra.

A method's settings and their defaults live in its trainer's schema alone. Its config names the trainer, and the
schema checks whatever else is set under `algo`.
"""

import difflib
import shlex
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

import offrl_torch

if TYPE_CHECKING:
    from offrl_torch.data.dataset import Dataset

Config = dict[str, Any]
CONFIGS = "offrl_torch.configs"
GROUPS = ("algo", "dataset", "net", "device")
SHARED = ("steps", "seed", "gamma", "compile", "precision")  # trainers' settings that are typed without a group
OPEN_GROUPS = ("algo", "estimator")  # their names are checked by a trainer's schema
TEXT = (
    "out",
    "checkpoint",
    "against",
    "policy",
    "reference",
    "env",
    "id",
    "dataset.id",
    "dataset.path",
    "dataset.decimal",
    "device.name",
)


@contextmanager
def composing() -> Iterator[None]:
    try:
        with hydra.initialize_config_module(CONFIGS, version_base=None):
            yield
    except (HydraException, OmegaConfBaseException) as error:
        raise ValueError(f"cannot read the settings: {str(error).splitlines()[0]}") from error


def compose(command: str, arguments: list[str]) -> Config:
    pairs = [split(argument) for argument in arguments]
    groups = [f"{name}={_option(name, value)}" for name, value in pairs if name in GROUPS]
    with composing():
        known = _names(_plain(hydra.compose(command, groups), resolve=False))
        overrides = [_override(name, value, known) for name, value in pairs if name not in GROUPS]
        return _plain(hydra.compose(command, groups + overrides), resolve=True)


def names_given(arguments: list[str]) -> list[str]:
    return [split(argument)[0] for argument in arguments]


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
    return shared_settings(config) | {name: value for name, value in config[group].items() if name != "trainer"}


def out_folder(config: Config, name: str) -> Path:
    fresh = f"runs/{name}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
    return Path(config["out"] or fresh).expanduser()


def dataset(config: Config) -> "Dataset":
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


def split(argument: str) -> tuple[str, str]:
    name, equals, value = argument.partition("=")
    if not equals:
        raise ValueError(f"cannot read {argument!r}: settings are written name=value")
    return name.lstrip("+"), value


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def options(group: str) -> list[str]:
    return sorted(file.name.removesuffix(".yaml") for file in (files(CONFIGS) / group).iterdir())


def _option(group: str, value: str) -> str:
    if value not in options(group):
        hints = {"dataset": ". For a Minari id: dataset=minari dataset.id=ID", "device": ". Or: device.name=cuda:1"}
        raise ValueError(f"unknown {group} {value!r}: choose from {', '.join(options(group))}{hints.get(group, '')}")
    return value


def _override(name: str, value: str, known: list[str]) -> str:
    if name.partition(".")[0] in OPEN_GROUPS and name.partition(".")[0] in known and name != "algo.trainer":
        return f"++{name}={value}"
    if name not in known or name == "algo.trainer":
        close = difflib.get_close_matches(name, known, 1)
        hint = f"did you mean {close[0]!r}?" if close else "see --help"
        if name.startswith(("dataset.path", "dataset.columns.", "dataset.ends")) and "dataset.path" not in known:
            hint = "use it with dataset=file"
        raise ValueError(f"unknown setting {name!r}: {hint}")
    is_text = name in TEXT or (name.startswith("dataset.columns.") and not value.startswith("["))
    if is_text and value != "null" and value[:1] not in ("'", '"'):  # a path stays as typed, whatever is in it
        return f"{name}={quoted(value)}"
    return f"{name}={value}"


def _names(config: Config) -> list[str]:
    inner = [f"{name}.{part}" for name, value in config.items() if isinstance(value, dict) for part in _names(value)]
    return [*config, *inner]


def _plain(config: Any, resolve: bool) -> Any:
    return OmegaConf.to_container(config, resolve=resolve)
