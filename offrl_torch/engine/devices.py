"""Choosing a device, and keeping a run's PyTorch state apart from the caller's."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


def resolve(name: str) -> torch.device:
    if name == "auto":  # not mps: its cost per operation outweighs networks this small
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if kind not in ("cpu", "cuda", "mps") or (index and not index.isdecimal()):
        raise ValueError(f"unknown device {name!r}: use auto, cpu, cuda, cuda:N or mps")
    if kind == "cpu":
        return torch.device("cpu")
    module = torch.get_device_module(kind)
    found = module.device_count() if module.is_available() else 0
    if int(index or 0) >= found:
        raise ValueError(f"device={name} is not available: PyTorch finds {found or 'no'} {kind} GPU. Use device=cpu")
    return torch.device(kind, int(index or 0))


def random_state(device: torch.device) -> dict[str, Tensor]:
    state = {"cpu": torch.get_rng_state()}
    if device.type != "cpu":
        state[device.type] = torch.get_device_module(device).get_rng_state(device)
    return state


def set_random_state(device: torch.device, state: dict[str, Tensor]) -> None:
    """A state that was saved on another kind of device leaves this one's generator as it is."""
    torch.set_rng_state(state["cpu"])
    if device.type != "cpu" and device.type in state:
        torch.get_device_module(device).set_rng_state(state[device.type], device)


@contextmanager
def own_randomness(device: torch.device, seed: int | None = None) -> Iterator[None]:
    """Puts PyTorch's generators back afterwards."""
    before = random_state(device)
    try:
        if seed is not None:
            set_random_state(device, {kind: torch.Generator(kind).manual_seed(seed).get_state() for kind in before})
        yield
    finally:
        set_random_state(device, before)


@contextmanager
def float32_with_gradients() -> Iterator[None]:
    """Whatever the caller's default type and gradient mode are."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_default_dtype(before)
