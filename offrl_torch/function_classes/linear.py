"""Function classes with closed forms: a table, or functions that are linear in features."""

from collections.abc import Callable
from typing import Any

import numpy as np

from offrl_torch.data import Codec, Dataset
from offrl_torch.engine import Run
from offrl_torch.linear import Basis, DenseBasis, TabularBasis
from offrl_torch.linear.timed import TimedBasis
from offrl_torch.nets import Fitted, Layer
from offrl_torch.nets.features import Block, Features

Given = Callable[..., Any] | Fitted  # a user's function, or a policy or critic whose last layer is meant
FOURIER_COUNT = 192
SAMPLE = 4096


class Linear:
    def __init__(self, run: Run, features: Features | None) -> None:
        """Without `features` it is the table."""
        self.run, self.problem, self.features = run, run.problem, features
        self.settings = run.settings

    def basis(self, choosing: bool = True) -> Basis:
        """The data under the table or the features. `choosing` is false where a given policy is evaluated."""
        data, codec, gamma = self.problem.data, self.problem.codec, self.problem.gamma
        if not self.features:
            return TabularBasis(data, codec, gamma)
        if choosing and codec.mask:
            raise ValueError("a linear closed form cannot respect a mask of allowed actions: use net=mlp")
        return DenseBasis(data, codec, gamma, self.features, choosing)

    def policy_basis(self) -> Basis:
        """One in which a policy can depend on the step, if there is a horizon."""
        return TimedBasis(self.basis(), self.problem.horizon) if self.problem.horizon else self.basis()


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
