"""offrl export"""

from pathlib import Path

from offrl_torch.cli import composing, runs
from offrl_torch.cli import config as configs
from offrl_torch.engine import load_policy
from offrl_torch.report.export import export


def run(arguments: list[str]) -> None:
    config = composing.compose("export", arguments)
    checkpoint = configs.required(config, "checkpoint", "a run folder, a checkpoint or a saved policy")
    out = config["out"] or runs.run_folder(Path(checkpoint).expanduser()) / "policy.onnx"
    print(f"The policy is in {export(load_policy(checkpoint), out)}")
