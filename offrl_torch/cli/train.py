"""offrl train"""

import inspect
import shlex
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from pydantic import NonNegativeInt, PositiveInt

from offrl_torch.base import Trainer
from offrl_torch.cli import composing, runs
from offrl_torch.cli import config as configs
from offrl_torch.cli.composing import Config
from offrl_torch.cli.launching import PREFIXES
from offrl_torch.engine import Checked, Hooks, RunFolder, Settings, load_policy, migrations
from offrl_torch.engine.workers import working
from offrl_torch.evaluation.rollouts import rollout
from offrl_torch.nets import Policy
from offrl_torch.report import results, terminal
from offrl_torch.selection import registry

CURVE_EPISODES = 3


class Options(Checked):
    resume: bool
    episodes: NonNegativeInt
    threads: PositiveInt | None


def run(arguments: list[str]) -> None:
    if any(argument.startswith(PREFIXES) for argument in arguments):
        raise ValueError("a launcher is for sweeps: add --multirun")
    config = composing.compose("train", arguments)
    if resume := Options.among(config).resume:
        config = _resumed(config)
    if config["policy"] and not (resume and runs.of_run(config["out"])):
        config |= runs.inherited(config["policy"], config)
    trainer = _trainer(config, resume)
    data, settings, episodes = trainer.data, trainer.settings, Options.among(config).episodes
    name, threads = type(trainer).__name__.lower(), Options.among(config).threads
    out = configs.out_folder(config, name)
    env, began = results.environment(data), time.monotonic()

    def started(folder: Path) -> None:
        runs.record(folder, _resolved(config, trainer))

    def monitor(output: Any) -> dict[str, float]:
        if isinstance(env, str) or not episodes or not isinstance(output, Policy):
            return {}
        return {"rollout/return": rollout(output, env, min(episodes, CURVE_EPISODES)).mean}

    def finished(output: Any) -> None:
        result = {
            "algo": name,
            "steps": trainer.run.steps,
            "seconds": time.monotonic() - began,
            "logged": results.logged(data),
        }
        if isinstance(output, Policy):
            result["rollouts"] = results.rollouts(output, data, env, episodes, settings.gamma, 0, settings.horizon)
        else:
            judged = trainer.problem.data.num_episodes
            result["estimate"] = results.fitted(output, name, settings.gamma) | {"episodes": judged}
        results.write(out, result)
        terminal.show(result)
        print(f"The run is in {out}. Next:")
        if isinstance(output, Policy):
            print(f"  {configs.invocation('evaluate', checkpoint=out)}")
        print(f"  tensorboard --logdir {shlex.quote(str(out))}")

    try:
        with working(threads) if threads else nullcontext():
            trainer.fit(out=out, resume=resume, progress=True, hooks=Hooks(started, monitor=monitor, finished=finished))
    except KeyboardInterrupt as interrupt:
        again = configs.invocation("train", out=out, resume="true")
        raise KeyboardInterrupt(f"{str(interrupt) or 'stopped'}. To go on: {again}") from None


def _method(config: Config) -> Any:
    name = config["algo"].get("trainer")
    estimator = config.get("policy") and composing.WITH_A_POLICY.get(name)
    return registry.trainer(registry.classes()[estimator] if estimator else name)


def checked_settings(config: Config) -> dict[str, Any]:
    shared = {name: config[name] for name in ("horizon", "holdout") if config[name] is not None}
    _method(config).parse(settings := configs.settings(config, "algo") | shared)
    return settings


def _trainer(config: Config, resume: bool) -> Trainer[Any]:
    """Makes the cheap checks before the data are read."""
    method, settings = _method(config), checked_settings(config)
    if config["out"]:
        RunFolder(config["out"]).check(resume)
    if "policy" in inspect.signature(method).parameters:
        settings["policy"] = load_policy(
            configs.required(config, "policy", "the run or file of the policy to evaluate")
        )
    elif config["policy"]:
        raise ValueError(f"{method.__name__} learns its own policy: policy= is for estimators, such as algo=fqe")
    if config["reference"]:
        if "reference" not in inspect.signature(method).parameters:
            raise ValueError("reference= is for algo=model algo.objective=relative")
        settings["reference"] = load_policy(config["reference"])
    return method(configs.dataset(config), **settings)


def _resumed(config: Config) -> Config:
    """The run's own config, with what was typed now laid over it. The engine refuses a change that matters."""
    out = configs.required(config, "out", "the folder of the run to resume")
    given = config["given"]
    before = runs.of_run(out) if Path(out).expanduser().is_dir() else None
    if before is None:  # a job script may always ask to resume; a mistyped folder must not start the default job
        if not given.keys() & {"algo", "experiment", "algo.trainer"}:
            raise ValueError(f"{out} holds no run to resume. To start one there, name its algo")
        return config
    if not all(isinstance(before.get(group), dict) for group in composing.GROUPS):
        raise ValueError(f"{out} holds no run of `offrl train`. A tuning goes on when its command is typed again")
    if given.keys() & {"algo", "algo.trainer"} and _method(before | {"algo": config["algo"]}) is not _method(before):
        raise ValueError(f"cannot resume {out}: it was started with another algo ({before['algo'].get('trainer')})")
    known = _method(before).schema.model_fields
    before["algo"] = {name: value for name, value in migrations.SETTINGS.items() if name in known} | before["algo"]
    for group, _, part in (name.partition(".") for name in given.keys() - {"algo", "algo.trainer", "experiment"}):
        if group == "dataset" or not isinstance(config[group], dict):
            before[group] = config[group]
        elif part:
            before[group] |= {name: value for name, value in config[group].items() if name == part.partition(".")[0]}
        else:
            before[group] |= {name: value for name, value in config[group].items() if value}
    for name, home in (("steps", before), ("hidden", before["net"])):  # a run records these outside `algo`
        if f"algo.{name}" in given and not given.keys() & {name, f"net.{name}"}:
            home[name] = None
    return config | before


def _resolved(config: Config, trainer: Trainer[Any]) -> Config:
    """With every default written out, and paths that hold from any working directory."""
    values = trainer.settings.model_dump(mode="json") | {"steps": trainer.run.budget}
    own = {name: value for name, value in values.items() if name not in Settings.model_fields or name == "batch_size"}
    return {
        "algo": {"trainer": config["algo"]["trainer"], **own},
        "dataset": runs.dataset_section(config, trainer.data),
        "net": {"kind": values["net"], "hidden": values["hidden"]},
        "device": {"name": values["device"]},
        **{name: values[name] for name in composing.SHARED},
        "horizon": values["horizon"],
        **{name: config[name] and str(Path(config[name]).expanduser().resolve()) for name in ("policy", "reference")},
        **{name: config[name] for name in ("episodes", "threads")},
    }
