"""Policies and critics that are linear in features."""

from typing import Any, Self

import numpy as np
import torch
from torch import nn

from offrl_torch import storage
from offrl_torch.data import Codec
from offrl_torch.nets.ensembles import Ensemble, Shape, Table
from offrl_torch.nets.features import Block, Features
from offrl_torch.nets.fitted import FittedCritic
from offrl_torch.nets.policy import Policy


def thetas(net: Ensemble) -> np.ndarray:
    """The (E, d) coefficients of a linear function."""
    return net.get_parameter("entries").detach().numpy()


class LinearPolicy(Policy):
    """Its members score each of the features' choices by φᵀθ, less the width |φᵀ·penalty| if there is one."""

    def __init__(
        self, codec: Codec, net: Ensemble, features: Features, penalty: np.ndarray | None = None, **facts: Any
    ) -> None:
        super().__init__(codec, net, **facts)
        self.features, self.penalty = features, penalty

    def stored(self) -> storage.Stored:
        penalty = {} if self.penalty is None else {"penalty": torch.tensor(self.penalty)}
        return super().stored().merged(self.features.stored(), storage.Stored(penalty, {}))

    @classmethod
    def restore(cls, stored: storage.Stored, encoder: nn.Module | None = None, **more: Any) -> Self:
        penalty = stored.tensors.get("penalty")
        return super().restore(stored, encoder, penalty=None if penalty is None else penalty.numpy(), **more)

    def portable(self) -> Policy:
        """With finite states and actions, the same policy as a table, which needs no features to be loaded."""
        codec = self.codec
        if not (codec.states and codec.discrete):
            return self
        scores = self._scores(codec.every_state(), thetas(self.net))
        table = Table(Shape("tabular", codec.states, codec.states, codec.action_size, members=len(scores)))
        return Policy(codec, table.fill(scores - scores.max(-1, keepdims=True)), **self._facts)

    def _scores(self, observations: np.ndarray, members: np.ndarray) -> np.ndarray:
        block = Block(self.features, observations)
        return block.table(members) - (0 if self.penalty is None else block.widths(self.penalty))

    def _raw_answers(self, observations: np.ndarray, steps: np.ndarray | None) -> np.ndarray:
        if steps is None:
            scores = self._scores(observations, thetas(self.net))
        else:
            needed, places = np.unique(steps, return_inverse=True)
            scores = self._scores(observations, thetas(self.net)[needed])[places, np.arange(len(steps))][None]
        probs = self._probs(scores, observations).astype(np.float32)
        return probs if self.codec.discrete else probs @ self.codec.encode_actions(self.features.choices)


class LinearCritic(FittedCritic):
    def __init__(self, codec: Codec, net: Ensemble, features: Features, **facts: Any) -> None:
        super().__init__(codec, net, **facts)
        self.features = features

    def stored(self) -> storage.Stored:
        return super().stored().merged(self.features.stored())

    def members_at(self, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return self.features.values(thetas(self.net).T, observations, actions).T
