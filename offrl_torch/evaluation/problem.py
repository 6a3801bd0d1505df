"""One evaluation problem: the episodes that judge, the settings, and the work that policies and estimators share."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from offrl_torch.base import Estimator
from offrl_torch.data import Codec, Dataset
from offrl_torch.data.units import possible_range, require_finite
from offrl_torch.engine import CODE
from offrl_torch.evaluation.importance import Episodes
from offrl_torch.evaluation.nuisances import Nuisances
from offrl_torch.evaluation.scores import Scores
from offrl_torch.evaluation.settings import EvaluationSettings
from offrl_torch.linear import Basis
from offrl_torch.policies import Target, TargetPolicy
from offrl_torch.solvers.evaluation import PolicyEvaluation

FEW_STEPS = 5  # up to which each step gets a regression of its own
Range = tuple[float, float]


class Problem:
    logged: Scores | None = None  # of the logging policy, once `tails.logged` has found them

    def __init__(
        self,
        whole: Dataset,
        codec: Codec,
        judged: np.ndarray,
        settings: EvaluationSettings,
        estimator_settings: dict[str, Any],
        progress: bool | None,
    ) -> None:
        """`judged` is a mask of episodes. The others still inform the nuisances that no policy enters."""
        require_finite(whole, settings.gamma, settings.horizon)
        self.whole, self.data = whole, whole if judged.all() else whole.select(judged)
        self.places = np.flatnonzero(judged[whole.row_episodes])  # of the rows of `data` in `whole`
        self.settings, self.estimator_settings, self.progress = settings, estimator_settings, progress
        self.codec = codec
        self.nuisances = Nuisances(whole, self.codec, settings)
        self.steps = Episodes(self.data, np.zeros(len(self.data)), settings.gamma, settings.horizon)
        self.cuts = self.steps.cuts
        self.possible = self._possible()
        self.size = max(*map(abs, self.possible), 1e-300)  # by which rounding is judged
        self._basis: Basis | None = None

    @property
    def is_short(self) -> bool:
        return not len(self.cuts) and self.steps.longest <= FEW_STEPS

    @property
    def is_table(self) -> bool:
        return bool(self.codec.states and self.codec.discrete)

    @property
    def class_given(self) -> bool:
        """Whether the user chose the critic's function class."""
        given = self.estimator_settings
        return given.get("net", "auto") != "auto" or any(given.get(name) is not None for name in CODE)

    @property
    def tail_share(self) -> float:
        """How much of an episode's weight lies after the cut, on average."""
        return float(self.settings.gamma * self.steps.discounts[self.cuts].sum() / self.data.num_episodes)

    @cached_property
    def outside_range(self) -> Range:
        """What the rest of an episode may be worth after a decision outside the logs.

        An end of `reward_range` gives its bound. Otherwise the logged returns, from any step, stand in.
        """
        returns, stated = self.nuisances.returns_to_go, self.settings.reward_range
        low, high = float(returns.min()), float(returns.max())
        return (low if stated[0] is None else self.possible[0]), (high if stated[1] is None else self.possible[1])

    def fit(self, method: type[Estimator], policy: Target, data: Dataset | None = None, **own: Any) -> PolicyEvaluation:
        """On the judged episodes, unless other data are given."""
        known = {*method.schema.model_fields, *method.arguments}
        given = self.settings.model_dump() | self.estimator_settings | own | {"independent": True}
        estimator = method(data or self.data, policy, **{name: given[name] for name in known if name in given})
        shares = estimator.closed_form and data is None and not own.keys() & {"net", *CODE}
        estimator.basis = self._basis if shares else None
        estimator.fit(progress=self.progress and not estimator.closed_form)
        self._basis = estimator.solver.basis if shares else self._basis
        return estimator.solver

    def state_values(
        self, critic: PolicyEvaluation, member: int, observations: np.ndarray, steps: np.ndarray
    ) -> np.ndarray:
        actions = TargetPolicy(critic.policy, observations, critic.codec.without_clock(), steps=steps).table(member)
        return critic.q_at(member, observations, actions, steps).clip(*self.possible)

    def backups(
        self, critic: PolicyEvaluation, member: int, rows: np.ndarray, steps: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """The critic's values of logged pairs, and its discounted values of what followed them."""
        data, settings = self.data, self.settings
        goes_on = settings.gamma * ~data.terminations[rows] * (steps + 1 != settings.horizon)
        logged = critic.q_at(member, data.observations[rows], self.codec.action_vectors(data.actions[rows]), steps)
        return logged, goes_on * self.state_values(critic, member, data.next_observations[rows], steps + 1)

    def _possible(self) -> Range:
        """The least and the most that a policy can be worth, by `reward_range` or else by the logged rewards."""
        data, gamma, (least, most) = self.whole, self.settings.gamma, self.settings.reward_range
        steps = self.nuisances.deadline or self.settings.horizon
        low, high = possible_range(data, gamma, steps)
        rewards, slack = data.rewards, 1e-6 * np.abs(data.rewards).max()
        if (least is not None and least > rewards.min() + slack) or (most is not None and most < rewards.max() - slack):
            raise ValueError(
                f"reward_range=({least}, {most}) does not hold the logged rewards, "
                f"{rewards.min():g} to {rewards.max():g}"
            )
        longest = steps or (10 * data.episode_lengths.max() if gamma == 1 else math.inf)
        length = longest if gamma == 1 else (1 - gamma**longest) / (1 - gamma)
        if data.terminations.any() and not rewards[~data.terminations].any():  # only an episode's end pays
            length = float(data.terminations.all())
        return (
            low if least is None else min(least, least * length),
            high if most is None else max(most, most * length),
        )
