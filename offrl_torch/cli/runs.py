"""What a run's folder tells a later command: the config that the run was made with."""

from pathlib import Path
from typing import TYPE_CHECKING

import yaml

from offrl_torch import storage
from offrl_torch.cli.composing import Config
from offrl_torch.cli.config import table_options

if TYPE_CHECKING:
    from offrl_torch.data.dataset import Dataset

RUN_CONFIG = "config.yaml"


def record(folder: Path, config: Config) -> None:
    storage.write_atomically(folder / RUN_CONFIG, yaml.safe_dump(config, sort_keys=False).encode())


def dataset_section(config: Config, data: Dataset) -> Config:
    """As a run records it: with a path that holds from any working directory."""
    return {"path" if Path(data.name).is_absolute() else "id": data.name, **table_options(config)}


def run_folder(path: Path) -> Path:
    """A folder itself, or the one that holds a policy or a checkpoint."""
    if path.is_dir():
        return path
    return path.parent.parent if path.parent.name == "checkpoints" else path.parent


def of_run(path: str) -> Config | None:
    """The config of the run or tuning that a folder is, or that a policy or a checkpoint is in."""
    folder = run_folder(Path(path).expanduser())
    if not (folder / RUN_CONFIG).is_file():
        return None
    try:
        config = yaml.safe_load((folder / RUN_CONFIG).read_bytes())
    except yaml.YAMLError as error:
        raise ValueError(f"{folder / RUN_CONFIG} is not valid YAML: {' '.join(str(error).split())}") from error
    return (
        config if isinstance(config, dict) and isinstance(config.get("dataset"), dict) and "gamma" in config else None
    )


def inherited(path: str, config: Config) -> Config:
    """The dataset, the discount and the horizon of the run that a policy is from, unless others were given."""
    run, given = of_run(path), {name.partition(".")[0] for name in config["given"]}
    if not Path(path).expanduser().exists():
        raise ValueError(f"{path} does not exist")
    if run is None and "dataset" not in given:
        raise ValueError(
            f"{path} is not in the folder of an `offrl train` run, so its dataset is unknown: give dataset="
        )
    return {
        name: run[name]
        for name in ("dataset", "gamma", "horizon")
        if run and name not in given and run.get(name) is not None
    }
