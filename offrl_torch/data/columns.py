"""Checks on one column of a log. Each error names the column, the row and the cause."""

import math
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, Space
from numpy.typing import ArrayLike

from offrl_torch.data.sharing import shared

LARGEST = float(np.finfo(np.float32).max)
NUMBERS_AT_ONCE = 1 << 20
MOST_INFERRED_STATES = 1_000_000


class CellError(ValueError):
    """A reader of tables turns the column and row into the file's own."""

    def __init__(self, column: str, row: int, cause: str) -> None:
        super().__init__(column, row, cause)
        self.column, self.row, self.cause = column, row, cause

    def __str__(self) -> str:
        return f"{self.column}, row {self.row}: {self.cause}"


def refuse(name: str, values: np.ndarray, bad: np.ndarray, cause: str) -> None:
    """Raises for the first row in which `bad` holds."""
    if bad.any():
        first = tuple(np.argwhere(bad)[0])
        raise CellError(name, int(first[0]), f"{values[first]} {cause}".strip())


def numbers(name: str, values: ArrayLike) -> np.ndarray:
    """An array of rows of finite numbers."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} is ragged: its rows differ in length") from error
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold numbers, not {array.dtype}")
    if array.ndim == 0:
        raise ValueError(f"{name} must have one row a transition, not a single number")
    if array.dtype.kind == "f" and not float(np.vdot(array, array)) <= LARGEST:  # else every one is within range
        refuse(name, array, ~np.isfinite(array), "is not a finite number")
        refuse(name, array, np.abs(array) > LARGEST, "is beyond the range of float32")
    return array


def scalars(name: str, array: np.ndarray) -> np.ndarray:
    """(N,) from (N,) or (N, 1)."""
    if array.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must have shape (N,) or (N, 1), not {array.shape}")
    return array.reshape(-1)


def flags(name: str, array: np.ndarray) -> np.ndarray:
    array = scalars(name, array)
    refuse(name, array, (array != 0) & (array != 1), "is neither true nor false")
    return array.astype(bool)


def infer_space(*arrays: np.ndarray) -> Box | Discrete:
    """One integer a row is Discrete. Anything else is a Box without bounds."""
    shape = arrays[0].shape[1:]
    if len(shape) > 1 and all(array.dtype == np.uint8 for array in arrays):
        return Box(0, 255, shape, np.uint8)
    if shape not in ((), (1,)) or any(array.dtype.kind == "f" for array in arrays):
        return Box(-np.inf, np.inf, shape or (1,))
    low, high = min(int(array.min()) for array in arrays), max(int(array.max()) for array in arrays)
    return Discrete(high - low + 1, start=low)


def is_image(space: Space[Any]) -> bool:
    """A grid of bytes, with or without channels."""
    return (
        isinstance(space, Box)
        and space.dtype == np.uint8
        and len(space.shape) in (2, 3)
        and sorted(space.shape)[-2] >= 8
    )


def chunks(array: np.ndarray) -> list[slice]:
    """Of its rows, each few enough that float64 scratch memory stays small."""
    size = max(NUMBERS_AT_ONCE // max(math.prod(array.shape[1:]), 16), 1)
    return [slice(at, at + size) for at in range(0, len(array), size)]


def follows(observations: np.ndarray, next_observations: np.ndarray) -> np.ndarray:
    """For each row but the last, whether its next observation is the next row's observation, up to rounding."""
    ends, starts = next_observations[:-1], observations[1:]
    found = np.empty(len(ends), bool)
    for at in chunks(ends):
        found[at] = np.isclose(ends[at], starts[at], rtol=1e-6, atol=0).all(tuple(range(1, ends.ndim)))
    return found


def frozen(array: np.ndarray) -> np.ndarray:
    array = shared(array)
    array.flags.writeable = False
    return array


def supported(name: str, space: Space[Any]) -> Box | Discrete:
    if not isinstance(space, Box | Discrete):
        raise ValueError(f"{name} must be a Box or a Discrete space, not {space}")
    return space


def conform(name: str, array: np.ndarray, space: Box | Discrete) -> np.ndarray:
    """Rows in the space's shape: int64 members of a Discrete, or floats for a Box, whose bounds are not checked."""
    if isinstance(space, Discrete):
        array, start = scalars(name, array), int(space.start)
        outside = (array < start) | (array >= start + int(space.n))
        refuse(name, array, outside | (array % 1 != 0), f"is not in {space}")
        return array.astype(np.int64)
    if array.shape[1:] != space.shape:
        if not {array.shape[1:], space.shape} <= {(), (1,)}:
            raise ValueError(f"{name} has rows of shape {array.shape[1:]}, but the space has shape {space.shape}")
        array = array.reshape(len(array), *space.shape)
    if array.dtype == np.uint8 and is_image(space):
        return array.copy()
    return array.astype(np.promote_types(array.dtype, np.float32))
