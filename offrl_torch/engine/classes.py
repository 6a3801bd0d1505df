"""From `net=` and `features=` to a function class."""

from collections.abc import Callable
from typing import Any

import numpy as np

from offrl_torch.data.codec import Codec
from offrl_torch.data.dataset import Dataset
from offrl_torch.nets.features import Block, Features
from offrl_torch.nets.fitted import Fitted
from offrl_torch.nets.layers import Layer

Given = Callable[..., Any] | Fitted  # a user's function, or a policy or critic whose last layer is meant
FOURIER_COUNT = 192
SAMPLE = 4096


def choose(net: str, codec: Codec, given: Given | None, has_encoder: bool) -> str:
    """tabular, linear, mlp or cnn. The linear class of finite spaces, without features, is the table."""
    finite = codec.discrete and codec.states > 0
    if has_encoder:
        if codec.states or given is not None or net not in ("auto", "mlp"):
            raise ValueError("an encoder goes in front of net=mlp, on Box observations and without features")
        return "mlp"
    if given is not None:
        if net not in ("auto", "linear"):
            raise ValueError(f"features are for net=linear, not net={net}")
        return "linear"
    if net == "tabular" and not finite:
        raise ValueError("net=tabular needs discrete observations and discrete actions: use net=mlp or net=linear")
    if net == "cnn" and len(codec.observation_space.shape or ()) not in (2, 3):
        raise ValueError("net=cnn needs observations with a height and a width, and perhaps channels: use net=mlp")
    if finite and net != "mlp":
        return "tabular"
    return ("cnn" if codec.image else "mlp") if net == "auto" else net


def features(data: Dataset, codec: Codec, given: Given | None, seed: int) -> Features:
    """By default one-hot for discrete observations, and random Fourier features for a Box."""
    if isinstance(given, Fitted):
        given.codec.require_spaces(codec.observation_space, codec.action_space, "the dataset")
        if given.codec.horizon:
            raise ValueError("features cannot come from a network that was fitted with a horizon")
        return Features(codec, [last_layer(given, data, 1)])
    if given is None:
        count = min(FOURIER_COUNT, Features.room(codec))
        return Features(codec, [Layer.one_hot(codec) if codec.states else Layer.fourier(codec, count, seed)])
    if not callable(given):
        raise ValueError(f"features must be a function, a Policy or a fitted critic, not {type(given).__name__}")
    return Features(codec, given)


def last_layer(source: Fitted, data: Dataset, share: int) -> Layer:
    """With at most one `share`-th of the features that the library allows itself."""
    codec, rows = source.codec, slice(None, None, 1 + len(data) // SAMPLE)
    most = Features.room(codec, joint=source.net.shape.inputs > codec.input_size) // share
    return Layer.last(codec, source.net, most, data.observations[rows], data.actions[rows])


def digest(features: Features, data: Dataset) -> str:
    """By which a resumed run knows its features. It is coarse, because another processor may round differently."""
    rows = slice(None, None, 1 + len(data) // 64)
    sample = Block(features, data.observations[rows]).at(features.codec.action_vectors(data.actions[rows]))
    return f"{sample.shape[1]} of size {np.abs(sample).mean():.4g}"
