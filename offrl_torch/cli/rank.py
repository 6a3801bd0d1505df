"""offrl rank"""

from pathlib import Path

from offrl_torch.cli import composing, judging
from offrl_torch.cli import config as configs
from offrl_torch.report import results
from offrl_torch.selection.ranking import rank


def run(arguments: list[str]) -> None:
    config = composing.compose("rank", arguments)
    paths = configs.required(config, "checkpoints", "runs, checkpoints or saved policies, as 'checkpoints=[a,b]'")
    paths = [str(path) for path in (paths if isinstance(paths, list) else [paths])]
    if not paths:
        raise ValueError("checkpoints is empty: give runs, checkpoints or saved policies")
    candidates = {path: judging.policy(path) for path in paths}
    config |= judging.inherited(paths, config)
    out = judging.free_folder(config)
    data = configs.dataset(config)
    ranking = rank(candidates, data, config["method"], progress=True, **judging.settings(config))
    result = {"logged": results.logged(data), "ranking": results.ranking(ranking)}
    judging.publish(result, ranking, out or judging.new_folder(Path("runs"), "ranking"), f"Ranking on {data.name}")
