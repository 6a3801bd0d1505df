"""Turns a plain update into a fast one that computes the same thing.

The whole update (sampling, forward, backward, optimiser, target averaging) is traced into one graph of tensor
operations. On a CPU, Inductor compiles that graph. On CUDA it is captured as a CUDA graph, compiled or not.
"""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from offrl_torch.engine import devices

Metrics = dict[str, Tensor]
Step = Callable[[], Metrics]
OPTIONS: dict[str, Any] = {
    "fallback_random": True,  # the same random numbers as the plain update
    "emulate_precision_casts": True,  # and the same rounding to bf16
    "size_asserts": False,
    "alignment_asserts": False,
}


def accelerate(step: Step, state: Iterable[Tensor], device: torch.device, compile: bool, required: bool) -> Step:
    """`step` may change `state` in place. Preparing it runs it, but leaves `state` and the generators as they were."""
    with _undone(state, device):
        if compile:
            step = _compiled(step, device, required)
        if device.type == "cuda":
            step = _captured(step, device)
    return step


def keep_freed_memory() -> None:
    """Stops glibc from returning an update's scratch memory to the system, only to fault it in again.

    Its thresholds follow the largest block freed so far, up to 32 MiB, so freeing one such block is enough.
    """
    torch.empty(31 << 20, dtype=torch.uint8)


def _compiled(step: Step, device: torch.device, required: bool) -> Step:
    import torch._inductor  # importing the compiler takes seconds

    from offrl_torch.engine.tracing import trace

    graph, state = trace(step, device)
    threads = torch.get_num_threads() if device.type == "cpu" else 1  # a GPU's would be processes that outlive the run
    try:
        with torch.no_grad():  # not torch.compile, which would trace the graph again and check it at every call
            compiled = torch._inductor.compile(graph, [*state], OPTIONS | {"compile_threads": threads})
    except RuntimeError as error:
        cause = str(error).strip().splitlines()[0]
        if required:
            raise ValueError(f"compile=true, but compiling failed ({cause}). Use compile=false") from error
        warnings.warn(f"running without compiling, which is slower: {cause}", stacklevel=1)
        return step
    return lambda: compiled(*state)


def _captured(step: Step, device: torch.device) -> Step:
    with torch.cuda.device(device):
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):  # libraries set themselves up on first use, which cannot be captured
                step()
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=side):
            metrics = step()

    def replay() -> Metrics:
        graph.replay()
        return metrics

    return replay


@contextmanager
def _undone(state: Iterable[Tensor], device: torch.device) -> Iterator[None]:
    before = [(tensor, tensor.clone()) for tensor in map(torch.detach, state)]
    with devices.own_randomness(device):
        yield
    for tensor, values in before:
        tensor.copy_(values)
