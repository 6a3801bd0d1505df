"""From arguments to a config, through Hydra.

A method's settings and their defaults live in its trainer's schema alone. Its config names the trainer, and the
schema checks whatever else is set under `algo`.
"""

import difflib
import json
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
import yaml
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
    "policy",
    "reference",
    "env",
    "id",
    "dataset.id",
    "dataset.path",
    "dataset.decimal",
    "device.name",
)
RUN_CONFIG = "config.yaml"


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


def dataset_section(config: Config, data: "Dataset") -> Config:
    """As a run records it: with a path that holds from any working directory."""
    return {"path" if Path(data.name).is_absolute() else "id": data.name, **table_options(config)}


def run_folder(path: Path) -> Path:
    """A folder itself, or the one that holds a policy or a checkpoint."""
    if path.is_dir():
        return path
    return path.parent.parent if path.parent.name == "checkpoints" else path.parent


def of_run(path: str) -> Config | None:
    """The config of the run or tuning that a folder is, or that a policy or a checkpoint is in."""
    folder = run_folder(Path(path).expanduser())
    if not (folder / RUN_CONFIG).is_file():
        return None
    try:
        config = yaml.safe_load((folder / RUN_CONFIG).read_bytes())
    except yaml.YAMLError as error:
        raise ValueError(f"{folder / RUN_CONFIG} is not valid YAML: {' '.join(str(error).split())}") from error
    return (
        config if isinstance(config, dict) and isinstance(config.get("dataset"), dict) and "gamma" in config else None
    )


def inherited(path: str, arguments: list[str]) -> Config:
    """The dataset and the discount of the run that a policy is from, unless the arguments name others."""
    run, given = of_run(path), {name.partition(".")[0] for name in names_given(arguments)}
    if not Path(path).expanduser().exists():
        raise ValueError(f"{path} does not exist")
    if run is None and "dataset" not in given:
        raise ValueError(
            f"{path} is not in the folder of an `offrl train` run, so its dataset is unknown: give dataset="
        )
    return {name: run[name] for name in ("dataset", "gamma") if run and name not in given}


def invocation(command: str, **values: object) -> str:
    """A command to type next, in the form in which this one was typed."""
    script = Path(sys.argv[0])
    program = ["python", str(script.with_name(f"{command}.py"))] if script.suffix == ".py" else ["offrl", command]
    return shlex.join([*program, *(f"{name}={value}" for name, value in values.items())])


def manual(command: str, arguments: list[str]) -> str:
    text = (files(CONFIGS) / f"{command}.yaml").read_text("utf-8")
    for part in ("fitting", "judging"):
        text += (files(CONFIGS) / f"{part}.yaml").read_text("utf-8") if f"- {part}" in text else ""
    lines = [text, *(f"{group}: {', '.join(_options(group))}" for group in GROUPS if f"- {group}:" in text)]
    if chosen := [argument for argument in arguments if argument.startswith("algo=")]:
        from offrl_torch.engine.settings import CASES  # these would slow every other --help
        from offrl_torch.trainers import registry

        method = registry.trainer(compose(command, chosen)["algo"]["trainer"])
        homes = dict.fromkeys((*SHARED, *GROUPS), "") | {"hidden": "net."}
        lines.append("")
        for name, default, about in method.schema.documented():
            for case, own in method.defaults.items():
                about += f" For {CASES[case]} the default is {own[name]}." if name in own else ""
            value = json.dumps(default, separators=(",", ":")).strip('"')
            lines.append(f"{homes.get(name, 'algo.')}{name}={value}  # {about}")
    return "\n".join(lines)


def split(argument: str) -> tuple[str, str]:
    name, equals, value = argument.partition("=")
    if not equals:
        raise ValueError(f"cannot read {argument!r}: settings are written name=value")
    return name.lstrip("+"), value


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _options(group: str) -> list[str]:
    return sorted(file.name.removesuffix(".yaml") for file in (files(CONFIGS) / group).iterdir())


def _option(group: str, value: str) -> str:
    if value not in _options(group):
        hints = {"dataset": ". For a Minari id: dataset=minari dataset.id=ID", "device": ". Or: device.name=cuda:1"}
        raise ValueError(f"unknown {group} {value!r}: choose from {', '.join(_options(group))}{hints.get(group, '')}")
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
