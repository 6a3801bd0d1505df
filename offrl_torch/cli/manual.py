"""offrl COMMAND --help"""

import json
from importlib.resources import files
from typing import Any

from offrl_torch.cli.composing import CONFIGS, GROUPS, compose, options


def manual(command: str, arguments: list[str]) -> str:
    text = (files(CONFIGS) / f"{command}.yaml").read_text("utf-8")
    for part in ("fitting", "learning", "judging"):
        text += (files(CONFIGS) / f"{part}.yaml").read_text("utf-8") if f"- {part}" in text else ""
    lines = [text, *(f"{group}: {', '.join(options(group))}" for group in GROUPS if f"- {group}:" in text)]
    if command == "train" and any(argument.startswith("algo=") for argument in arguments):
        chosen = compose(command, [argument for argument in arguments if argument not in ("-h", "--help")])["algo"]
        lines += ["", *(f"algo.{name}={value}  # {about}" for name, (value, about) in algo_settings(chosen).items())]
    return "\n".join(lines)


def algo_settings(algo: dict[str, Any]) -> dict[str, tuple[str, str]]:
    from offrl_torch.selection import registry  # PyTorch would slow every other --help

    schema = registry.trainer(algo["trainer"]).schema
    return described(schema, {name: value for name, value in algo.items() if name in schema.model_fields})


def described(schema: Any, values: dict[str, Any]) -> dict[str, tuple[str, str]]:
    """Each setting's value and meaning."""
    return {
        name: (json.dumps(value, separators=(",", ":")).replace('"', ""), schema.model_fields[name].description)
        for name, value in values.items()
    }
