"""Reading and writing Minari datasets."""

import dataclasses
import json
import tempfile
from pathlib import Path
from typing import Any

import gymnasium as gym
import minari
import numpy as np
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_dataset import parse_dataset_id
from minari.dataset.minari_storage import MinariStorage
from minari.storage.datasets_root_dir import get_dataset_path

from offrl_torch.data import columns
from offrl_torch.data.dataset import Dataset
from offrl_torch.envs.recipe import EnvRecipe

PROPENSITY = "propensity"
LOG_PROPENSITIES = ("action_log_probs", "action_log_prob", "log_probs", "log_prob", "logprob")


def local_folder(dataset_id: str) -> Path:
    """Where Minari's local store has, or would have, a dataset."""
    try:
        if parse_dataset_id(dataset_id)[2] is None:
            raise ValueError("no version")
    except (ValueError, TypeError) as error:
        raise ValueError(f"{dataset_id!r} is not a Minari id, which looks like namespace/name-v0") from error
    return Path(get_dataset_path(dataset_id))


def read(folder: Path, name: str) -> Dataset:
    """Reads a dataset's folder, or the `data` folder inside it."""
    folder = folder / "data" if (folder / "data").is_dir() else folder
    if not (folder / "metadata.json").is_file():
        raise ValueError(f"{folder} is not a Minari dataset: it has no metadata.json")
    try:
        metadata = json.loads((folder / "metadata.json").read_bytes())
        if "observation_space" not in metadata or "action_space" not in metadata:
            raise ValueError("metadata.json lacks the spaces, and Minari would run the dataset's code to find them")
        data = _transitions(minari.MinariDataset(folder))
        low, high = metadata.get("ref_min_score"), metadata.get("ref_max_score")
        references = None if low is None or high is None or low == high else (float(low), float(high))
        return dataclasses.replace(data, name=name, env=_recipe(metadata), reference_returns=references)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"cannot read the Minari dataset {name}: metadata.json is not valid JSON: {error}") from error
    except KeyError as error:
        raise ValueError(f"cannot read the Minari dataset {name}: a part is missing: {error}") from error
    except (ValueError, OSError, ImportError, AssertionError, TypeError, RuntimeError) as error:
        raise ValueError(
            f"cannot read the Minari dataset {name}: {str(error) or 'its metadata are malformed'}"
        ) from error


def write(dataset_id: str, episodes: list[EpisodeBuffer], env: gym.Env[Any, Any], description: str) -> None:
    """Adds a dataset to the local store. It is written aside and moved in, so the store never holds half of one."""
    folder = local_folder(dataset_id)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.parent) as scratch:
        staged = Path(scratch) / "dataset"
        staged.mkdir()
        storage = MinariStorage.new(
            staged / "data", env.observation_space, env.action_space, env.spec, "hdf5", jpeg_encoding=False
        )
        storage.update_metadata(
            {
                "dataset_id": dataset_id,
                "minari_version": minari.__version__,
                "algorithm_name": "offrl_torch",
                "description": description,
            }
        )
        storage.update_episodes(episodes)
        staged.rename(folder)


def _transitions(source: Any) -> Dataset:
    columns.supported("the observation space", source.observation_space)
    columns.supported("the action space", source.action_space)
    parts = []
    for episode in source.iterate_episodes():
        steps = len(episode.rewards)
        lengths = [len(column) for column in (episode.actions, episode.terminations, episode.truncations)]
        if len(episode.observations) != steps + 1 or set(lengths) != {steps}:
            raise ValueError(
                f"episode {episode.id} has {steps} rewards, {len(episode.observations)} observations, "
                f"{lengths[0]} actions and {lengths[1]} and {lengths[2]} flags; "
                "it needs one more observation than of everything else"
            )
        if not steps:
            continue
        truncations = np.array(episode.truncations)
        if not np.any(episode.terminations[-1]):
            truncations[-1] = True
        parts.append(
            {
                "observations": episode.observations[:-1],
                "actions": episode.actions,
                "rewards": episode.rewards,
                "next_observations": episode.observations[1:],
                "terminations": episode.terminations,
                "truncations": truncations,
                "propensities": _propensities(episode.infos or {}, steps, episode.id),
            }
        )
    if not parts:
        raise ValueError("it has no transitions")
    complete = [name for name in parts[0] if all(part[name] is not None for part in parts)]
    return Dataset.from_arrays(
        **{name: np.concatenate([part[name] for part in parts]) for name in complete},
        observation_space=source.observation_space,
        action_space=source.action_space,
    )


def _propensities(infos: dict[str, Any], steps: int, episode: int) -> np.ndarray | None:
    key = next((key for key in (PROPENSITY, *LOG_PROPENSITIES) if key in infos), None)
    if key is None:
        return None
    values = np.asarray(infos[key], float)
    if len(values) not in (steps, steps + 1):
        raise ValueError(f"episode {episode} has {steps} actions but {len(values)} entries in infos[{key!r}]")
    values = values[-steps:].reshape(steps, -1)  # with one entry more, the first belongs to the reset
    return values.prod(1) if key == PROPENSITY else np.exp(values.sum(1))  # columns are independent action parts


def _recipe(metadata: dict[str, Any]) -> EnvRecipe | None:
    text = metadata.get("eval_env_spec") or metadata.get("env_spec")
    if not text:
        return None
    spec = json.loads(text)
    wrappers = tuple(wrapper["name"] for wrapper in spec.get("additional_wrappers") or ())
    return EnvRecipe(spec["id"], spec.get("max_episode_steps"), spec.get("kwargs") or {}, wrappers)
