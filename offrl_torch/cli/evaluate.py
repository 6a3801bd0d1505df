"""offrl evaluate"""

from pathlib import Path

from pydantic import NonNegativeInt

from offrl_torch.cli import composing, judging, runs
from offrl_torch.cli import config as configs
from offrl_torch.engine import Checked
from offrl_torch.evaluation.estimate import evaluate
from offrl_torch.report import results


class Options(Checked):
    episodes: NonNegativeInt
    method: str


def run(arguments: list[str]) -> None:
    config = composing.compose("evaluate", arguments)
    options = Options.among(config)
    checkpoint = configs.required(config, "checkpoint", "a run folder, a checkpoint, a saved policy or always:ACTION")
    policy = judging.policy(checkpoint)
    config |= judging.inherited([checkpoint], config)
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
    home = Path("runs") if checkpoint.startswith(judging.ALWAYS) else runs.run_folder(Path(checkpoint).expanduser())
    folder = out or judging.new_folder(home, "evaluation")
    judging.publish(result, estimate, folder, f"{checkpoint} on {data.name}")
