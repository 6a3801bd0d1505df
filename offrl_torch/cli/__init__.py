"""The `offrl` command: a config in, one library call, a result out."""

import importlib
import os
import sys

COMMANDS = {
    "train": "train a policy, or fit a critic:  offrl train algo=pspi",
    "tune": "train several, and pick one:      offrl tune dataset=file dataset.path=logs.csv",
    "evaluate": "say what a policy is worth:       offrl evaluate checkpoint=runs/a",
    "rank": "say which policy to deploy:       offrl rank 'checkpoints=[runs/a,runs/b]'",
    "export": "write ONNX or torch.export:       offrl export checkpoint=runs/a",
    "describe": "look a dataset over:              offrl describe dataset=file dataset.path=logs.csv",
    "convert": "make a Minari dataset of any:     offrl convert dataset.path=logs.csv id=mine/logs-v0",
    "collect": "log a Minari dataset:             offrl collect env=CartPole-v1 id=mine/cartpole-v0",
}
MULTIRUN = ("-m", "--multirun")
USAGE = "\n".join(
    [
        "usage: offrl COMMAND [name=value ...]",
        "",
        *(f"  {name:<9} {about}" for name, about in COMMANDS.items()),
        "",
        "offrl COMMAND --help lists a command's settings, and --cfg job shows their values.",
        "--config-dir, --config-name and +experiment= take settings from your own Hydra configs.",
    ]
)


def main(command: str | None = None) -> int:
    """Runs `command`, or the one that the first argument names, and returns the exit status."""
    arguments = sys.argv[1:]
    if command is None:
        if not arguments or arguments[0] in ("-h", "--help"):
            print(USAGE)
            return 0
        command, *arguments = arguments
    try:
        if command not in COMMANDS:
            raise ValueError(f"unknown command {command!r}: choose from {', '.join(COMMANDS)}")
        if {"-h", "--help"} & set(arguments):
            print(importlib.import_module(f"{__name__}.manual").manual(command, arguments))
        elif {"-c", "--cfg"} & {argument.partition("=")[0] for argument in arguments}:
            print(importlib.import_module(f"{__name__}.composing").shown(command, arguments), end="")
        else:
            command = "sweep" if command == "train" and {*MULTIRUN} & {*arguments} else command
            importlib.import_module(f"{__name__}.{command}").run(arguments)
    except (ValueError, OSError) as error:
        if os.environ.get("OFFRL_TRACEBACK"):
            raise
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interrupt:
        print(f"interrupted: {interrupt}" if interrupt.args else "interrupted", file=sys.stderr)
        return 130
    return 0
