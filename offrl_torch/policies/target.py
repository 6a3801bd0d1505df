"""The fixed policy that an estimator is asked about, computed once at every logged state."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from offrl_torch.data import Codec, Dataset, cells, columns
from offrl_torch.data.exported import Exported
from offrl_torch.data.external import External, Spaces, ask, require_policy
from offrl_torch.data.timing import without_clock
from offrl_torch.nets import Categorical, Critic, Policy

CPU = torch.device("cpu")
Target = Policy | External


def check(policy: Target, codec: Codec) -> None:
    """Raises unless the policy fits the dataset that `codec` was made for."""
    if not isinstance(policy, Policy):
        require_policy(policy)
    if isinstance(policy, Policy | Exported) and policy.codec:
        if not _translates(policy.codec, codec):
            policy.codec.require_spaces(codec.observation_space, codec.action_space, "the dataset")
        _places(policy.codec, codec)


def trained(policy: Target) -> Policy | Exported | None:
    """The Policy that it is, or whose `act` or `probs` it is; or our own export of one."""
    owner = getattr(inner := getattr(policy, "function", policy), "__self__", inner)
    return owner if isinstance(owner, Policy) or (isinstance(owner, Exported) and owner.about) else None


def own_settings(policy: Target) -> dict[str, Any]:
    """The discount and the horizon that it was trained with, where they are known."""
    found = {name: getattr(trained(policy), name, None) for name in ("gamma", "horizon")}
    return {name: value for name, value in found.items() if value is not None}


def as_known_to(theirs: Codec, codec: Codec, data: Dataset) -> Dataset:
    """The observations and actions as the policy's own dataset would have held them."""
    if not _translates(theirs, codec):
        return data
    known = np.full(codec.action_size, -1)
    known[_places(theirs, codec)] = theirs.labels
    actions = known[np.searchsorted(codec.labels, data.actions)] if codec.discrete else data.actions
    observations = _translated(theirs, codec, data.observations)
    return replace(data, observations=observations, actions=actions, observation_space=theirs.observation_space)


def _translates(theirs: Codec, ours: Codec) -> bool:
    """Two tables may have other categories, and other medians in their gaps."""
    return bool(theirs.schema and ours.schema and theirs.schema != ours.schema)


def _translated(theirs: Codec, ours: Codec, observations: np.ndarray) -> np.ndarray:
    if ours.schema and ours.schema.fields and _translates(theirs, ours):
        return theirs.batch(ours.schema.nest(observations))[0]
    return observations


def _places(theirs: Codec, ours: Codec) -> np.ndarray:
    """Where a policy's discrete actions are among a dataset's."""
    named = _translates(theirs, ours)
    wanted, present = ((codec.named_labels if named else codec.labels).tolist() for codec in (theirs, ours))
    places = {cells.folded(label): at for at, label in enumerate(present)} | {
        label: at for at, label in enumerate(present)
    }
    if missing := [label for label in wanted if cells.folded(label) not in places]:
        raise ValueError(f"the policy has actions {missing} that the dataset lacks: declare action_space")
    return np.array([places.get(label, places[cells.folded(label)]) for label in wanted], int)


class TargetPolicy:
    """Its answers at the given raw observations, in the scaling of the dataset under evaluation.

    That may differ from the scaling of the data that the policy was trained on.
    """

    def __init__(
        self,
        policy: Target,
        observations: np.ndarray,
        codec: Codec,
        device: torch.device = CPU,
        steps: int | np.ndarray = 0,
    ) -> None:
        self.codec, self.limits = codec, None
        if getattr(policy, "__name__", "") in ("act", "probs") and isinstance(owner := trained(policy), Policy):
            policy = owner
        if codec.horizon:
            observations, steps = without_clock(observations, codec.observation_space)
        if isinstance(policy, Policy):
            observations = _translated(policy.codec, codec, observations)
        if not isinstance(policy, Policy):
            spaces, clock = (
                Spaces(codec.action_space, codec.labels, codec.schema),
                np.broadcast_to(steps, len(observations)),
            )
            given = np.concatenate(
                [ask(policy, observations[at], spaces, clock[at]) for at in columns.chunks(observations)]
            )
            answers = torch.from_numpy(given if codec.discrete else codec.encode_actions(given)).float()[None]
        elif codec.discrete:
            answers = torch.zeros(policy.members, len(observations), codec.action_size)
            answers[..., _places(policy.codec, codec)] = torch.from_numpy(policy.answers(observations, steps))
        else:
            low, high = torch.from_numpy(codec.encode_actions(np.stack([policy.codec.low, policy.codec.high])))
            mean, *std = torch.from_numpy(policy.answers(observations, steps)).split(codec.action_size, -1)
            answers = (low + high) / 2 + mean * (high - low) / 2
            if std:
                answers = torch.cat([answers, std[0] * (high - low) / 2], -1)
                self.limits = low.to(device), high.to(device)
        self.answers = answers.to(device)

    @property
    def members(self) -> int:
        return len(self.answers)

    @property
    def rows(self) -> Tensor:
        return torch.arange(self.answers.shape[1], device=self.answers.device)

    def draw(self, rows: Tensor, member: int | None = None) -> Tensor:
        """For each member of a mixture, the actions at which a critic gives q(s, π): shape (M, B, A)."""
        answers = (self.answers if member is None else self.answers[member][None]).index_select(1, rows)
        if self.limits is None:
            return answers
        mean, std = answers.chunk(2, -1)
        return (mean + std * torch.randn(mean.shape, device=mean.device)).clamp(*self.limits)

    def draw_last(self, rows: Tensor) -> Tensor:
        """Where networks only supply features, the last member of a mixture stands for all."""
        return self.draw(rows, -1)[0]

    def values(self, critic: Critic, observations: Tensor, rows: Tensor) -> Tensor:
        """q(s, π) of each member, shape (M, B)."""
        return critic.each(observations, self.draw(rows)[-critic.net.shape.members :, None])[:, 0]

    def table(self, member: int) -> np.ndarray:
        """One member as a Basis takes it: probabilities, or for each state one action in the user's units."""
        drawn = self.draw(self.rows, member)[0]
        rows = drawn.cpu().double().numpy()
        return rows / rows.sum(1, keepdims=True) if self.codec.discrete else self.codec.unscale_actions(rows)


def sample_at(policy: Target, codec: Codec, states: Tensor, members: Tensor, step: int) -> Tensor:
    """Its actions at a model's encoded states. `members` picks each row's member of a mixture, modulo their number."""
    asked = TargetPolicy(policy, codec.decode_observations(states.cpu().numpy()), codec, states.device, step)
    actions = asked.draw(asked.rows)[members % asked.members, asked.rows]
    return Categorical(actions.log()).sample() if codec.discrete else actions


def require_allowed(policy: Target, data: Dataset, codec: Codec) -> None:
    if mask := codec.mask:
        answers = TargetPolicy(policy, data.observations, codec, steps=data.row_steps).answers.numpy()
        probs = (answers * (data.observations[:, mask] == 0)).sum(-1).max(0)
        columns.refuse(
            "the policy", probs, probs > 1e-6, "is its probability of an action that the mask does not allow"
        )
