"""Thread limits. NumPy, PyTorch and scikit-learn each have a pool, and idle threads of one stall the others."""

import sys
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, Literal

from threadpoolctl import ThreadpoolController


def one_thread(api: Literal["blas", "openmp"]) -> AbstractContextManager[Any]:
    return _pools("sklearn.ensemble" in sys.modules).limit(limits=1, user_api=api)


@cache
def _pools(with_trees: bool) -> ThreadpoolController:
    """Finding them is slow. scikit-learn brings one of its own."""
    return ThreadpoolController()
