"""The fixed policy that an estimator is asked about, computed once at every logged state."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from offrl_torch.data import cells, columns
from offrl_torch.data.codec import Codec
from offrl_torch.data.dataset import Dataset
from offrl_torch.data.episodes import PolicyFunction, ask
from offrl_torch.data.timing import without_clock
from offrl_torch.nets.policy import Policy

CPU = torch.device("cpu")


def check(policy: Policy | PolicyFunction, codec: Codec) -> None:
    """Raises unless the policy fits the dataset that `codec` was made for."""
    if isinstance(policy, Policy):
        if not _translates(policy.codec, codec):
            policy.codec.require_spaces(codec.observation_space, codec.action_space, "the dataset")
        _places(policy.codec, codec)
    elif not callable(policy):
        raise ValueError(f"a policy must be a Policy or a function of observations, not {type(policy).__name__}")


def trained(policy: Policy | PolicyFunction) -> Policy | None:
    """The Policy that it is, or whose `act` or `probs` it is."""
    owner = getattr(policy, "__self__", policy)
    return owner if isinstance(owner, Policy) else None


def seen(policy: Policy | PolicyFunction, data: Dataset) -> np.ndarray:
    """A mask of the episodes that it was trained on, or may have been. Of a plain function nothing is known."""
    if (own := trained(policy)) and own.provenance:
        return own.provenance.seen(as_known_to(own, data))
    return np.full(data.num_episodes, own is not None)


def rivals(policy: Policy | PolicyFunction, data: Dataset) -> int:
    """How many policies it was chosen among on these data. Its interval must hold together with all of theirs."""
    own = trained(policy)
    return own.provenance.rivals(as_known_to(own, data)) if own and own.provenance and own.provenance.choices > 1 else 1


def as_known_to(policy: Policy, data: Dataset) -> Dataset:
    """The observations and actions as the policy's own dataset would have held them."""
    codec = Codec.fit(data)
    if not _translates(policy.codec, codec):
        return data
    known = np.full(codec.action_size, -1)
    known[_places(policy.codec, codec)] = policy.codec.labels
    actions = known[np.searchsorted(codec.labels, data.actions)] if codec.discrete else data.actions
    return replace(data, observations=_translated(policy.codec, codec, data.observations), actions=actions)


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
        policy: Policy | PolicyFunction,
        observations: np.ndarray,
        codec: Codec,
        device: torch.device = CPU,
        steps: int | np.ndarray = 0,
    ) -> None:
        self.codec, self.limits = codec, None
        if codec.horizon:
            observations, steps = without_clock(observations, codec.observation_space)
        if isinstance(policy, Policy):
            observations = _translated(policy.codec, codec, observations)
        if not isinstance(policy, Policy):
            schema = codec.schema
            asked = (
                (lambda rows: policy(schema.nest(rows))) if schema and schema.fields and not schema.records else policy
            )
            chunks = (observations[at] for at in columns.chunks(observations))
            given = np.concatenate([ask(asked, chunk, codec.action_space, codec.action_size) for chunk in chunks])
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

    def draw(self, rows: Tensor, member: int | None = None) -> Tensor:
        """For each member of a mixture, the actions at which a critic gives q(s, π): shape (M, B, A)."""
        answers = (self.answers if member is None else self.answers[member][None]).index_select(1, rows)
        if self.limits is None:
            return answers
        mean, std = answers.chunk(2, -1)
        return (mean + std * torch.randn(mean.shape, device=mean.device)).clamp(*self.limits)

    def table(self, member: int) -> np.ndarray:
        """One member as a Basis takes it: probabilities, or for each state one action in the user's units."""
        drawn = self.draw(torch.arange(self.answers.shape[1], device=self.answers.device), member)[0]
        rows = drawn.cpu().double().numpy()
        return rows / rows.sum(1, keepdims=True) if self.codec.discrete else self.codec.unscale_actions(rows)


def require_allowed(policy: Policy | PolicyFunction, data: Dataset, codec: Codec) -> None:
    if mask := codec.mask:
        answers = TargetPolicy(policy, data.observations, codec, steps=data.row_steps).answers.numpy()
        chances = (answers * (data.observations[:, mask] == 0)).sum(-1).max(0)
        columns.refuse("the policy", chances, chances > 1e-6, "is its chance of an action that the mask does not allow")
