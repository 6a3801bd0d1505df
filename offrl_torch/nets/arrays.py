"""The operations of a policy, in PyTorch and in NumPy, so that it is written once for both.

Training and export need PyTorch. On one observation the time goes to the calls, and NumPy's cost a third as much.
"""

from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

Array = Any  # a Tensor or an ndarray
EPSILON = 1e-5
ZERO = np.zeros((), np.float32)  # a Python number is converted anew at each call


def _layer_norm(row: np.ndarray) -> np.ndarray:
    """Of a single row, in place."""
    row -= row.dot(_averaging(row.size)).item()
    row *= (float(np.vdot(row, row)) / row.size + EPSILON) ** -0.5
    return row


@cache
def _averaging(width: int) -> np.ndarray:
    return np.full(width, 1 / width, np.float32)


def _softmax(x: np.ndarray) -> np.ndarray:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


_BOTH: dict[str, tuple[Any, Any]] = {
    **{
        name: (getattr(torch, name), getattr(np, name))
        for name in ("arange", "concatenate", "exp", "stack", "tanh", "where")
    },
    "matmul": (torch.bmm, np.ndarray.dot),  # for a batch of members, and for one
    "layer_norm": (lambda x: torch.layer_norm(x, x.shape[-1:], eps=EPSILON), _layer_norm),
    "one_hot_max": (
        lambda x: torch.zeros_like(x).scatter_(-1, x.argmax(-1, keepdim=True), 1.0),
        lambda x: (x.argmax(-1, keepdims=True) == np.arange(x.shape[-1])).astype(x.dtype),
    ),
    "relu_": (torch.relu_, lambda x: np.maximum(x, ZERO, out=x)),
    "sigmoid": (torch.sigmoid, lambda x: 0.5 + 0.5 * np.tanh(x / 2)),
    "softmax": (lambda x: x.softmax(-1), _softmax),
    "zeros_like": (torch.zeros_like, lambda x: np.zeros(x.shape, x.dtype)),
}
TORCH, NUMPY = (SimpleNamespace(**{name: pair[side] for name, pair in _BOTH.items()}) for side in (0, 1))


def library(x: Array) -> SimpleNamespace:
    return NUMPY if isinstance(x, np.ndarray) else TORCH
