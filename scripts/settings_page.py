"""Prints docs/settings.md, from the configs and the settings' docstrings."""

from typing import Any

from offrl_torch.cli.manual import algo_settings, described
from offrl_torch.engine.settings import LearnerSettings, config
from offrl_torch.evaluation.settings import EvaluationSettings
from offrl_torch.selection.registry import classes
from offrl_torch.selection.tuning import TuningSettings

PREFACE = """These are keyword arguments in Python. On the command line a method's own are written `algo.NAME=VALUE`,
and `offrl COMMAND --help` lists the rest. A method's defaults are its file in `configs/algo`, and may
[depend on the case](training.md#settings). Only learners have `holdout`."""
SHARED: dict[str, Any] = {
    "Every trainer": LearnerSettings,
    "`evaluate` and `rank`": EvaluationSettings,
    "`tune`": TuningSettings,
}

if __name__ == "__main__":
    tables = {title: described(schema, schema().model_dump(mode="json")) for title, schema in SHARED.items()}
    tables |= {f"`algo={algo}`, `{name}`": algo_settings(config(f"algo/{algo}")) for algo, name in classes().items()}
    print(f"# Settings\n\n{PREFACE}")
    for title, rows in tables.items():
        print(f"\n## {title}\n\n| setting | default | meaning |\n|---|---|---|")
        for name, (value, about) in rows.items():
            print(f"| `{name}` | `{value}` | {about} |")
