"""Mirror descent on policies: π_{k+1} ∝ π_k·exp(η·f_k), for any method that supplies the critics f_k."""

from collections.abc import Iterator
from typing import Any, Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from offrl_torch.engine import LearnerSettings, Run
from offrl_torch.nets import Ensemble, Output
from offrl_torch.policies.cloning import CLEAR_GAP
from offrl_torch.policies.trained import TrainedPolicy


class MirrorSettings(LearnerSettings):
    rounds: PositiveInt
    """The number of mirror steps. A closed form's round is one update."""
    eta: PositiveFloat
    """The mirror step size, in units of the critics' typical action gap."""
    start: Literal["logged", "best", "uniform"]
    """The first iterate: a clone of the logs, a clone of their best episodes, or uniform as in the survey."""
    output: Output
    """The final iterate's most likely action (greedy), samples of the last one (last), or the survey's mixture."""
    distil: bool
    """Whether a greedy policy over discrete actions is distilled into one network, if one acts as the iterate does."""
    regularisation: NonNegativeFloat
    """The weight of KL(π ‖ the first iterate) in each step, in units of the critics' typical action gap."""
    actor_lr: PositiveFloat | None
    """The first learning rate of the continuous actor. null is 0.3 over its number of updates, at most 0.003."""


class History(nn.Module):
    """Copies of networks of one shape, kept as the members of a growing ensemble."""

    def __init__(self, like: Ensemble) -> None:
        super().__init__()
        self.shape = like.shape
        for name, weight in like.state_dict().items():
            self.register_buffer(name, weight[:0].clone())

    def __len__(self) -> int:
        return len(next(self.buffers()))

    def append(self, net: Ensemble) -> None:
        """Storage doubles when it is full, or copying would be quadratic in the rounds."""
        for name, weight in net.state_dict().items():
            kept = getattr(self, name)
            if kept.untyped_storage().nbytes() < kept.nbytes + weight.nbytes:
                kept = kept.new_empty(2 * len(kept) + 1, *weight.shape[1:])[: len(kept)].copy_(kept)
            setattr(self, name, kept.resize_(len(kept) + 1, *weight.shape[1:]))
            kept[-1:] = weight

    def members(self, which: slice | list[int] = slice(None)) -> Ensemble:
        return Ensemble.of(self.shape, {name: weight[which] for name, weight in self.named_buffers()})


class MirrorDescent(TrainedPolicy):
    """Every step also pays `anchor`·KL(π ‖ π_1), which is behaviour regularisation."""

    def __init__(self, run: Run, like: Ensemble) -> None:
        self.run, self.problem = run, run.problem
        self.settings = run.settings
        if self.settings.regularisation and self.settings.start == "uniform":
            raise ValueError("regularisation draws the policy to its first iterate, so it needs start=logged or best")
        self.anchor = self.settings.eta * self.settings.regularisation
        self.history = run.keep("iterates", History(like))
        self.eta = run.keep("eta", torch.zeros((), device=self.problem.device))
        self.gaps = run.keep("gaps", torch.zeros((), device=self.problem.device))  # summed over the rounds so far

    def rounds(self) -> Iterator[int]:
        """Fits π_1, and then counts the rounds from 0."""
        raise NotImplementedError

    def step(self, critic: Any, decay: float = 1.0) -> None:
        """From π_k to π_{k+1}, with η times `decay`."""
        raise NotImplementedError

    def _scale_eta(self, gap: Tensor | float, count: int) -> None:
        """η is relative to the mean action gap: how much the choice of action mattered to the `count` critics."""
        self.gaps += gap
        noise = max(len(self.problem.data) ** -0.5, CLEAR_GAP * (self.settings.start == "best"))
        self.eta.copy_(self.settings.eta / (self.gaps / count).clamp(min=noise))
