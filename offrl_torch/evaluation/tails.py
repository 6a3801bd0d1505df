"""What episodes that were cut would have gone on to earn, and with that the logging policy's own value."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Discrete

from offrl_torch.data import Dataset
from offrl_torch.data.rules import Always
from offrl_torch.engine import CODE
from offrl_torch.evaluation import fitted
from offrl_torch.evaluation.decisions import Decisions
from offrl_torch.evaluation.problem import Problem
from offrl_torch.evaluation.scores import Scores
from offrl_torch.linear import Influence, influence
from offrl_torch.policies import Target
from offrl_torch.solvers.evaluation import PolicyEvaluation
from offrl_torch.trainers.lstdq import LSTDQ

ROWS = 12_000  # from which a tail's critic is fitted, where it is not a table
LIGHT = 0.15  # up to this share of the value, random features will do
LINEAR: dict[str, Any] = {"net": "linear", **dict.fromkeys(CODE)}


class Tails(NamedTuple):
    values: np.ndarray  # γ·v(s′), for each member of a mixture and each of the problem's cuts
    influence: Influence  # of the critic's error, on the value of a whole episode
    below: float = 0.0
    above: float = 0.0
    outside: float = 0.0

    @classmethod
    def like(cls, problem: Problem, whole: Scores, values: np.ndarray) -> Tails:
        """As sure as the estimate of the whole value is, for their share of it."""
        share, most = problem.tail_share, problem.tail_share * float(np.ptp(problem.possible))
        spread = Influence(share * whole.influence.terms, share**2 * whole.influence.hidden)
        return cls(values, spread, min(whole.below, most), min(whole.above, most), min(whole.outside, share))


def of(problem: Problem, policy: Target, members: list[Decisions], critic: PolicyEvaluation | None = None) -> Tails:
    """By LSTDQ, unless a critic is given that was fitted to the judged episodes."""
    if len(problem.cuts) and critic is None:
        light = not problem.class_given and problem.tail_share < LIGHT
        critic = problem.fit(LSTDQ, policy, _some(problem, problem.data), **LINEAR if light else {})
    return _by(problem, critic, members)


def logged(problem: Problem) -> Scores:
    """The mean of the logged episodes' returns, with their tails."""
    if problem.logged is None:
        data, zeros, critic = problem.data, np.zeros(len(problem.data), int), None
        if len(problem.cuts):  # with one action there is one policy
            merged = replace(data, actions=zeros, action_space=Discrete(1), action_labels=zeros[:1], schema=None)
            critic = problem.fit(LSTDQ, Always(0), _some(problem, merged), **LINEAR)
        rest, rewards = _by(problem, critic, None), data.rewards[problem.steps.rows]
        rewards[problem.cuts] += rest.values[0]
        sums, alone = problem.steps.whole(rewards, weighted=False), 0.0 if data.clusters.any() else np.inf
        problem.logged = Scores(
            sums.value,
            Influence(sums.terms + rest.influence.terms, rest.influence.hidden),
            rest.below + alone,
            rest.above + alone,
            outside=rest.outside,
            resolution=1 / data.num_episodes,
        )
    return problem.logged


def _some(problem: Problem, data: Dataset) -> Dataset:
    if problem.is_table or len(data) <= ROWS:
        return data
    return data.select(np.arange(0, data.num_episodes, min(1 + len(data) // ROWS, max(data.num_episodes // 10, 1))))


def _by(problem: Problem, critic: PolicyEvaluation | None, members: list[Decisions] | None) -> Tails:
    data = problem.data
    if critic is None or not len(problem.cuts):
        return Tails(np.zeros((1, 0)), Influence(np.zeros(data.num_episodes), 0.0))
    rows, steps = problem.steps.rows[problem.cuts], problem.steps.steps[problem.cuts] + 1
    values = [problem.state_values(critic, at, data.next_observations[rows], steps) for at in range(critic.pi.members)]
    solution = critic.solutions[-1]
    spread = influence(critic.basis, 0 * solution.start_values, solution.stages())
    if len(critic.data) < len(data):  # twice, because this error and that of the logged steps go together
        spread = Influence(np.zeros(data.num_episodes), 2 * spread.standard_error(critic.data.clusters) ** 2)
    whole = Scores(0.0, spread, *fitted.unknown(problem, critic, members))
    return Tails.like(problem, whole, problem.settings.gamma * np.stack(values))
