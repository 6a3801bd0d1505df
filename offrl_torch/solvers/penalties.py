"""What a method charges a rollout's step for leaving the logs, and the budget that sets the charge's multiplier."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from pydantic import Field
from torch import Tensor

from offrl_torch.data import Batch, with_clock
from offrl_torch.engine import Checked, TrainingProblem
from offrl_torch.function_classes import Networks
from offrl_torch.policies.rollout_mirror import RolloutActor
from offrl_torch.solvers.models import Models, Transition

LOST = 20.0  # the disagreement at which a rollout has left the model, and stops
DEEPEST = 2.0  # and the depth in a gap, in cells
Values = Callable[[Tensor], Tensor]


class BackupSettings(Checked):
    backups: Literal["auto", "model", "logged"]
    """Whether the critic learns from a model's rollouts, or from the logged transitions. auto chooses by the logs."""


class DisagreementSettings(Checked):
    disagreement_budget: Annotated[float, Field(ge=1)]
    """In rollouts, how much the models may disagree on the policy's steps, where the logs' own is 1."""


class Penalty:
    """The members' disagreement, beyond what is usual in the logs. `beta` weighs this and every other charge."""

    def __init__(self, beta: float) -> None:
        self.beta = beta

    def build(self, networks: Networks, policy: RolloutActor, **options: Any) -> Models:
        self.problem, self.settings, self.policy = networks.problem, networks.settings, policy
        self.models = Models(networks, policy.model_updates, **options)
        return self.models

    def calibrate(self, behaviour: Batch) -> None:
        """Once the models are fitted, with a sample of what the first iterate was cloned from."""

    def charge(self, states: Tensor, actions: Tensor, step: Transition, unit: Tensor, values: Values) -> Tensor:
        """At the largest multiplier. `unit` is a share of what each state has at stake, and `values` is the critic."""
        return unit * (step.disagreement - 1).clamp(0, LOST)

    def observe(self, step: Transition) -> None:
        """Sees every step of the rollouts."""

    def over_budget(self, disagreement: Tensor) -> Tensor:
        """After each round, from its mean disagreement. The multiplier rises while this is positive."""
        return disagreement - self.settings.disagreement_budget

    def curves(self) -> dict[str, float]:
        return {}


def known(step: Transition) -> Tensor:
    """Whether each rollout is still within the models."""
    return (step.disagreement < LOST) & (step.gap_depth < DEEPEST)


def whitener(features: Tensor, count: float) -> Tensor:
    """A root of (Σφφᵀ + I)⁻¹ over `count` rows, of which the (E, B, d) features are a sample."""
    features = features.cpu().double()
    return inverse_root(features.mT @ features * count / features.shape[1])


def inverse_root(covariance: Tensor) -> Tensor:
    """A root of (covariance + I)⁻¹, for each of a batch."""
    spectrum, axes = torch.linalg.eigh(covariance)
    return axes * (spectrum.clamp(min=0) + 1).rsqrt()[:, None]


@torch.no_grad()
def at_pairs(
    problem: TrainingProblem, function: Callable[[Tensor, Tensor], Tensor], observations: Any, actions: ArrayLike
) -> np.ndarray:
    """A function of encoded observations and actions, at the user's. With a horizon, they are at the first step."""
    codec = problem.codec
    rows, vectors, single = codec.pairs(observations, actions)
    states = codec.encode_observations(with_clock(rows, 0) if codec.horizon else rows)
    encoded = states, vectors if codec.discrete else codec.encode_actions(vectors)
    chunks = zip(*(torch.from_numpy(part).float().to(problem.device).split(1024) for part in encoded), strict=True)
    found = torch.cat([function(*chunk) for chunk in chunks]).cpu().double().numpy()
    return found[0] if single else found
