"""offrl COMMAND --help, and the same facts as a page."""

import json
from importlib.resources import files
from typing import Any

from offrl_torch.cli.config import CONFIGS, GROUPS, compose, options

PREFACE = """These are keyword arguments in Python. On the command line a method's own are written `algo.NAME=VALUE`,
and `offrl COMMAND --help` lists the rest. A method's defaults are its file in `configs/algo`, and may
[depend on the case](training.md#settings). Only learners have `holdout`."""


def manual(command: str, arguments: list[str]) -> str:
    text = (files(CONFIGS) / f"{command}.yaml").read_text("utf-8")
    for part in ("fitting", "learning", "judging"):
        text += (files(CONFIGS) / f"{part}.yaml").read_text("utf-8") if f"- {part}" in text else ""
    lines = [text, *(f"{group}: {', '.join(options(group))}" for group in GROUPS if f"- {group}:" in text)]
    if command == "train" and any(argument.startswith("algo=") for argument in arguments):
        chosen = compose(command, [argument for argument in arguments if argument not in ("-h", "--help")])["algo"]
        lines += ["", *(f"algo.{name}={value}  # {about}" for name, (value, about) in _settings(chosen).items())]
    return "\n".join(lines)


def reference() -> str:
    """The text of docs/settings.md."""
    from offrl_torch.engine.settings import LearnerSettings, config
    from offrl_torch.evaluation.settings import EvaluationSettings
    from offrl_torch.selection.registry import classes
    from offrl_torch.selection.tuning import TuningSettings

    sections: dict[str, Any] = {
        "Every trainer": LearnerSettings,
        "`evaluate` and `rank`": EvaluationSettings,
        "`tune`": TuningSettings,
    }
    tables = {
        title: _described(schema, schema.model_construct().model_dump(mode="json"))
        for title, schema in sections.items()
    }
    tables |= {f"`algo={algo}`, `{name}`": _settings(config(f"algo/{algo}")) for algo, name in classes().items()}
    lines = ["# Settings", "", PREFACE]
    for title, rows in tables.items():
        lines += ["", f"## {title}", "", "| setting | default | meaning |", "|---|---|---|"]
        lines += [f"| `{name}` | `{value}` | {about} |" for name, (value, about) in rows.items()]
    return "\n".join([*lines, ""])


def _settings(algo: dict[str, Any]) -> dict[str, tuple[str, str]]:
    from offrl_torch.selection import registry  # PyTorch would slow every other --help

    schema = registry.trainer(algo["trainer"]).schema
    return _described(schema, {name: value for name, value in algo.items() if name in schema.model_fields})


def _described(schema: Any, values: dict[str, Any]) -> dict[str, tuple[str, str]]:
    """Each setting's value and meaning."""
    return {
        name: (json.dumps(value, separators=(",", ":")).replace('"', ""), schema.model_fields[name].description)
        for name, value in values.items()
    }
