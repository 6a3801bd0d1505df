"""What a finished run gives: a frozen network on the CPU that speaks the user's units, and can be stored."""

import os
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from offrl_torch import storage
from offrl_torch.data import Codec, Units, with_clock
from offrl_torch.nets.encoders import Encoder
from offrl_torch.nets.ensembles import Ensemble, Shape
from offrl_torch.nets.roles import Critic


class Fitted:
    kind: ClassVar[str]

    def __init__(self, codec: Codec, net: Ensemble, **facts: Any) -> None:
        """`facts` are the subclass's other arguments, which are stored as JSON."""
        self.codec, self._facts = codec, facts
        self.net = Ensemble.of(net.shape, {name: value.cpu().clone() for name, value in net.state_dict().items()})

    def stored(self) -> storage.Stored:
        shape = vars(self.net.shape) | {"encoder": self.net.shape.encoder and self.net.shape.encoder.digest()}
        description = {"codec": self.codec.describe(), "shape": shape, **self._facts}
        return storage.Stored(self.net.state_dict(prefix=f"{self.kind}/"), {self.kind: description})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file."""
        storage.save(Path(path).expanduser(), self.stored())

    @classmethod
    def restore(cls, stored: storage.Stored, encoder: nn.Module | None = None, **more: Any) -> Self:
        """From what `stored` gave, which may be part of a checkpoint. `more` are arguments that are not JSON."""
        facts = dict(stored.description[cls.kind])
        codec, shape = Codec.from_description(facts.pop("codec")), dict(facts.pop("shape"))
        if wanted := shape.pop("encoder", None):
            if encoder is None:
                raise ValueError("this was fitted on your own encoder, and code is never stored: pass encoder= again")
            shape["encoder"] = Encoder(encoder, codec.observation_space.shape or ())
            if shape["encoder"].digest() != wanted:
                raise ValueError("the stored weights do not fit this encoder: its layers or their sizes differ")
        net = Ensemble.of(Shape(**shape), stored.under(f"{cls.kind}/"))
        return cls(codec, net, **facts, **more)

    def _encode(self, observations: np.ndarray) -> Tensor:
        return torch.from_numpy(self.codec.encode_observations(observations))


class FittedCritic(Fitted):
    """Q^π and J(π) of one policy. For a mixture, the network has a member for each of the mixture's.

    If `weighted`, one more member follows: the weight function d_π/μ.
    """

    kind = "critic"

    def __init__(
        self,
        codec: Codec,
        net: Ensemble,
        centre: float,
        scale: float,
        value: float,
        diagnostics: dict[str, float],
        weighted: bool = False,
    ) -> None:
        super().__init__(
            codec, net, centre=centre, scale=scale, value=value, diagnostics=diagnostics, weighted=weighted
        )
        self.units, self.value, self.diagnostics, self.weighted = Units(centre, scale), value, diagnostics, weighted

    def q(self, observations: Any, actions: ArrayLike) -> np.ndarray:
        """The value of taking each action and then following the policy, in reward units."""
        return self.units.decode(self._each(observations, actions)[: -1 if self.weighted else None].mean(0))

    def weights(self, observations: Any, actions: ArrayLike) -> np.ndarray:
        """The policy's occupancy of each pair, over the logs'."""
        if not self.weighted:
            raise ValueError("this critic has no weight function: fit one with MWL or DICE")
        return self._each(observations, actions)[-1]

    def _each(self, observations: Any, actions: ArrayLike) -> np.ndarray:
        rows, vectors, single = self.codec.pairs(observations, actions)
        values = self.members_at(with_clock(rows, 0) if self.codec.horizon else rows, vectors)
        return values[:, 0] if single else values

    def members_at(self, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Each member's output, shape (E, N), at checked observations and `Codec.action_vectors`."""
        codec, critic = self.codec, Critic(self.net, self.codec.discrete)
        encoded = torch.from_numpy(actions if codec.discrete else codec.encode_actions(actions)).float()
        chunks = zip(self._encode(observations).split(4096), encoded.split(4096), strict=True)
        return torch.cat([critic(*chunk) for chunk in chunks], 1).double().numpy()
