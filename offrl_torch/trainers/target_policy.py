"""The fixed policy that an estimator is asked about, computed once at every logged state."""

import numpy as np
import torch
from torch import Tensor

from offrl_torch.data.codec import CHUNK, Codec
from offrl_torch.data.episodes import PolicyFunction, ask
from offrl_torch.data.timing import without_clock
from offrl_torch.nets.policy import Policy

CPU = torch.device("cpu")


def check(policy: Policy | PolicyFunction, codec: Codec) -> None:
    """Raises unless the policy fits the dataset that `codec` was made for."""
    if isinstance(policy, Policy):
        policy.codec.require_spaces(codec.observation_space, codec.action_space, "the dataset")
        if len(missing := np.setdiff1d(policy.codec.labels, codec.labels)):
            raise ValueError(f"the policy has actions {missing.tolist()} that the dataset lacks: declare action_space")
    elif not callable(policy):
        raise ValueError(f"a policy must be a Policy or a function of observations, not {type(policy).__name__}")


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
        if not isinstance(policy, Policy):
            chunks = [observations[at : at + CHUNK] for at in range(0, len(observations), CHUNK)]
            given = np.concatenate([ask(policy, chunk, codec.action_space, codec.action_size) for chunk in chunks])
            answers = torch.from_numpy(given if codec.discrete else codec.encode_actions(given)).float()[None]
        elif codec.discrete:
            answers = torch.zeros(policy.members, len(observations), codec.action_size)
            answers[..., np.searchsorted(codec.labels, policy.codec.labels)] = policy.answers(observations, steps)
        else:
            low, high = torch.from_numpy(codec.encode_actions(np.stack([policy.codec.low, policy.codec.high])))
            mean, std = policy.answers(observations, steps).chunk(2, -1)
            answers = (low + high) / 2 + mean * (high - low) / 2
            if policy.output != "greedy":
                answers, self.limits = (
                    torch.cat([answers, std * (high - low) / 2], -1),
                    (low.to(device), high.to(device)),
                )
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
