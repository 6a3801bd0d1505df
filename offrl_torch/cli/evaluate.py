"""offrl evaluate"""

from pathlib import Path

from pydantic import NonNegativeInt

from offrl_torch.cli import config as configs
from offrl_torch.cli import judging, runs
from offrl_torch.engine.loading import load_policy
from offrl_torch.engine.settings import Checked
from offrl_torch.evaluation.estimate import evaluate
from offrl_torch.report import results


class Options(Checked):
    episodes: NonNegativeInt
    method: str


def run(arguments: list[str]) -> None:
    config = configs.compose("evaluate", arguments)
    options = Options.among(config)
    checkpoint = configs.required(config, "checkpoint", "a run folder, a checkpoint or a saved policy")
    policy = load_policy(checkpoint)
    config |= runs.inherited(checkpoint, arguments)
    out = judging.free_folder(config)
    data = configs.dataset(config)
    estimate = evaluate(policy, data, options.method, progress=True, **judging.settings(config))
    env, seed = results.environment(data), int(config["seed"] or 0)
    result = {
        "checkpoint": checkpoint,
        "logged": results.logged(data),
        "rollouts": results.rollouts(policy, data, env, options.episodes, estimate.gamma, seed, estimate.horizon),
        "estimate": results.estimate(estimate),
    }
    folder = out or judging.new_folder(runs.run_folder(Path(checkpoint).expanduser()), "evaluation")
    judging.publish(result, estimate, folder, f"{checkpoint} on {data.name}")
