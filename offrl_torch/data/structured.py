"""Nested observations, and named or joint actions, on their way into a Dataset."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from offrl_torch.data import cells, columns
from offrl_torch.data.schema import Schema, joint_actions

MaybeSpace = spaces.Space[Any] | None


def flatten(
    observations: tuple[Any, Any], actions: Any, observation_space: MaybeSpace, action_space: MaybeSpace
) -> tuple[Schema | None, tuple[Any, Any], Any, MaybeSpace, MaybeSpace]:
    """The schema, if one is needed, and the arguments as flat ones. `observations` are a pair: these and the next."""
    if observation_space is None and isinstance(observations[0], Mapping):
        observation_space = _infer(*observations)
    schema = Schema.of_spaces(observation_space or spaces.Discrete(1), action_space or spaces.Discrete(1))
    if schema.fields:
        observations, observation_space = (schema.flatten(observations[0])[0], schema.flatten(observations[1])[0]), None
    if action_space is None and np.iterable(actions) and isinstance(next(iter(actions), 0), str):
        schema = replace(schema, actions=joint_actions([np.unique(np.asarray(actions, str)).tolist()]))
    if schema.actions:
        actions, action_space = (
            cells.places("actions", np.asarray(actions), schema.actions),
            spaces.Discrete(len(schema.actions)),
        )
    return schema if schema != Schema() else None, observations, actions, observation_space, action_space


def require_allowed(masks: np.ndarray, actions: np.ndarray, labels: np.ndarray | None) -> None:
    if labels is None or masks.shape[1] != len(labels):
        raise ValueError("a mask needs discrete actions, and one entry for each of them: declare action_space")
    columns.refuse("the mask", masks, (masks != 0) & (masks != 1), "is neither true nor false")
    allowed = masks[np.arange(len(masks)), np.searchsorted(labels, actions)]
    columns.refuse("actions", np.full(len(actions), "the action"), allowed == 0, "is one that its mask does not allow")


def _infer(first: Any, second: Any) -> spaces.Space[Any]:
    if isinstance(first, Mapping):
        if not isinstance(second, Mapping) or set(first) != set(second):
            raise ValueError("next_observations must have the same keys as observations")
        return spaces.Dict({key: _infer(first[key], second[key]) for key in first})
    arrays = [columns.numbers("observations", part) for part in (first, second)]
    space = columns.infer_space(*arrays)
    return (
        spaces.Box(-np.inf, np.inf, arrays[0].shape[1:])
        if isinstance(space, spaces.Box) or arrays[0].ndim > 1
        else space
    )
