"""The policy that is judged and deployed: raw observations in, valid actions out."""

from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from offrl_torch.data.codec import Codec
from offrl_torch.nets.distributions import distribution
from offrl_torch.nets.ensembles import Ensemble
from offrl_torch.nets.fitted import Fitted

Output = Literal["greedy", "last", "mixture"]
ROWS_AT_ONCE = 4096  # times members


class Policy(Fitted):
    """The network's members are the iterates π_1 … π_K; most learners have one.

    With discrete actions, π_k is the softmax of the sum of the first k members: mirror descent, evaluated lazily.
    With continuous ones, π_k is member k. `output` says what acts: the mode of π_K, samples of π_K, or samples of
    one iterate, drawn uniformly for each episode.
    """

    kind = "policy"

    def __init__(self, codec: Codec, net: Ensemble, output: Output = "greedy", seed: int = 0) -> None:
        super().__init__(codec, net, output=output, seed=seed)
        self.output = output
        self.reset(seed)

    @property
    def actions(self) -> np.ndarray:
        """The discrete actions, in the order of the columns of `probs`."""
        if not self.codec.discrete:
            raise ValueError("this policy's actions are continuous: it has no list of actions and no probs")
        return self.codec.labels.copy()

    @property
    def members(self) -> int:
        """How many Markov policies an episode may be drawn from."""
        return self.net.shape.members if self.output == "mixture" else 1

    def reset(self, seed: int | None = None) -> None:
        """Starts an episode. A seed also restarts the policy's own random numbers."""
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self._member = int(self._rng.integers(self.members))

    def probs(self, observations: ArrayLike) -> np.ndarray:
        """The chance of each of `actions` in this episode, for one observation or a batch."""
        choices = len(self.actions)
        answers, single = self._answer(observations)
        probs = (answers / answers.sum(1, keepdims=True)).reshape(-1, choices)
        return probs[0] if single else probs

    def act(self, observations: ArrayLike) -> Any:
        """An action for one observation, or one for each of a batch."""
        answers, single = self._answer(observations)
        if self.codec.discrete:
            edges = answers.cumsum(1)
            actions = self.codec.labels[(edges <= self._rng.random((len(edges), 1)) * edges[:, -1:]).sum(1)]
        else:
            mean, std = np.split(answers, 2, 1)
            actions = self.codec.decode_actions(mean + std * self._rng.normal(size=mean.shape))
        return actions[0] if single else actions

    def answers(self, observations: np.ndarray) -> Tensor:
        """For each of `members`, at N raw observations: probabilities (M, N, A), or scaled mean and std (M, N, 2A)."""
        encoded = torch.from_numpy(self.codec.encode_observations(observations))
        return torch.cat([self.encoded_answers(rows) for rows in encoded.split(self._rows_at_once)], 1)

    def encoded_answers(self, observations: Tensor) -> Tensor:
        outputs = self.net(observations)
        if self.codec.discrete:
            outputs = outputs.cumsum(0)
        pi = distribution(outputs[-self.members :], self.codec.discrete, self.codec.action_size)
        if self.codec.discrete:
            return pi.mode() if self.output == "greedy" else pi.mean
        return torch.cat([pi.mean, pi[-1] * (self.output != "greedy")], -1)

    @property
    def _rows_at_once(self) -> int:
        return max(ROWS_AT_ONCE // self.net.shape.members, 64)

    def _answer(self, observations: ArrayLike) -> tuple[np.ndarray, bool]:
        rows, single = self.codec.batch(observations)
        return self.answers(rows)[self._member].numpy().astype(float), single
