"""offrl train --multirun: a run for each combination of the listed values."""

import itertools
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from offrl_torch import storage
from offrl_torch.cli import MULTIRUN, launching, runs, train
from offrl_torch.cli import config as configs
from offrl_torch.cli.job import Job
from offrl_torch.engine.loading import load_policy
from offrl_torch.engine.run_folder import RESULT
from offrl_torch.engine.workers import folder_name, planned
from offrl_torch.report import results, terminal

INCIDENTAL = ("out", "seed", "threads", "device", "dataset")  # in its name, without effect, or known by content


def run(arguments: list[str]) -> None:
    own, arguments = launching.split([argument for argument in arguments if argument not in MULTIRUN])
    choices = {"algo": ["pspi"]} | dict(map(_choices, arguments))
    config = configs.compose("train", [f"{name}={values[0]}" for name, values in choices.items()])
    out, threads = configs.out_folder(config, "sweep"), train.Options.among(config).threads or 1
    launch, jobs = launching.Launch(own, threads, "joblib"), _jobs(choices, out.resolve())
    with planned(out, _plan(jobs)):
        failed = launch.run([job for job in jobs if not (out / job.name / RESULT).is_file()], out)
        folders = sorted(file.parent for file in out.glob(f"*/{RESULT}"))
        finished = {folder.name: results.read(folder) for folder in folders}
        results.write(out, {"runs": finished, "failed": failed})
    terminal.show_sweep(finished, failed)
    print(f"The runs are in {out}")
    if failed:
        raise ValueError(f"{len(failed)} of {len(jobs)} jobs failed. The same command with out={out} tries them again")


def work(name: str, arguments: list[str]) -> None:
    train.run(arguments)


def _choices(argument: str) -> tuple[str, list[str]]:
    """What Hydra's grammar cannot read, such as an odd path, is one value."""
    name, value = configs.split(argument)
    with suppress(HydraException):
        override = OverridesParser.create().parse_override(argument)
        if override.is_sweep_override() and name not in ("out", "threads"):
            if not (values := list(override.sweep_string_iterator())):
                raise ValueError(f"{argument} lists no value")
            return name, values
    return name, [value]


def _jobs(choices: dict[str, list[str]], out: Path) -> list[Job]:
    """A folder is named for its algo, its seed and what else is swept, so that a rerun may add methods and seeds."""
    swept, jobs = [name for name in choices if len(choices[name]) > 1 and name not in ("algo", "seed")], []
    for combination in itertools.product(*choices.values()):
        values = dict(zip(choices, combination, strict=True))
        name = folder_name(values["algo"], {name: values[name] for name in swept} | {"seed": values.get("seed", 0)})
        values |= {"out": str(out / name), "resume": "true"}
        jobs.append(Job(name, "sweep", [f"{name}={value}" for name, value in values.items()]))
    if len({job.name for job in jobs}) < len(jobs):
        raise ValueError("two jobs would share a folder: list each value once")
    return jobs


def _plan(jobs: list[Job]) -> dict[str, dict[str, Any]]:
    """What each job's result rests on. Opening the data here also downloads or logs them once, for all the workers."""
    plan, fingerprints, faults = {}, dict[str, str](), []
    for job in jobs:
        facts = dict[str, Any](map(configs.split, job.arguments))
        plan[job.name] = facts = {name: facts[name] for name in facts if not name.startswith(INCIDENTAL)}
        try:
            config = configs.compose("train", job.arguments)
            config |= runs.inherited(config["policy"], job.arguments) if config["policy"] else {}
            train.checked_settings(config)
            if (source := repr(config["dataset"])) not in fingerprints:
                fingerprints[source] = configs.dataset(config).fingerprint
            facts["dataset"] = fingerprints[source]
            facts |= {
                name: storage.digest(load_policy(config[name]).stored())
                for name in ("policy", "reference")
                if config[name]
            }
        except ValueError as error:  # the job will fail by itself, and say why
            faults.append(error)
    if len(faults) == len(jobs):
        raise faults[0]
    return plan
