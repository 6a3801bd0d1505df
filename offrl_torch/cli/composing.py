"""From arguments to a config, through Hydra."""

import argparse
import difflib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

Config = dict[str, Any]
CONFIGS = "offrl_torch.configs"
GROUPS = ("algo", "dataset", "net", "device")
SHARED = ("steps", "seed", "gamma", "compile", "precision")  # trainers' settings that are typed without a group
FILES = ("experiment", *GROUPS)  # the settings whose values name config files
WITH_A_POLICY = {"BRM": "brm_estimator", "ModelBased": "model_estimator", "BiLevel": "bilevel_interval"}
OPEN_GROUPS = ("algo", "estimator")  # their names are checked by a trainer's schema
TEXT = ("out", "checkpoint", "against", "policy", "reference", "env", "id", "device.name")
HEADER = " An experiment's first line must be `# @package _global_`"
DATASET_TEXT = ("dataset.id", "dataset.path", "dataset.decimal")


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, argparse.ArgumentError, yaml.YAMLError) as error:
        cause = " ".join(str(error).split()) if isinstance(error, yaml.YAMLError) else str(error).splitlines()[0]
        raise ValueError(f"cannot read the settings: {cause}{HEADER * ('@experiment' in cause)}") from error


def flags(command: str, arguments: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """Hydra's, and the other arguments."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--config-name", "-cn", default=command, type=lambda name: name.removesuffix(".yaml"))
    parser.add_argument("--config-dir", "-cd", type=lambda path: Path(path).expanduser().resolve())
    parser.add_argument("--cfg", "-c", choices=["job", "hydra", "all"])
    parser.add_argument("--resolve", action="store_true")
    with plain_errors():
        found, others = parser.parse_known_args(arguments)
    if found.config_dir and not found.config_dir.is_dir():
        raise ValueError(f"--config-dir {found.config_dir} is not a folder")
    return found, others


def file_flags(options: argparse.Namespace) -> list[str]:
    """Those that choose config files, as a job in another folder must be given them."""
    return [f"--config-name={options.config_name}", *[f"--config-dir={options.config_dir}"] * bool(options.config_dir)]


def composed(name: str, folder: Path | None, overrides: list[str], with_hydra: bool = False) -> Any:
    with _searching(name, folder) as searched:
        return hydra.compose(name, searched + overrides, with_hydra)


@contextmanager
def _searching(name: str, folder: Path | None) -> Iterator[list[str]]:
    """Starts Hydra, and gives the override for a second place to search. A primary config must be in the first."""
    first: Any
    with plain_errors():
        if folder and (folder / f"{name}.yaml").is_file():
            first, second = hydra.initialize_config_dir(str(folder), version_base=None), f"pkg://{CONFIGS}"
        else:
            first, second = hydra.initialize_config_module(CONFIGS, version_base=None), f"file://{folder}"
        with first:
            yield [f"hydra.searchpath=[{quoted(second)}]"] if folder else []


def compose(command: str, arguments: list[str]) -> Config:
    """Under "given" are the names that were typed or that a user's file changed. A shared setting that is not among
    them is null, which leaves it to the library."""
    config, given = _compose(command, arguments)
    config = _plain(config, resolve=True)
    unset = [name for name in (*SHARED, "holdout") if name not in given and "compile" in config]
    return config | dict.fromkeys(unset) | {"given": given}


def shown(command: str, arguments: list[str]) -> str:
    """For --cfg."""
    options = flags(command, arguments)[0]
    config = _compose(command, arguments, options.cfg != "job")[0]
    with plain_errors():
        return OmegaConf.to_yaml({"hydra": config.hydra} if options.cfg == "hydra" else config, resolve=options.resolve)


def _compose(command: str, arguments: list[str], with_hydra: bool = False) -> tuple[Any, dict[str, Any]]:
    options, arguments = flags(command, arguments)
    name, folder, typed = options.config_name, options.config_dir, dict(map(split, arguments))
    chosen_files = [_file(name, value, folder) for name, value in typed.items() if name in FILES]
    base = composed(name, folder, chosen_files, with_hydra=True)
    chosen = _leaves({key: value for key, value in _plain(base).items() if key != "hydra"})
    from_files = folder or name != command or "experiment" in typed
    given = (_set_by_files(command, name, folder, base, chosen) if from_files else {}) | typed
    overrides = [_override(name, value, list(chosen)) for name, value in typed.items() if name not in FILES]
    config = composed(name, folder, chosen_files + overrides, with_hydra)
    with open_dict(config):
        for group, key in (("dataset", "id"), ("net", "kind"), ("device", "name")) if from_files else ():
            chose = group in typed and f"{group}.{key}" not in typed  # a typed choice overrules a file's
            if value := chose and composed(command, folder, [f"{group}={typed[group]}"])[group].get(key):
                config[group] = {key: value} if group == "dataset" else {**config[group], key: value}
        for key, home in (("steps", config), ("hidden", config.get("net"))):
            if f"algo.{key}" in typed:
                home[key] = None
        if command == "train" and config.policy and (estimator := WITH_A_POLICY.get(config.algo.trainer)):
            own = {key: config.algo[key] for key in {name.split(".")[1] for name in given if name.startswith("algo.")}}
            config.algo = _algo(estimator) | own
    return config, given


def _set_by_files(command: str, name: str, folder: Path | None, base: Any, chosen: Config) -> Config:
    """What the user's files state, and whatever else differs from the package's own."""
    choices, usual = base.hydra.runtime.choices, composed(command, None, [], with_hydra=True).hydra.runtime.choices
    groups = {
        group: choices[group] for group in GROUPS if group in usual and choices.get(group, usual[group]) != usual[group]
    }
    packaged = {group: choice for group, choice in groups.items() if choice in options(group)}
    packaged |= [("algo", algo) for algo in options("algo") if _algo(algo)["trainer"] == chosen.get("algo.trainer")]
    default = _leaves(_plain(composed(command, None, [f"{group}={choice}" for group, choice in packaged.items()])))
    ours, theirs = ({key.partition(".")[0] for key in keys} for keys in (default, chosen))
    if ours - theirs:
        raise ValueError(f"{name} has no {min(ours - theirs)}: begin it with `defaults: [{command}, _self_]`")
    if theirs - ours:
        raise ValueError(f"unknown setting {min(theirs - ours)!r} in a config file.{HEADER * ('experiment' in theirs)}")
    if empty := chosen.keys() & {*GROUPS}:
        raise ValueError(f"{min(empty)} is a group: choose one under `defaults`, and give its settings below its name")
    paths = [folder / f"{file}.yaml" for file in (name, f"experiment/{choices.get('experiment')}")] if folder else []
    stated = {key for path in paths if path.is_file() for key in _leaves(yaml.safe_load(path.read_bytes()) or {})}
    return groups | {key: value for key, value in chosen.items() if key in stated or value != default.get(key)}


def multirun(name: str, arguments: list[str], folder: Path, task: Callable[[Any], None]) -> None:
    """Has Hydra's sweeper and launcher call `task` for each job. They keep their own files in `folder`."""
    quiet = ["hydra/hydra_logging=none", "hydra/job_logging=none", "hydra.output_subdir=null", "hydra.sweep.subdir=."]
    options, overrides = flags(name, arguments)
    overrides += [*quiet, f"hydra.sweep.dir={quoted(str(folder))}"]
    with _searching(options.config_name, options.config_dir) as searched:
        application = GlobalHydra.instance().hydra  # `hydra.main` would build a parser that Python 3.14 refuses
        assert application
        application.multirun(options.config_name, task, searched + overrides)


def split(argument: str) -> tuple[str, str]:
    name, equals, value = argument.partition("=")
    if not equals:
        raise ValueError(f"cannot read {argument!r}: settings are written name=value")
    return name.lstrip("+"), value


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def options(group: str, folder: Path | None = None) -> list[str]:
    found = [*(files(CONFIGS) / group).iterdir(), *((folder / group).glob("*.yaml") if folder else ())]
    return sorted({file.name.removesuffix(".yaml") for file in found})


def _algo(name: str) -> Config:
    return yaml.safe_load((files(CONFIGS) / f"algo/{name}.yaml").read_bytes())


def _file(group: str, value: str, folder: Path | None) -> str:
    if value not in (known := options(group, folder)):
        hints = {"dataset": ". For a Minari id: dataset=minari dataset.id=ID", "device": ". Or: device.name=cuda:1"}
        raise ValueError(f"unknown {group} {value!r}: choose from {', '.join(known)}{hints.get(group, '')}")
    return f"{'' if group in GROUPS else '+'}{group}={value}"


def _override(name: str, value: str, known: list[str]) -> str:
    group = name.partition(".")[0]
    if group in OPEN_GROUPS and {group, f"{group}.trainer"} & {*known} and name != "algo.trainer":
        return f"++{name}={value}"
    if name not in known or name == "algo.trainer":
        close = difflib.get_close_matches(name, known, 1)
        hint = f"did you mean {close[0]!r}?" if close else "see --help"
        if name.startswith(("dataset.path", "dataset.columns.", "dataset.ends")) and "dataset.path" not in known:
            hint = "use it with dataset=file"
        raise ValueError(f"unknown setting {name!r}: {hint}")
    is_text = name in TEXT + DATASET_TEXT or (name.startswith("dataset.columns.") and not value.startswith("["))
    if is_text and value != "null" and value[:1] not in ("'", '"'):  # a path stays as typed, whatever is in it
        return f"{name}={quoted(value)}"
    return f"{name}={value}"


def _leaves(config: Config, prefix: str = "") -> Config:
    """The values by their dotted names."""
    found: Config = {}
    for name, value in config.items():
        found |= _leaves(value, f"{prefix}{name}.") if value and isinstance(value, dict) else {f"{prefix}{name}": value}
    return found


def _plain(config: Any, resolve: bool = False) -> Any:
    with plain_errors():
        return OmegaConf.to_container(config, resolve=resolve)
