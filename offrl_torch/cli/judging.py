"""What `evaluate` and `rank` share: their settings, their folder, and what they write."""

import itertools
from pathlib import Path
from typing import Any

from offrl_torch.cli import config as configs
from offrl_torch.cli.config import Config
from offrl_torch.evaluation.estimate import Estimate
from offrl_torch.evaluation.ranking import Ranking
from offrl_torch.report import results, terminal
from offrl_torch.report.page import write_report


def settings(config: Config) -> dict[str, Any]:
    asked = {name: config[name] for name in ("horizon", "level") if config[name] is not None}
    return configs.settings(config, "estimator") | asked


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
