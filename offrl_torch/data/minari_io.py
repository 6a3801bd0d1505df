"""Reading and writing Minari datasets."""

import dataclasses
import json
import tempfile
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import h5py
import minari
import numpy as np
from gymnasium.envs.registration import EnvSpec
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_dataset import parse_dataset_id
from minari.dataset.minari_storage import MinariStorage
from minari.storage.datasets_root_dir import get_dataset_path

from offrl_torch.data import cache, columns
from offrl_torch.data.dataset import CONTEXT, Dataset
from offrl_torch.data.minari_episodes import MAIN_FILE, PROPENSITY, STEPS, joined, nested
from offrl_torch.data.packed import Layout
from offrl_torch.data.schema import Schema
from offrl_torch.envs.recipe import EnvRecipe

EXTRAS = "offrl_torch"  # the key in Minari's metadata for what it has no place for
EPISODES_AT_ONCE = 2000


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
        data = _transitions(folder, metadata.get(EXTRAS) or {})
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


def write(dataset_id: str, episodes: Iterable[EpisodeBuffer], like: Any, spec: EnvSpec | None, **metadata: Any) -> None:
    """Adds a dataset to the local store. It is written aside and moved in, so the store never holds half of one.

    `like` has the two spaces.
    """
    folder = local_folder(dataset_id)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.parent) as scratch:
        staged = Path(scratch) / "dataset"
        staged.mkdir()
        storage = MinariStorage.new(
            staged / "data", like.observation_space, like.action_space, spec, "hdf5", jpeg_encoding=False
        )
        storage.update_metadata(
            {
                "dataset_id": dataset_id,
                "minari_version": minari.__version__,
                "algorithm_name": "offrl_torch",
                **metadata,
            }
        )
        _append(storage, iter(episodes), Path(scratch))
        staged.rename(folder)


def _append(storage: MinariStorage, episodes: Iterator[EpisodeBuffer], scratch: Path) -> None:
    """Minari counts a file's episodes anew for each that it adds, so later ones go through small files."""
    storage.update_episodes(islice(episodes, EPISODES_AT_ONCE))
    count, steps = storage.total_episodes, storage.total_steps
    with h5py.File(storage.data_path / MAIN_FILE, "a") as whole:
        while some := list(islice(episodes, EPISODES_AT_ONCE)):
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                spaces = storage.observation_space, storage.action_space
                part = MinariStorage.new(folder, *spaces, None, "hdf5", jpeg_encoding=False)
                part.update_episodes(some)
                with h5py.File(part.data_path / MAIN_FILE, "r+") as file:
                    for at in range(len(some)):
                        file[f"episode_{at}"].attrs["id"] = count + at
                        file.copy(f"episode_{at}", whole, f"episode_{count + at}")
                count, steps = count + len(some), steps + part.total_steps
    storage.update_metadata({"total_episodes": count, "total_steps": steps, "dataset_size": storage.get_size()})


def to_minari(data: Dataset, dataset_id: str) -> Path:
    """Adds any dataset to Minari's local store, and gives its folder. Nested observations are stored flat."""
    if (folder := local_folder(dataset_id)).exists():
        raise ValueError(f"the dataset {dataset_id} already exists, and is never overwritten: choose another id")
    jumps = Layout(data).breaks & ~(data.terminations | data.truncations)
    columns.refuse(
        "next_observations", np.full(len(data), "it"), jumps, "is not the next row's observation, as Minari needs"
    )

    def episode(rows: slice) -> EpisodeBuffer:
        steps = {name: getattr(data, name)[rows] for name in ("actions", *STEPS)}
        infos = {} if data.propensities is None else {PROPENSITY: np.append(1.0, data.propensities[rows])}
        return EpisodeBuffer(
            observations=np.concatenate([data.observations[rows], data.next_observations[rows][-1:]]),
            infos=infos,
            **steps,
        )

    extras = {name: getattr(data, name) for name in ("last_rewards", "lone_rewards", "action_labels")}
    extras |= {name: getattr(data, name)[data.episode_starts] for name in CONTEXT if getattr(data, name) is not None}
    plain = {name: column.tolist() for name, column in extras.items() if column is not None}
    metadata = {EXTRAS: plain | {"format": 1, "schema": data.schema and data.schema.describe()}}
    if data.env:
        metadata[EXTRAS]["env"] = dataclasses.asdict(data.env)
    scores = dict(zip(("ref_min_score", "ref_max_score"), data.reference_returns or (), strict=False))
    episodes = (
        episode(slice(first, first + length))
        for first, length in zip(data.episode_starts, data.episode_lengths, strict=True)
    )
    write(dataset_id, episodes, data, None, description="Converted by offrl_torch", **metadata, **scores)
    return folder


def _transitions(folder: Path, extras: dict[str, Any]) -> Dataset:
    if extras.get("format", 1) > 1:
        raise ValueError("it was converted by a newer release: upgrade offrl_torch")
    source = minari.MinariDataset(folder)
    arrays = cache.cached(folder, lambda: joined(source))
    lengths, spaces = arrays["lengths"], {name: getattr(source, name) for name in ("observation_space", "action_space")}
    rows, lasts = np.arange(lengths.sum()) + np.arange(len(lengths)).repeat(lengths), lengths.cumsum() - 1
    steps: dict[str, Any] = {name: arrays[name] for name in ("actions", *STEPS, "propensities") if name in arrays}
    steps["truncations"][lasts] = np.logical_or(
        steps["truncations"][lasts], np.logical_not(steps["terminations"][lasts])
    )
    observations, following = (nested(arrays, source.observation_space, "observations", at) for at in (rows, rows + 1))
    schema = extras.get("schema") and Schema.from_description(extras["schema"])
    steps |= {name: extras.get(name) for name in CONTEXT}
    data = Dataset.from_arrays(observations, next_observations=following, schema=schema, **steps, **spaces)
    kept: dict[str, Any] = {
        name: np.array(extras[name]) for name in ("last_rewards", "lone_rewards", "action_labels") if name in extras
    }
    return dataclasses.replace(data, **kept)


def _recipe(metadata: dict[str, Any]) -> EnvRecipe | None:
    text = metadata.get("eval_env_spec") or metadata.get("env_spec")
    if not text:
        own = (metadata.get(EXTRAS) or {}).get("env")
        return own and EnvRecipe(**own | {"wrappers": tuple(own["wrappers"])})
    spec = json.loads(text)
    wrappers = tuple(wrapper["name"] for wrapper in spec.get("additional_wrappers") or ())
    return EnvRecipe(spec["id"], spec.get("max_episode_steps"), spec.get("kwargs") or {}, wrappers)
