"""offrl train --multirun: a run for each combination of the listed values."""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from offrl_torch import storage
from offrl_torch.cli import MULTIRUN, composing, launching, runs, train
from offrl_torch.cli import config as configs
from offrl_torch.cli.job import Job
from offrl_torch.engine import load_policy
from offrl_torch.engine.run_folder import RESULT
from offrl_torch.engine.workers import folder_name, planned
from offrl_torch.report import results, terminal

INCIDENTAL = ("out", "seed", "threads", "device", "dataset")  # in its name, without effect, or known by content


def run(arguments: list[str]) -> None:
    own, arguments = launching.split([argument for argument in arguments if argument not in MULTIRUN])
    options, arguments = composing.flags("train", arguments)
    files = composing.file_flags(options)
    combinations = _combinations(files, arguments)
    config = composing.compose("train", [*files, *(f"{name}={value}" for name, value in combinations[0].items())])
    out, threads = configs.out_folder(config, "sweep"), train.Options.among(config).threads or 1
    launch, jobs = launching.Launch(own, threads, "joblib"), _jobs(files, combinations, out.resolve())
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


def _combinations(files: list[str], arguments: list[str]) -> list[dict[str, str]]:
    """Each job's settings, from a dry run of Hydra's sweeper. A typed value overrules a file's sweep."""
    found: list[dict[str, str]] = []
    typed = dict(map(composing.split, arguments))
    fixed = {name: value for name, value in typed.items() if not _is_sweep(name, value)}
    prefixes = {"experiment": "+", **dict.fromkeys(composing.GROUPS, "")}
    swept = [
        f"{prefixes.get(name, '++')}{name}={typed[name]}" for name in typed if name in prefixes or name not in fixed
    ]

    def collect(config: Any) -> None:
        job = HydraConfig.get()
        values = {"algo": job.runtime.choices["algo"]} | typed | dict(map(composing.split, job.overrides.task)) | fixed
        found.extend([values] * (values not in found))

    with tempfile.TemporaryDirectory() as scratch:
        composing.multirun("train", [*files, *swept, "hydra/launcher=basic"], Path(scratch), collect)
    if not found:
        raise ValueError("a sweep lists no value")
    return found


def _is_sweep(name: str, value: str) -> bool:
    """What Hydra's grammar cannot read, such as an odd path, is one value."""
    with suppress(HydraException):
        listed = OverridesParser.create().parse_override(f"{name}={value}").is_sweep_override()
        return listed and name not in ("out", "threads")
    return False


def _jobs(files: list[str], combinations: list[dict[str, str]], out: Path) -> list[Job]:
    """A folder is named for its algo, its seed and what else is swept, so that a rerun may add methods and seeds."""
    first, jobs = combinations[0], []
    swept = [
        name
        for name in first
        if name not in ("algo", "seed") and any(each[name] != first[name] for each in combinations)
    ]
    for values in combinations:
        name = folder_name(values["algo"], {name: values[name] for name in swept} | {"seed": values.get("seed", 0)})
        values = values | {"out": str(out / name), "resume": "true"}
        jobs.append(Job(name, "sweep", [*files, *(f"{name}={value}" for name, value in values.items())]))
    if len({job.name for job in jobs}) < len(jobs):
        raise ValueError("two jobs would share a folder: list each value once")
    return jobs


def _plan(jobs: list[Job]) -> dict[str, dict[str, Any]]:
    """What each job's result rests on. Opening the data here also downloads or logs them once, for all the workers."""
    plan, fingerprints, faults = {}, dict[str, str](), []
    for job in jobs:
        plan[job.name] = facts = dict[str, Any]()
        try:
            config = composing.compose("train", job.arguments)
            facts |= {name: value for name, value in config["given"].items() if not name.startswith(INCIDENTAL)}
            config |= runs.inherited(config["policy"], config) if config["policy"] else {}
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
