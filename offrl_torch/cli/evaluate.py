"""offrl evaluate"""

import itertools
from pathlib import Path

from pydantic import NonNegativeInt

from offrl_torch.cli import config as configs
from offrl_torch.engine.run_folder import load_policy
from offrl_torch.engine.settings import Checked
from offrl_torch.evaluation.estimate import evaluate
from offrl_torch.report import results, terminal


class Options(Checked):
    episodes: NonNegativeInt
    method: str


def run(arguments: list[str]) -> None:
    config = configs.compose("evaluate", arguments)
    options = Options.parse({name: config[name] for name in Options.model_fields})
    checkpoint = configs.required(config, "checkpoint", "a run folder, a checkpoint or a saved policy")
    policy = load_policy(checkpoint)
    config |= configs.inherited(checkpoint, arguments)
    out = config["out"] and Path(config["out"]).expanduser()
    if out and out.exists() and (out.is_file() or any(out.iterdir())):
        raise ValueError(f"{out} exists and is never overwritten: choose another out")
    data = configs.dataset(config)
    estimate = evaluate(policy, data, options.method, progress=True, **configs.settings(config, "estimator"))
    env, seed = results.environment(data), int(config["seed"] or 0)
    result = {
        "checkpoint": checkpoint,
        "logged": results.logged(data),
        "rollouts": results.rollouts(policy, data, env, options.episodes, estimate.gamma, seed),
        "estimate": results.estimate(estimate),
    }
    terminal.show(result)
    print(f"The result is in {results.write(out or _new_folder(Path(checkpoint).expanduser()), result)}")


def _new_folder(checkpoint: Path) -> Path:
    home = configs.run_folder(checkpoint)
    for number in itertools.count(1):
        try:
            (folder := home / f"evaluation-{number}").mkdir()
        except FileExistsError:
            continue
        break
    return folder
