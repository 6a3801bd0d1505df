"""What `evaluate` and `rank` share: their settings, their folder, and what they write."""

import itertools
from pathlib import Path
from typing import Any

from offrl_torch.cli import config as configs
from offrl_torch.cli import runs
from offrl_torch.cli.composing import Config
from offrl_torch.data.rules import Typed, always
from offrl_torch.engine import open_policy
from offrl_torch.evaluation.estimate import Estimate
from offrl_torch.report import results, terminal
from offrl_torch.report.page import write_report
from offrl_torch.selection.ranking import Ranking

ALWAYS = "always:"


def settings(config: Config) -> dict[str, Any]:
    asked = {name: config[name] for name in ("horizon", "level", "reward_range") if config[name] is not None}
    against = {} if config["against"] is None else {"against": policy(config["against"])}
    return configs.settings(config, "estimator") | asked | against


def policy(typed: str) -> Any:
    """From a path, or from always:ACTION. The parts of a joint or a continuous action are separated by spaces."""
    return always(Typed(typed.removeprefix(ALWAYS))) if typed.startswith(ALWAYS) else open_policy(typed)


def inherited(typed: list[str], config: Config) -> Config:
    """The dataset, the discount and the horizon on which the policies' runs agree."""
    paths = [each for each in (*typed, config["against"]) if each and not each.startswith(ALWAYS)]
    paths = [path for path in paths if runs.of_run(path)] or paths[:1]
    if not paths and not any(name.startswith("dataset") for name in config["given"]):
        raise ValueError("a constant policy has no dataset of its own: give dataset=")
    first, *others = [runs.inherited(path, config) for path in paths] or [{}]
    for path, other in zip(paths[1:], others, strict=True):
        if differing := [name for name in first if name in other and other[name] != first[name]]:
            raise ValueError(f"{paths[0]} and {path} were trained with another {differing[0]}: give {differing[0]}=")
    return first


def free_folder(config: Config) -> Path | None:
    out = config["out"] and Path(config["out"]).expanduser()
    if out and out.exists() and (out.is_file() or any(out.iterdir())):
        raise ValueError(f"{out} exists and is never overwritten: choose another out")
    return out


def new_folder(home: Path, name: str) -> Path:
    for number in itertools.count(1):
        try:
            (folder := home / f"{name}-{number}").mkdir(parents=True)
        except FileExistsError:
            continue
        break
    return folder


def publish(result: results.Section, found: Estimate | Ranking, folder: Path, title: str) -> None:
    terminal.show(result, found)
    print(f"The result is in {results.write(folder, result)}")
    print(f"The report is in {write_report(found, folder / 'report.html', title)}")
