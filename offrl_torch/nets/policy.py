"""The policy that is judged and deployed: raw observations in, valid actions out."""

from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn

from offrl_torch import storage
from offrl_torch.data import Codec, columns, with_clock
from offrl_torch.data.provenance import Provenance
from offrl_torch.nets.arrays import Array, library
from offrl_torch.nets.distributions import Categorical, distribution, mean_action
from offrl_torch.nets.ensembles import Ensemble
from offrl_torch.nets.fitted import Fitted
from offrl_torch.nuisances.support import Support

Output = Literal["greedy", "last", "mixture"]
RECORDS = ("episodes/", "support/")
ROWS_AT_ONCE = 4096  # times members


class Policy(Fitted):
    """The network's members are the iterates π_1 … π_K; most learners have one.

    With discrete actions, π_k is the softmax of the sum of the first k members: mirror descent, evaluated lazily.
    With continuous ones, π_k is member k. `output` says what acts: the mode of π_K, samples of π_K, or samples of
    one iterate, drawn uniformly for each episode.

    A policy with a `horizon` depends on the step. Its network sees the step, or else member t is the rule of step t.
    """

    kind = "policy"
    provenance: Provenance | None = None  # the episodes that it was trained on; format 1 did not record them
    support: Support | None = None
    gamma: float | None = None  # that it was trained with; recorded from format 4

    def __init__(
        self,
        codec: Codec,
        net: Ensemble,
        output: Output = "greedy",
        seed: int = 0,
        horizon: int | None = None,
        anchor: float = 0.0,
    ) -> None:
        """`anchor` draws a sum of members back to the first, as `anchored` says."""
        super().__init__(codec, net, output=output, seed=seed, horizon=horizon, anchor=anchor)
        self.output, self.horizon, self.anchor = output, horizon, anchor
        self._rows_at_once = max(ROWS_AT_ONCE // net.shape.members, 64)
        self.reset(seed)

    def stored(self) -> storage.Stored:
        records = dict(zip(RECORDS, (self.provenance, self.support), strict=True))
        parts = {
            kind + name: torch.tensor(part)
            for kind, record in records.items()
            if record
            for name, part in record.arrays().items()
        }
        return super().stored().merged(storage.Stored(parts, {"gamma": self.gamma}))

    @classmethod
    def restore(cls, stored: storage.Stored, encoder: nn.Module | None = None, **more: Any) -> Self:
        policy = super().restore(stored, encoder, **more)
        episodes, support = ({name: part.numpy() for name, part in stored.under(kind).items()} for kind in RECORDS)
        policy.provenance = Provenance.restore(episodes) if episodes else None
        policy.support = Support.restore(support) if support else None
        policy.gamma = stored.description.get("run", stored.description).get("gamma")
        return policy

    @property
    def actions(self) -> np.ndarray:
        """The discrete actions, in the order of the columns of `probs`."""
        if not self.codec.discrete:
            raise ValueError("this policy's actions are continuous: it has no list of actions and no probs")
        return self.codec.named_labels.copy()

    @property
    def members(self) -> int:
        """How many Markov policies an episode may be drawn from."""
        return self.net.shape.members if self.output == "mixture" else 1

    def reset(self, seed: int | None = None) -> None:
        """Starts an episode. A seed also restarts the policy's own random numbers."""
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self._member, self._step = int(self._rng.integers(self.members)), 0

    def probs(self, observations: Any) -> np.ndarray:
        """The probability of each of `actions` in this episode, for one observation or a batch."""
        choices = len(self.actions)
        answers, single = self._answer(observations)
        probs = (answers / answers.sum(1, float, keepdims=True)).reshape(-1, choices)
        return probs[0] if single else probs

    def act(self, observations: Any) -> Any:
        """An action for one observation, or one for each of a batch. Each call counts as a step of the episode."""
        answers, single = self._answer(observations)
        self._step += 1
        codec = self.codec
        if self.output == "greedy":
            actions = codec.named_labels[answers.argmax(1)] if codec.discrete else codec.decode_actions(answers)
        elif not codec.discrete:
            means, spreads = answers[:, : codec.action_size], answers[:, codec.action_size :]
            actions = codec.decode_actions(means + spreads * self._rng.normal(size=means.shape))
        else:
            edges = answers.cumsum(1, float)
            actions = codec.named_labels[(edges <= self._rng.random((len(edges), 1)) * edges[:, -1:]).sum(1)]
        return actions[0] if single else actions

    def supported(self, observations: Any, actions: ArrayLike | None = None) -> Any:
        """Whether the logs hold decisions like each of these. Where they do not, a person should take over.

        By default the actions are the policy's most likely ones. The step count does not move.
        """
        if self.support is None:
            raise ValueError("this policy was stored in format 1, which did not record its support: train it again")
        codec = self.codec.without_clock()
        if codec.schema and codec.schema.records and not (familiar := codec.schema.familiar(observations)).all():
            rows, single = codec.schema.flatten(observations, lenient=True)
            return False if single else familiar & self.supported(codec.schema.nest(rows), actions)
        if actions is None:
            rows, single = codec.batch(observations)
            answers = self.answers(rows, self._step)[self._member]
            vectors = answers if codec.discrete else codec.decode_actions(answers[:, : codec.action_size])
        else:
            rows, vectors, single = codec.pairs(observations, actions)
        held = self.support.holds(codec, rows, codec.labels[vectors.argmax(1)] if codec.discrete else vectors)
        return bool(held[0]) if single else held

    def answers(self, observations: np.ndarray, steps: int | np.ndarray = 0) -> np.ndarray:
        """For each of `members`, at N raw observations: (M, N, A) probabilities, or scaled actions.

        A stochastic policy over continuous actions gives its means and then its spreads, (M, N, 2A).
        """
        count, size = len(observations), self._rows_at_once
        if count > size:
            clock, parts = np.broadcast_to(steps, count), (slice(at, at + size) for at in range(0, count, size))
            return np.concatenate([self.answers(observations[part], clock[part]) for part in parts], 1)
        return self._raw_answers(
            observations, np.full(count, np.minimum(steps, self.horizon - 1)) if self.horizon else None
        )

    def encoded_answers(self, observations: Array, steps: Array | None = None) -> Array:
        """Arrays give arrays, and tensors tensors."""
        outputs = self.net.infer(observations) if isinstance(observations, np.ndarray) else self.net(observations)
        if steps is not None and not self.codec.horizon:
            outputs = outputs[steps, library(outputs).arange(steps.shape[0])][None]
        if self.codec.discrete:
            return self._probs(outputs, observations)
        if self.output == "greedy":
            return mean_action(outputs[-1:], self.codec.action_size)
        return library(outputs).concatenate(distribution(outputs[-self.members :], False, self.codec.action_size), -1)

    def _raw_answers(self, observations: np.ndarray, steps: np.ndarray | None) -> np.ndarray:
        rows = with_clock(observations, steps) if self.codec.horizon and steps is not None else observations
        return self.encoded_answers(self.codec.encode_observations(rows), steps)

    def _probs(self, outputs: Array, observations: Array) -> Array:
        if outputs.shape[0] == 1:
            logits = outputs
        elif self.anchor:
            rounds = library(outputs).arange(len(outputs), dtype=outputs.dtype)[:, None, None]
            logits = anchored(outputs[0], (outputs * (rounds > 0)).cumsum(0), rounds, self.anchor)
        else:
            logits = outputs.cumsum(0)
        pi = Categorical(self.net.allowing(logits[-self.members :], observations))
        return pi.mode() if self.output == "greedy" else pi.mean

    def _answer(self, observations: Any) -> tuple[np.ndarray, bool]:
        rows, single = self.codec.batch(observations)
        if mask := self.codec.mask:
            columns.refuse(
                "observations", np.full(len(rows), "the mask"), rows[:, mask].max(1) <= 0.5, "allows no action"
            )
        return self.answers(rows, self._step)[self._member], single


def anchored(first: Array, total: Array, rounds: int | Array, anchor: float) -> Array:
    """The logits of the π that maximises `total`·π − (1 + rounds·anchor)·KL(π ‖ softmax(first)).

    That is mirror descent in its summed form, with the cost anchor·KL(π ‖ π_1) added to every round.
    """
    return first + total / (1 + rounds * anchor)
