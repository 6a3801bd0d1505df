"""One question about one dataset, and the work that every policy and estimator can share."""

from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt

from offrl_torch.data.codec import Codec
from offrl_torch.data.dataset import Dataset
from offrl_torch.data.episodes import PolicyFunction
from offrl_torch.data.units import possible_range, require_finite
from offrl_torch.engine.settings import CODE, GAMMA, LEVEL, Checked
from offrl_torch.evaluation import propensities
from offrl_torch.evaluation.findings import Finding, Interval
from offrl_torch.evaluation.importance import Episodes
from offrl_torch.evaluation.support import Neighbours
from offrl_torch.linear.basis import Basis
from offrl_torch.nets.policy import Policy
from offrl_torch.trainers.estimator import Estimator
from offrl_torch.trainers.target_policy import TargetPolicy

Candidate = Policy | PolicyFunction
NEGLIGIBLE_TAIL = 1e-4  # of the value


class Question(Checked):
    gamma: Annotated[float, Field(ge=0, le=1)] = GAMMA
    """The discount."""
    horizon: PositiveInt | None = None
    """Count only the first steps of an episode."""
    level: Annotated[float, Field(gt=0, lt=1)] = LEVEL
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
    logged: Finding | None = None  # once `tails.logged` has found it

    def __init__(
        self, data: Dataset, whole: Dataset, question: Question, settings: dict[str, Any], progress: bool | None
    ) -> None:
        """`data` are a part of `whole`, which says what is possible. Estimators take the `settings` they know."""
        self.data, self.whole, self.question, self.settings, self.progress = data, whole, question, settings, progress
        require_finite(whole, question.gamma, question.horizon)
        self.codec, self.possible = Codec.fit(data), possible_range(whole, question.gamma, question.horizon)
        self._basis: Basis | None = None

    def about(self, data: Dataset) -> "Case":
        return Case(data, self.whole, self.question, self.settings, self.progress)

    def fit(self, method: type[Estimator], policy: Candidate, data: Dataset | None = None, **own: Any) -> Estimator:
        """On the case's data, unless a part of them is given."""
        known = {*method.schema.model_fields, *CODE, *method.arguments}
        given = self.question.model_dump() | self.settings | own | {"independent": True}  # the case has chosen
        estimator = method(data or self.data, policy, **{name: given[name] for name in known if name in given})
        shares = estimator.exact and data is None and not own
        estimator.shared_basis = self._basis if shares else None
        estimator.fit(progress=self.progress and not estimator.exact)
        self._basis = estimator.basis if shares else self._basis
        return estimator

    def interval(self, finding: Finding) -> Interval:
        return self._wary(finding).interval(self.data.clusters, self.question.level, self.possible)

    def difference(self, finding: Finding, other: Finding) -> Interval:
        return self._wary(finding).less(self._wary(other), self.data.clusters, self.question.level, self.possible)

    def _wary(self, finding: Finding) -> Finding:
        """Counts as one more surprise any extreme reward that the whole dataset has and these episodes lack."""
        episodes = self.data.num_episodes * finding.diagnostics.get("effective_share", 1)
        surprise = (np.ptp(self.whole.rewards) - np.ptp(self.data.rewards)) / max(episodes, 1)
        return replace(finding, influence=finding.influence._replace(hidden=finding.influence.hidden + surprise**2))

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
        actions = TargetPolicy(critic.policy, observations, critic.codec.without_clock(), steps=steps).table(member)
        return critic.q_at(member, observations, actions, steps).clip(
            min(self.possible[0], 0), max(self.possible[1], 0)
        )

    def backups(self, critic: Estimator, member: int, rows: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, ...]:
        """The critic's values of logged pairs, and its discounted values of what followed them."""
        data, question = self.data, self.question
        goes_on = question.gamma * ~data.terminations[rows] * (steps + 1 != question.horizon)
        logged = critic.q_at(member, data.observations[rows], self.codec.action_vectors(data.actions[rows]), steps)
        return logged, goes_on * self.state_values(critic, member, data.next_observations[rows], steps + 1)

    @property
    def tail_share(self) -> float:
        """How much of an episode's weight lies after the cut, on average."""
        return float(self.question.gamma * self.steps.discounts[self.cuts].sum() / self.data.num_episodes)

    @cached_property
    def log_propensities(self) -> np.ndarray:
        if self.data.propensities is not None:
            return np.log(self.data.propensities)
        device = self.settings.get("device", "auto")
        return propensities.estimated(self.data, self.codec, seed=self.question.seed, device=device)

    @cached_property
    def neighbours(self) -> Neighbours:
        return Neighbours(self.data, self.codec)
