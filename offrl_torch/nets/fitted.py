"""What a finished run gives: a frozen network on the CPU that speaks the user's units, and can be stored."""

import dataclasses
import os
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike

from offrl_torch import storage
from offrl_torch.data import columns
from offrl_torch.data.codec import Codec
from offrl_torch.data.units import Units
from offrl_torch.nets.ensembles import Ensemble, Shape
from offrl_torch.nets.roles import Critic


class Fitted:
    kind: ClassVar[str]

    def __init__(self, codec: Codec, net: Ensemble, **facts: Any) -> None:
        """`facts` are the subclass's other arguments, which are stored as JSON."""
        self.codec, self._facts = codec, facts
        self.net = Ensemble.of(net.shape, {name: value.cpu().clone() for name, value in net.state_dict().items()})

    def stored(self) -> storage.Stored:
        description = {"codec": self.codec.describe(), "shape": dataclasses.asdict(self.net.shape), **self._facts}
        return storage.Stored(self.net.state_dict(prefix=f"{self.kind}/"), {self.kind: description})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file."""
        storage.save(Path(path).expanduser(), self.stored())

    @classmethod
    def load(cls, path: Path) -> Self:
        """From a file that `save` wrote, or from a checkpoint."""
        stored = storage.load(path)
        if cls.kind not in stored.description:
            raise ValueError(f"{path} holds no {cls.kind}")
        facts = dict(stored.description[cls.kind])
        net = Ensemble.of(Shape(**facts.pop("shape")), stored.under(f"{cls.kind}/"))
        return cls(Codec.from_description(facts.pop("codec")), net, **facts)


class FittedCritic(Fitted):
    """Q^π and J(π) of one policy. For a mixture, the network has a member for each of the mixture's."""

    kind = "critic"

    def __init__(
        self, codec: Codec, net: Ensemble, centre: float, scale: float, value: float, diagnostics: dict[str, float]
    ) -> None:
        super().__init__(codec, net, centre=centre, scale=scale, value=value, diagnostics=diagnostics)
        self.units, self.value, self.diagnostics = Units(centre, scale), value, diagnostics

    def q(self, observations: ArrayLike, actions: ArrayLike) -> np.ndarray:
        """The value of taking each action and then following the policy, in reward units."""
        codec = self.codec
        rows, single = codec.batch(observations)
        given = columns.numbers("actions", np.asarray(actions)[None] if single else actions)
        if len(given) != len(rows):
            raise ValueError(f"there are {len(given)} actions for {len(rows)} observations")
        encoded = torch.from_numpy(codec.encode_actions(columns.conform("actions", given, codec.action_space)))
        if codec.discrete:
            encoded = (encoded == torch.arange(codec.action_size)).float()
        values = Critic(self.net, codec.discrete)(torch.from_numpy(codec.encode_observations(rows)), encoded)
        decoded = self.units.decode(values.mean(0).double().numpy())
        return decoded[0] if single else decoded
