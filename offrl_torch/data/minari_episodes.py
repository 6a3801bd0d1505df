"""A Minari dataset's episodes, joined into one array for each column. Observations keep their extra last row."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces
from h5py import File, h5d, h5g, h5s

from offrl_torch.data.columns import is_image

PROPENSITY = "propensity"
LOG_PROPENSITIES = ("action_log_probs", "action_log_prob", "log_probs", "log_prob", "logprob")
MAIN_FILE = "main_data.hdf5"
STEPS = ("rewards", "terminations", "truncations")
Episode = dict[str, np.ndarray]  # by path, such as observations/goal or infos/propensity


def joined(source: Any) -> dict[str, np.ndarray]:
    leaves = [*_leaves(source.observation_space, "observations"), *_leaves(source.action_space, "actions")]
    paths = [path for path, _ in leaves] + list(STEPS)
    encoded = source.storage.jpeg_encoding and any(is_image(space) for _, space in leaves)
    direct = source.storage.FORMAT == "hdf5" and not encoded
    parts = []
    for index, episode in enumerate(_from_hdf5(source, paths) if direct else _through_minari(source, paths)):
        steps = len(episode["rewards"])
        for path in paths:
            if len(episode[path]) != steps + path.startswith("observations"):
                raise ValueError(
                    f"episode {index} has {steps} rewards, {len(episode[path])} {path}; "
                    "it needs one more observation than of everything else"
                )
        if steps:
            parts.append({path: episode[path] for path in paths} | _propensities(episode, steps, index))
    if not parts:
        raise ValueError("it has no transitions")
    lengths = np.array([len(part["rewards"]) for part in parts])
    complete = [name for name in parts[0] if all(name in part for part in parts)]
    return {name: np.concatenate([part.pop(name) for part in parts]) for name in complete} | {"lengths": lengths}


def nested(arrays: dict[str, np.ndarray], space: spaces.Space[Any], path: str, rows: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: nested(arrays, part, f"{path}/{key}", rows) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(nested(arrays, part, f"{path}/_index_{at}", rows) for at, part in enumerate(space))
    return arrays[path][rows]


def _leaves(space: spaces.Space[Any], path: str) -> Iterator[tuple[str, spaces.Space[Any]]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = (
            space.items()
            if isinstance(space, spaces.Dict)
            else ((f"_index_{at}", part) for at, part in enumerate(space))
        )
        for key, part in parts:
            yield from _leaves(part, f"{path}/{key}")
    else:
        yield path, space


def _from_hdf5(source: Any, paths: list[str]) -> Iterator[Episode]:
    """Through h5py's low-level calls, as its objects cost more than the reading of a short episode."""
    with File(source.storage.data_path / MAIN_FILE) as file:
        infos = [f"infos/{key}" for key in (PROPENSITY, *LOG_PROPENSITIES) if f"episode_0/infos/{key}" in file][:1]
        for index in range(source.total_episodes):
            group, episode = h5g.open(file.id, f"episode_{index}".encode()), {}
            for path in paths + [path for path in infos if path.encode() in group]:
                stored = h5d.open(group, path.encode())
                episode[path] = array = np.empty(stored.shape, stored.dtype)
                stored.read(h5s.ALL, h5s.ALL, array)
            yield episode


def _through_minari(source: Any, paths: list[str]) -> Iterator[Episode]:
    for episode in source.iterate_episodes():
        found = {f"infos/{key}": value for key, value in (episode.infos or {}).items()}
        for path in paths:
            name, *keys = path.split("/")
            value = getattr(episode, name)
            for key in keys:
                value = value[int(key.removeprefix("_index_")) if isinstance(value, tuple) else key]
            found[path] = np.asarray(value)
        yield found


def _propensities(episode: Episode, steps: int, index: int) -> Episode:
    key = next((key for key in (PROPENSITY, *LOG_PROPENSITIES) if f"infos/{key}" in episode), None)
    if key is None:
        return {}
    values = np.asarray(episode[f"infos/{key}"], float)
    if len(values) not in (steps, steps + 1):
        raise ValueError(f"episode {index} has {steps} actions but {len(values)} entries in infos[{key!r}]")
    values = values[-steps:].reshape(steps, -1)  # with one entry more, the first belongs to the reset
    return {"propensities": values.prod(1) if key == PROPENSITY else np.exp(values.sum(1))}  # independent action parts
