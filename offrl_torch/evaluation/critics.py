"""Cross-fitted critics of a target policy, for doubly robust scores."""

from typing import NamedTuple

import numpy as np

from offrl_torch.evaluation.decisions import Decisions
from offrl_torch.evaluation.problem import Problem
from offrl_torch.nuisances import crossfit
from offrl_torch.policies import Target
from offrl_torch.trainers.fqe import FQE


class Backups(NamedTuple):
    """Of one Markov policy, at the rows that count."""

    starts: np.ndarray  # v(s0) of each episode
    logged: np.ndarray  # q(s, a)
    following: np.ndarray  # γ·v(s′), or 0 at an episode's end

    def errors(self, problem: Problem) -> np.ndarray:
        return problem.data.rewards[problem.steps.rows] + self.following - self.logged


def stagewise(problem: Problem, members: list[Decisions]) -> list[Backups]:
    """One regression on the history for each step, from the last back.

    Doubly robust scores are unbiased with any critic, so a mixture's members share that of their mean.
    """
    steps, nuisances = problem.steps, problem.nuisances
    logged, values = np.zeros(len(steps.rows)), np.zeros((len(members), len(steps.rows)))
    following = np.zeros_like(values)
    for step in reversed(range(steps.longest)):
        own = np.flatnonzero(steps.steps == step)
        rows = steps.rows[own]
        places = problem.places[rows]
        inputs, folds = nuisances.with_history(places).taking(nuisances.actions[places]), nuisances.folds.at(places)
        if step + 1 == nuisances.steps.longest:
            fit = nuisances.last_rewards
        else:
            fit = crossfit.regress(inputs, problem.data.rewards[rows] + following[:, own].mean(0), folds)
        logged[own] = fit.predict(inputs, folds)[:, 0]
        values[:, own] = [fit.expected(inputs.taking(each.actions[rows]), folds) for each in members]
        if step:
            following[:, own - 1] = problem.settings.gamma * values[:, own]
    return [Backups(ours[steps.firsts], logged, later) for ours, later in zip(values, following, strict=True)]


def trained(problem: Problem, policy: Target, count: int) -> list[Backups]:
    """By FQE in the user's function class, or a table. It is costly, so the folds are merged into two."""
    data, steps = problem.data, problem.steps
    if not data.clusters.any():
        raise ValueError("cross-fitting needs at least two episodes or groups: use fqe or lstdq")
    order = np.unique(problem.nuisances.folds.clusters[problem.places[data.episode_starts]], return_inverse=True)[1]
    found = [Backups(np.zeros(data.num_episodes), *np.zeros((2, len(steps.rows)))) for _ in range(count)]
    for half in (order % 2 == 0, order % 2 == 1):
        critic, own = problem.fit(FQE, policy, data.select(~half)), half[steps.episodes]
        rows, at = steps.rows[own], steps.steps[own]
        for member, (starts, logged, following) in enumerate(found):
            logged[own], following[own] = problem.backups(critic, member, rows, at)
            starts[half] = problem.state_values(critic, member, data.observations[rows[at == 0]], at[at == 0])
    return found
