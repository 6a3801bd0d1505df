"""Logged transitions, checked, in the user's own units."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, Space
from numpy.typing import ArrayLike

from offrl_torch.data import columns, structured
from offrl_torch.data.schema import Schema
from offrl_torch.envs.recipe import EnvRecipe

TRANSITION = ("observations", "actions", "rewards", "next_observations", "terminations", "truncations")
CONTEXT = ("groups", "timestamps", "strata")  # what is constant in an episode, and no observation


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """One row a transition, in episode order. Build one with `from_arrays` or `load_dataset`."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_observations: np.ndarray
    terminations: np.ndarray
    truncations: np.ndarray
    propensities: np.ndarray | None
    observation_space: Box | Discrete
    action_space: Box | Discrete
    action_labels: np.ndarray | None  # the discrete actions that a policy may answer, in order
    groups: np.ndarray | None = None  # of each row: a patient or a customer, whose episodes belong together
    timestamps: np.ndarray | None = None  # of each row: when its episode began, as a number
    strata: np.ndarray | None = None  # of each row: a column for each other id that episodes share, such as a site's
    schema: Schema | None = None  # how records, nested observations and named actions became these flat columns
    last_rewards: np.ndarray | None = None  # of each episode: that of a last row that led nowhere known
    lone_rewards: np.ndarray = field(default_factory=lambda: np.zeros(0))  # of episodes that were only such a row
    name: str = "arrays"
    env: EnvRecipe | None = None
    reference_returns: tuple[float, float] | None = None  # the returns that score 0 and 100
    origin: tuple[Dataset, np.ndarray] | None = None  # the dataset that it was selected from, and a mask of episodes

    @classmethod
    def from_arrays(
        cls,
        observations: Any,
        actions: ArrayLike,
        rewards: ArrayLike,
        next_observations: Any,
        terminations: ArrayLike,
        truncations: ArrayLike | None = None,
        propensities: ArrayLike | None = None,
        observation_space: Space[Any] | None = None,
        action_space: Space[Any] | None = None,
        groups: ArrayLike | None = None,
        schema: Schema | None = None,
        timestamps: ArrayLike | None = None,
        strata: ArrayLike | None = None,
    ) -> Dataset:
        """Checks and copies the columns. Either flag ends an episode; a last row with neither is truncated."""
        if schema is None:
            schema, (observations, next_observations), actions, observation_space, action_space = structured.flatten(
                (observations, next_observations), actions, observation_space, action_space
            )
        given = {
            "observations": observations,
            "actions": actions,
            "rewards": rewards,
            "next_observations": next_observations,
            "terminations": terminations,
        }
        optional = {"truncations": truncations, "propensities": propensities}
        given |= {name: values for name, values in optional.items() if values is not None}
        log = {name: columns.numbers(name, values) for name, values in given.items()}
        rows = len(log["rewards"])
        for name, array in log.items():
            if len(array) != rows:
                raise ValueError(f"{name} has {len(array)} rows, but rewards has {rows}")
            if array.size == 0:
                raise ValueError(f"the dataset is empty: {name} has shape {array.shape}")

        if observation_space is None:
            observation_space = _infer_observation_space(log["observations"], log["next_observations"])
        observation_space = columns.supported("observation_space", observation_space)
        for name in ("observations", "next_observations"):
            log[name] = columns.conform(name, log[name], observation_space)
        log["actions"], action_space, labels = _actions(log["actions"], action_space)
        log["rewards"] = columns.scalars("rewards", log["rewards"]).astype(np.float64)
        for name in ("terminations", "truncations"):
            log[name] = columns.flags(name, log.get(name, np.zeros(rows, bool)))
        if truncations is None:
            _require_continuity(log["observations"], log["next_observations"], log["terminations"])
        log["truncations"][-1] |= not log["terminations"][-1]
        if "propensities" in log:
            log["propensities"] = _propensities(log["propensities"], discrete=labels is not None)
        if schema and schema.mask:
            structured.require_allowed(log["observations"][:, schema.mask_columns], log["actions"], labels)
        checked: dict[str, Any] = {"propensities": None, "schema": schema}
        checked |= {name: columns.frozen(array) for name, array in log.items()}
        data = cls(**checked, observation_space=observation_space, action_space=action_space, action_labels=labels)
        context = {"groups": (_groups, groups), "timestamps": (_timestamps, timestamps), "strata": (_strata, strata)}
        read: dict[str, Any] = {name: check(each, data) for name, (check, each) in context.items() if each is not None}
        return replace(data, **read)

    def __len__(self) -> int:
        return len(self.rewards)

    def __repr__(self) -> str:
        return f"Dataset({self.name}: {len(self):,} transitions in {self.num_episodes:,} episodes)"

    @cached_property
    def episode_starts(self) -> np.ndarray:
        """The first row of each episode."""
        return np.append(0, np.flatnonzero((self.terminations | self.truncations)[:-1]) + 1)

    @property
    def episode_lengths(self) -> np.ndarray:
        return np.diff(self.episode_starts, append=len(self))

    @property
    def num_episodes(self) -> int:
        return len(self.episode_starts)

    @property
    def episode_returns(self) -> np.ndarray:
        """The undiscounted return of each episode."""
        return np.add.reduceat(self.rewards, self.episode_starts) + (
            0 if self.last_rewards is None else self.last_rewards
        )

    @property
    def logged_returns(self) -> np.ndarray:
        """Those, and the rewards of episodes that gave no transition."""
        return np.append(self.episode_returns, self.lone_rewards)

    @property
    def start_rows(self) -> np.ndarray:
        """The rows whose observations are draws from the start distribution, one for each logged episode."""
        return self.episode_starts

    @cached_property
    def row_episodes(self) -> np.ndarray:
        """The logged episode of each row."""
        return np.repeat(np.arange(self.num_episodes), self.episode_lengths)

    @cached_property
    def clusters(self) -> np.ndarray:
        """For each logged episode, the number of its group, or without groups its own. Clusters are independent."""
        if self.groups is None:
            return np.arange(len(self.start_rows))
        return np.unique(self.groups[self.start_rows], return_inverse=True)[1]

    @property
    def row_steps(self) -> np.ndarray:
        """Each row's step in its episode, from 0."""
        return np.arange(len(self)) - np.repeat(self.episode_starts, self.episode_lengths)

    def select(self, episodes: ArrayLike) -> Dataset:
        """The given episodes, by index or by mask, in their logged order."""
        chosen = np.zeros(self.num_episodes, bool)
        try:
            chosen[np.asarray(episodes)] = True
        except IndexError as error:
            raise ValueError(f"cannot select these of {self.num_episodes} episodes: {error}") from None
        if not chosen.any():
            raise ValueError("the dataset is empty: no episode was selected")
        kept = None if self.last_rewards is None else self.last_rewards[chosen]
        return replace(
            self.take(chosen[self.row_episodes]), last_rewards=kept, lone_rewards=np.zeros(0), origin=(self, chosen)
        )

    def take(self, rows: np.ndarray) -> Dataset:
        """The rows of a mask, whose flags must still end every episode."""
        present = {name: getattr(self, name) for name in (*TRANSITION, "propensities", *CONTEXT)}
        kept: dict[str, Any] = {
            name: columns.frozen(column[rows]) for name, column in present.items() if column is not None
        }
        return replace(self, **kept, origin=None)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the transitions, by which a resumed run knows its data."""
        digest = hashlib.sha256()
        for name in TRANSITION:
            digest.update(np.ascontiguousarray(getattr(self, name)).data)
        return digest.hexdigest()


def _infer_observation_space(observations: np.ndarray, next_observations: np.ndarray) -> Box | Discrete:
    space = columns.infer_space(observations, next_observations)
    if isinstance(space, Discrete) and space.n > columns.MOST_INFERRED_STATES:
        raise ValueError(
            f"observations are integers that span {space.n:,} values: pass them as floats if they are measurements, "
            "or number the states from 0 and pass observation_space"
        )
    return space


def _require_continuity(observations: np.ndarray, next_observations: np.ndarray, terminations: np.ndarray) -> None:
    """An unmarked cut would merge two episodes, and so lose a start state."""
    if len(rows := np.flatnonzero(~columns.follows(observations, next_observations) & ~terminations[:-1])):
        raise ValueError(
            f"row {rows[0]} is not terminal, but its next observation is not the observation of row {rows[0] + 1}: "
            "pass truncations, to say where episodes were cut"
        )


def _actions(actions: np.ndarray, declared: Space[Any] | None) -> tuple[np.ndarray, Box | Discrete, np.ndarray | None]:
    space = columns.infer_space(actions) if declared is None else columns.supported("action_space", declared)
    actions = columns.conform("actions", actions, space)
    if isinstance(space, Discrete):
        return actions, space, np.unique(actions) if declared is None else space.start + np.arange(space.n)
    if space.dtype is None or space.dtype.kind != "f":
        raise ValueError(f"a Box of actions must hold floats, not {space.dtype}: use a Discrete space")
    slack = 1e-6 * np.abs(actions)  # float64 actions may round past a float32 bound
    outside = (actions + slack < space.low) | (actions - slack > space.high)
    columns.refuse("actions", actions, outside, f"is outside {space}")
    return actions, space, None


def _each_row(name: str, given: np.ndarray, data: Dataset) -> np.ndarray:
    if len(given) not in (len(data), data.num_episodes):
        raise ValueError(f"{name} has {len(given)} rows: give one for each transition, or one for each episode")
    return given if len(given) == len(data) else given[data.row_episodes]


def _groups(given: ArrayLike, data: Dataset, name: str = "groups") -> np.ndarray:
    groups = columns.scalars(name, np.array(given, ndmin=1))
    groups = _each_row(name, groups.astype(str) if groups.dtype.kind == "O" else groups, data)
    columns.refuse(name, groups, groups != groups, "is not a group")
    columns.refuse(name, groups, groups != groups[data.episode_starts][data.row_episodes], "differs within its episode")
    return columns.frozen(groups)


def _strata(given: ArrayLike, data: Dataset) -> np.ndarray:
    table = np.array(given, ndmin=1)
    ids = (_groups(column, data, "strata") for column in table.reshape(len(table), -1).T)
    return columns.frozen(np.column_stack([np.unique(column, return_inverse=True)[1] for column in ids]))


def _timestamps(given: ArrayLike, data: Dataset) -> np.ndarray:
    times = np.array(given, ndmin=1)
    times = (times - np.datetime64(0, "s")) / np.timedelta64(1, "s") if times.dtype.kind == "M" else times
    times = _each_row("timestamps", columns.scalars("timestamps", columns.numbers("timestamps", times)), data)
    return columns.frozen(times[data.episode_starts][data.row_episodes].astype(float))


def _propensities(array: np.ndarray, discrete: bool) -> np.ndarray:
    array = columns.scalars("propensities", array).astype(np.float64)
    columns.refuse("propensities", array, array < 0, "is negative: if these are log-probabilities, pass their exp")
    columns.refuse("propensities", array, array == 0, "cannot be the propensity of an action that was taken")
    if discrete:
        columns.refuse("propensities", array, array > 1 + 1e-6, "is above 1, and the actions are discrete")
    return array


def require_dataset(data: object) -> None:
    if not isinstance(data, Dataset):
        raise ValueError(f"data must be a Dataset, from load_dataset or from_arrays, not {type(data).__name__}")
