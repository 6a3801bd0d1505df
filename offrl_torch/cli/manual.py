"""offrl COMMAND --help, and the same facts as a page."""

import json
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from offrl_torch.cli.config import CONFIGS, GROUPS, SHARED, compose, options

CASES = {"discrete": "discrete actions", "actor": "a network over continuous actions", "tabular": "a table"}
PREFACE = """These are keyword arguments in Python. On the command line a method's own are written `algo.NAME=VALUE`,
and `offrl COMMAND --help` lists the rest. A method's table leaves out what it shares with the first. Only learners have
`holdout`."""


def manual(command: str, arguments: list[str]) -> str:
    text = (files(CONFIGS) / f"{command}.yaml").read_text("utf-8")
    for part in ("fitting", "judging"):
        text += (files(CONFIGS) / f"{part}.yaml").read_text("utf-8") if f"- {part}" in text else ""
    lines = [text, *(f"{group}: {', '.join(options(group))}" for group in GROUPS if f"- {group}:" in text)]
    if command == "train" and (chosen := [argument for argument in arguments if argument.startswith("algo=")]):
        lines.append("")
        homes = dict.fromkeys((*SHARED, *GROUPS, "horizon"), "") | {"hidden": "net."}
        for name, (value, about) in _settings(compose(command, chosen)["algo"]["trainer"]).items():
            lines.append(f"{homes.get(name, 'algo.')}{name}={value}  # {about}")
    return "\n".join(lines)


def reference() -> str:
    """The text of docs/settings.md."""
    from offrl_torch.engine.settings import LearnerSettings
    from offrl_torch.evaluation.settings import EvaluationSettings
    from offrl_torch.evaluation.tuning import TuningSettings
    from offrl_torch.trainers.registry import classes

    shared = _described(LearnerSettings, {})
    sections = {
        "Every trainer": shared,
        "`evaluate` and `rank`": _described(EvaluationSettings, {}),
        "`tune`": _described(TuningSettings, {}),
    }
    for algo, trainer in classes().items():
        own = {name: row for name, row in _settings(trainer).items() if row != shared.get(name)}
        sections[f"`algo={algo}`, `{trainer}`"] = own
    lines = ["# Settings", "", PREFACE]
    for title, rows in sections.items():
        lines += ["", f"## {title}", "", "| setting | default | meaning |", "|---|---|---|"]
        lines += [f"| `{name}` | `{value}` | {about} |" for name, (value, about) in rows.items()]
    return "\n".join([*lines, ""])


def _settings(trainer: str) -> dict[str, tuple[str, str]]:
    from offrl_torch.trainers import registry  # PyTorch would slow every other --help

    method = registry.trainer(trainer)
    return _described(method.schema, method.defaults)


def _described(schema: Any, defaults: Mapping[Any, dict[str, Any]]) -> dict[str, tuple[str, str]]:
    """Each setting's default and meaning."""
    rows = {}
    for name, default, about in schema.documented():
        about += "".join(
            f" For {CASES[case]} the default is {own[name]}." for case, own in defaults.items() if name in own
        )
        rows[name] = json.dumps(default, separators=(",", ":")).strip('"'), about
    return rows
