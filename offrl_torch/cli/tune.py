"""offrl tune"""

from pathlib import Path

from offrl_torch.cli import composing, judging, launching, runs
from offrl_torch.cli import config as configs
from offrl_torch.cli.composing import Config
from offrl_torch.cli.job import Job
from offrl_torch.report import results
from offrl_torch.selection.tuning import Search

OWN = ("holdout", "horizon", "level", "reward_range", "method", "checkpoints", "patience", "threads", "estimator")


def run(arguments: list[str]) -> None:
    own, arguments = launching.split(arguments)
    config = composing.compose("tune", arguments)
    out = configs.out_folder(config, "tune")
    search = _search(config, out)
    launch = launching.Launch(own, search.options.threads, "joblib" if search.parallel else "basic")
    options, arguments = composing.flags("tune", arguments)
    arguments = [
        *composing.file_flags(options),
        *(each for each in arguments if not each.startswith("out=")),
        f"out={out.resolve()}",
    ]
    with search.claimed():
        dataset = runs.dataset_section(config, search.data)
        runs.record(out, {"dataset": dataset, "gamma": search.gamma, "horizon": config["horizon"]})
        failed = launch.run([Job(name, "tune", arguments) for name in search.pending()], out)
        tuning = search.conclude({}, failed, progress=True)
        result = {"logged": results.logged(search.data), "ranking": results.ranking(tuning), "failed": failed}
        judging.publish(result, tuning, out, f"Tuning on {search.data.name}")
    print(f"The chosen policy is in {out}. Next:\n  {configs.invocation('export', checkpoint=out)}")


def work(name: str, arguments: list[str]) -> None:
    config = composing.compose("tune", arguments)
    _search(config, Path(config["out"])).train(name)


def _search(config: Config, out: Path) -> Search:
    own = {name: config[name] for name in OWN if config[name] is not None}
    return Search(configs.dataset(config), config["candidates"], out, configs.shared_settings(config) | own)
