"""NumPy, PyTorch and scikit-learn each have a pool of threads, and idle ones stall the others'.

So a nuisance is fitted on one thread, and its folds side by side.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from itertools import islice
from typing import Any, Literal

import torch
from threadpoolctl import ThreadpoolController

THREADED_ROWS = 20_000


def one_thread(api: Literal["blas", "openmp"]) -> AbstractContextManager[Any]:
    return _pools("sklearn.ensemble" in sys.modules).limit(limits=1, user_api=api)


def each[Result](function: Callable[[Any], Result], items: Iterable[Any], rows: int) -> Iterator[Result]:
    """`map`. With many rows, on as many items at a time as PyTorch has threads. Later ones wait to be asked for."""
    count, waiting = torch.get_num_threads() if rows >= THREADED_ROWS else 1, iter(items)
    while some := list(islice(waiting, count)):
        with ThreadPoolExecutor(len(some)) if len(some) > 1 else nullcontext() as pool:
            found = list((pool.map if pool else map)(function, some))
        yield from found


@cache
def _pools(with_trees: bool) -> ThreadpoolController:
    """Finding them is slow. scikit-learn brings one of its own."""
    return ThreadpoolController()
