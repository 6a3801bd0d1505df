"""offrl train --multirun: a run for each combination of the listed values."""

import itertools
from contextlib import suppress
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from offrl_torch.cli import MULTIRUN, launching, train
from offrl_torch.cli import config as configs
from offrl_torch.cli.job import Job
from offrl_torch.engine.workers import folder_name, planned
from offrl_torch.report import results, terminal


def run(arguments: list[str]) -> None:
    own, arguments = launching.split([argument for argument in arguments if argument not in MULTIRUN])
    choices = {"algo": ["pspi"]} | dict(map(_choices, arguments))
    config = configs.compose("train", [f"{name}={values[0]}" for name, values in choices.items()])
    out, threads = configs.out_folder(config, "sweep"), train.Options.among(config).threads or 1
    launch, jobs = launching.Launch(own, threads, "joblib"), _jobs(choices, out.resolve())
    with planned(out, _plan(jobs)):
        failed = launch.run([job for job in jobs if not (out / job.name / results.FILE).is_file()], out)
        runs = {job.name: results.read(out / job.name) for job in jobs if job.name not in failed}
        results.write(out, {"runs": runs, "failed": failed})
    terminal.show_sweep(runs, failed)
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
            return name, list(override.sweep_string_iterator())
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


def _plan(jobs: list[Job]) -> dict[str, object]:
    """Each job's settings and data. Opening the data here also downloads or logs them once, and not in every worker."""
    plan, fingerprints = dict[str, object](), dict[str, str]()
    for job in jobs:
        given = sorted(each for each in job.arguments if not each.startswith(("out=", "seed=", "threads=", "device")))
        source = [each for each in given if each.startswith("dataset")]
        if repr(source) not in fingerprints and (source or "policy" not in configs.names_given(given)):
            fingerprints[repr(source)] = configs.dataset(configs.compose("train", source)).fingerprint
        plan |= {f"settings for {job.name}": given, f"data for {job.name}": fingerprints.get(repr(source))}
    return plan
