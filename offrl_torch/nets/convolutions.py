"""The convolutions in front of a network for images. An ensemble's members are the groups of one convolution."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

CHANNELS, KERNEL = (16, 32, 32, 32, 32, 32), 3
SMALLEST_SIDE = 4  # each layer halves the picture, until it is this small


def initial(image: tuple[int, ...], members: int) -> dict[str, Tensor]:
    weights, (channels, *_) = {}, _layout(image)
    for layer, width in enumerate(CHANNELS[: _depth(image)]):
        spread = (2 / (channels * KERNEL**2)) ** 0.5
        weights[f"kernel{layer}"] = spread * torch.randn(members, width, channels, KERNEL, KERNEL)
        weights[f"offset{layer}"], channels = torch.zeros(members, width), width
    return weights


def size(image: tuple[int, ...]) -> int:
    depth = _depth(image)
    return CHANNELS[depth - 1] * math.prod(math.ceil(side / 2**depth) for side in _layout(image)[1:])


def apply(owner: nn.Module, image: tuple[int, ...], observations: Tensor, members: int) -> Tensor:
    """From (B, O) to (E, B, features). What follows the picture in an observation is passed on."""
    pixels, rest = observations[:, : math.prod(image)], observations[:, math.prod(image) :]
    x = pixels.unflatten(1, image).movedim(3, 1) if _channels_last(image) else pixels.unflatten(1, _layout(image))
    for layer in range(_depth(image)):
        kernel, offset = (getattr(owner, f"{name}{layer}")[:members].flatten(0, 1) for name in ("kernel", "offset"))
        x = functional.conv2d(x, kernel, offset, stride=2, padding=1, groups=members if layer else 1).relu()
    return torch.cat([x.flatten(1).unflatten(1, (members, -1)).transpose(0, 1), rest.expand(members, -1, -1)], -1)


def _channels_last(image: tuple[int, ...]) -> bool:
    return len(image) == 3 and image[2] < image[0]


def _layout(image: tuple[int, ...]) -> tuple[int, ...]:
    """Channels, height and width."""
    return (image[2], *image[:2]) if _channels_last(image) else (1, *image)[-3:]


def _depth(image: tuple[int, ...]) -> int:
    return min(max(math.ceil(math.log2(max(_layout(image)[1:]) / SMALLEST_SIDE)), 1), len(CHANNELS))
