"""One question about one dataset, and the work that every policy and estimator can share."""

from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from gymnasium.spaces import Discrete
from pydantic import Field, NonNegativeFloat, PositiveInt

from offrl_torch.data.codec import Codec
from offrl_torch.data.dataset import Dataset
from offrl_torch.data.episodes import PolicyFunction
from offrl_torch.data.units import value_range
from offrl_torch.engine.settings import Checked
from offrl_torch.evaluation import propensities
from offrl_torch.evaluation.findings import Finding, Interval
from offrl_torch.evaluation.importance import Episodes
from offrl_torch.evaluation.support import Neighbours
from offrl_torch.linear.basis import Basis
from offrl_torch.linear.noise import Influence, influence
from offrl_torch.nets.policy import Policy
from offrl_torch.trainers.estimator import Estimator
from offrl_torch.trainers.lstdq import LSTDQ
from offrl_torch.trainers.target_policy import TargetPolicy

Candidate = Policy | PolicyFunction
NEGLIGIBLE_TAIL, LIGHT_TAIL = 1e-4, 0.15  # of the value
TAIL_ROWS = 12_000  # from which a tail's critic is fitted, where it is not a table


class Question(Checked):
    gamma: Annotated[float, Field(ge=0, le=1)] = 0.99
    """The discount."""
    horizon: PositiveInt | None = None
    """Count only the first steps of an episode."""
    level: Annotated[float, Field(gt=0, lt=1)] = 0.95
    """The chance that an interval holds the value."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """The same seed, data and machine give the same result."""
    interval: Literal["approximate", "bernstein"] = "approximate"
    """bernstein gives importance sampling a proved interval, from logged propensities."""
    bandwidth: NonNegativeFloat = 0.0
    """For importance sampling, the noise that is added to a continuous policy's actions, in half ranges."""
    independent: bool = False
    """States that the policy never saw these data, whatever its record says."""


class Case:
    def __init__(self, data: Dataset, question: Question, settings: dict[str, Any], progress: bool | None) -> None:
        """`settings` are for the fitted estimators. Each takes those that it knows."""
        self.data, self.question, self.settings, self.progress = data, question, settings, progress
        self.codec, self.possible = Codec.fit(data), value_range(data, question.gamma, question.horizon)
        if question.gamma == 1 and not question.horizon and (cut := data.num_episodes - data.terminations.sum()):
            raise ValueError(
                f"gamma=1 needs every episode to terminate, but {cut} were cut: use a gamma below 1, or a horizon"
            )
        self._basis: Basis | None = None

    def fit(self, method: type[Estimator], policy: Candidate, data: Dataset | None = None, **own: Any) -> Estimator:
        """On the case's data, unless a part of them is given."""
        known = {*method.schema.model_fields, "features", *method.arguments}
        given = self.question.model_dump() | self.settings | own
        estimator = method(data or self.data, policy, **{name: given[name] for name in known if name in given})
        shares = estimator.exact and data is None and not own
        estimator.shared_basis = self._basis if shares else None
        estimator.fit(progress=self.progress and not estimator.exact)
        self._basis = estimator.basis if shares else self._basis
        return estimator

    def interval(self, finding: Finding) -> Interval:
        return finding.interval(self.data.clusters, self.question.level, self.possible)

    def difference(self, finding: Finding) -> Interval:
        """From the logged policy."""
        return finding.less(self.logged, self.data.clusters, self.question.level, self.possible)

    @cached_property
    def steps(self) -> Episodes:
        """The rows that count, without weights."""
        return Episodes(self.data, np.zeros(len(self.data)), self.question.gamma, self.question.horizon)

    @cached_property
    def cuts(self) -> np.ndarray:
        """Among `steps.rows`, those after which an episode was cut while its future still counted."""
        steps, question = self.steps, self.question
        lasts = steps.lasts[~self.data.terminations[steps.rows[steps.lasts]]]
        counts = steps.discounts[lasts] * question.gamma > NEGLIGIBLE_TAIL
        return lasts[counts & (steps.steps[lasts] + 1 != question.horizon)]

    def state_values(self, critic: Estimator, member: int, observations: np.ndarray, steps: np.ndarray) -> np.ndarray:
        actions = TargetPolicy(critic.policy, observations, replace(critic.codec, horizon=0), steps=steps).table(member)
        return critic.q_at(member, observations, actions, steps).clip(
            min(self.possible[0], 0), max(self.possible[1], 0)
        )

    def tail_critic(self, policy: Candidate, data: Dataset) -> Estimator:
        """LSTDQ on a part of the data. It trains a network only where the tails carry much of the value."""
        finite = isinstance(data.observation_space, Discrete) and self.codec.discrete
        sample = data.select(np.arange(0, data.num_episodes, 1 if finite else 1 + len(data) // TAIL_ROWS))
        if data is self.data and ("features" in self.settings or self.settings.get("net", "auto") != "auto"):
            return self.fit(LSTDQ, policy, sample)
        light = data is not self.data or self._tail_share < LIGHT_TAIL
        return self.fit(LSTDQ, policy, sample, net="linear" if light else "auto", features=None)

    def tails(self, critic: Estimator) -> tuple[np.ndarray, float]:
        """γ·v(s′) for each member of a mixture and each of `cuts`, and the standard error that this adds to a value."""
        rows, steps = self.steps.rows[self.cuts], self.steps.steps[self.cuts] + 1
        following, solution = self.data.next_observations[rows], critic.solutions[-1]
        values = [self.state_values(critic, member, following, steps) for member in range(critic.pi.members)]
        spread = influence(critic.basis, 0 * solution.start_values, solution.stages())
        return self.question.gamma * np.stack(values), self._tail_share * spread.standard_error(critic.data.clusters)

    @property
    def _tail_share(self) -> float:
        return float(self.question.gamma * self.steps.discounts[self.cuts].sum() / self.data.num_episodes)

    @cached_property
    def logged(self) -> Finding:
        """The logged policy's value: its episodes' returns, with a fitted tail for those that were cut."""
        data, steps, error = self.data, self.steps, 0.0
        rewards = data.rewards[steps.rows]
        if len(self.cuts):  # with one action for all, the only policy is the logged one
            zeros = np.zeros(len(data), int)
            merged = replace(data, actions=zeros, action_space=Discrete(1), action_labels=zeros[:1])
            tails, error = self.tails(self.tail_critic(lambda states: np.ones((len(states), 1)), merged))
            rewards[self.cuts] += tails[0]
        sums = steps.whole(rewards, weighted=False)
        reach = 0.0 if data.clusters.any() else np.inf
        return Finding(sums.value, Influence(sums.terms, error**2), reach, reach)

    @cached_property
    def log_propensities(self) -> np.ndarray:
        if self.data.propensities is not None:
            return np.log(self.data.propensities)
        device = self.settings.get("device", "auto")
        return propensities.estimated(self.data, self.codec, seed=self.question.seed, device=device)

    @cached_property
    def neighbours(self) -> Neighbours:
        return Neighbours(self.data, self.codec)
