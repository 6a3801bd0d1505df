"""Doubly robust scores with marginal weights (survey, section 6), for long episodes.

The critic is a baseline, which holds the reward model, plus a linear function. That has the least projected Bellman
error under a ridge prior. The adjoint equations give the policy's occupancy, and so a weight for each state, which the
ratio of the logged action then multiplies. Both are fitted to the other folds.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from offrl_torch.data import effective_horizon
from offrl_torch.evaluation.critics import Backups
from offrl_torch.evaluation.decisions import Decisions
from offrl_torch.evaluation.problem import Problem
from offrl_torch.evaluation.scores import FEWEST_EFFECTIVE, Scores, typical_weight, unseen, weight_diagnostics
from offrl_torch.linear import Influence
from offrl_torch.nuisances import covariates, ridge, threads
from offrl_torch.nuisances.learners import NONLINEAR
from offrl_torch.nuisances.models import ROWS_AT_ONCE, Inputs
from offrl_torch.policies import Target, TargetPolicy

SPLINE_ROWS = 2000  # from which the critic has splines, as a policy may bend a value that is linear in the logs
CLOCK_KNOTS = 6
MOST_TIMED = 16  # covariates whose effect may grow with the steps that are left
UNDERSMOOTHING = 4.0  # how much lighter the weights' penalties are than the critic's


class Marginal(NamedTuple):
    backups: Backups
    weights: np.ndarray  # at the rows that count: the policy's discounted visits for each logged one
    hidden: float  # the variance of what the weights leave unbalanced

    def shares(self, problem: Problem) -> np.ndarray:
        """Of each row, in the correction to the critic's value."""
        return self.weights * self.backups.errors(problem) / problem.data.num_episodes


class _Transitions(NamedTuple):
    """The states are those of the rows that count, and then those at which episodes were cut."""

    states: Inputs  # with the policy's actions
    folds: np.ndarray
    goes_on: np.ndarray  # false at a deadline, where only the reward is left
    values: np.ndarray  # the baseline's
    pairs: Inputs  # of the rows, with the logged actions
    logged: np.ndarray  # the baseline at those
    there: np.ndarray  # where each row's next state is. A last row's own stands in
    discounts: np.ndarray  # γ times the modelled probability of going on. A chance end would draw the critic towards 0
    masses: np.ndarray  # of the rows in the equations: their discounts, if a clock tells the steps apart


class _Moments(NamedTuple):
    """Sums over rows. ψ are the features of the state alone, and `final` rows are those at a deadline."""

    joint: np.ndarray  # of [φ(s, a), γ·φ(s′, π), the baseline's Bellman error]
    final: np.ndarray  # ψψᵀ
    into_final: np.ndarray  # φ(s, a)·γψ(s′)ᵀ
    starts: np.ndarray  # φ(s0, π)
    squares: np.ndarray  # of the rows' masses


def fit(problem: Problem, policy: Target, decisions: Decisions) -> Marginal:
    steps, nuisances, moves = problem.steps, problem.nuisances, _transitions(problem, policy, decisions)
    count = len(steps.rows)
    errors = problem.data.rewards[steps.rows] + moves.discounts * moves.values[moves.there] - moves.logged
    curved = count >= SPLINE_ROWS or nuisances.rewards.name in NONLINEAR or nuisances.returns.name in NONLINEAR
    design = ridge.design(moves.pairs, curved, ridge.relevance(moves.pairs, errors[:, None]))
    folds = np.unique(moves.folds)
    rows_of = (np.flatnonzero(moves.folds[:count] == fold) for fold in folds)
    parts = list(threads.each(lambda own: _moments(moves, design, errors, own, steps.steps == 0), rows_of, count))
    logged, values, weights = moves.logged.copy(), moves.values.copy(), np.zeros((2, count))

    def fill(place: int) -> float:
        others = [each for at, each in enumerate(parts) if at != place and each.squares] or parts
        *coefficients, unbalanced = _solve(_Moments(*(np.sum(part, 0) for part in zip(*others, strict=True))), design)
        model = design.basis._replace(weights=np.column_stack(coefficients))
        for rows in _chunks(np.flatnonzero(moves.folds == folds[place])):
            values[rows] += model(moves.states.at(rows))[:, 0] * moves.goes_on[rows]
            at_pairs = model(moves.pairs.at(rows := rows[rows < count]))
            logged[rows] += at_pairs[:, 0] * moves.goes_on[rows]
            weights[:, rows] = at_pairs[:, 1:].T * moves.masses[rows]
        return unbalanced

    hidden = list(threads.each(fill, range(len(folds)), count))
    realised = problem.settings.gamma * (moves.there != np.arange(count))
    backups, ratios = Backups(values[steps.firsts], logged, realised * values[moves.there]), decisions.ratios
    smoothing = (weights[0] * decisions.smoothing[steps.rows]) @ backups.errors(problem) / problem.data.num_episodes
    by_ratios = Marginal(
        backups, weights[0] * ratios[steps.rows] / max(ratios.mean(), 1e-9), float(np.mean(hidden) + smoothing**2)
    )
    return (
        by_ratios
        if problem.codec.discrete
        else _steadier(problem, by_ratios, Marginal(backups, weights[1], float(np.mean(hidden))))
    )


def _steadier(problem: Problem, by_kernel: Marginal, by_features: Marginal) -> Marginal:
    """A kernel about a continuous action may leave few rows. The pairs' own weights rely on the features instead, so
    they serve where they are much more precise, and the kernel finds no fault with them."""
    first, second = by_kernel.shares(problem), by_features.shares(problem)
    agree = abs((first - second).sum()) < 2 * np.linalg.norm(first - second)
    return by_features if agree and first @ first > 2 * (second @ second) else by_kernel


def scores(problem: Problem, fitted: Marginal) -> Scores:
    """Episodes may be few, so the variance is never put below that of independent transitions."""
    data, steps, shares, starts = problem.data, problem.steps, fitted.shares(problem), fitted.backups.starts
    totals, spread = np.add.reduceat(shares, steps.firsts), (starts - starts.mean()) / len(starts)
    terms = spread + totals - totals.mean()
    facts = weight_diagnostics(weights := fitted.weights / np.abs(fitted.weights).mean().clip(1e-300))
    unknown = math.inf if facts["effective_size"] < FEWEST_EFFECTIVE or not data.clusters.any() else 0.0
    return Scores(
        float(np.clip(starts.mean() + shares.sum(), *problem.possible)),
        Influence(terms, max(float(shares @ shares + spread @ spread - terms @ terms), 0) + fitted.hidden),
        unknown,
        unknown,
        resolution=(resolution := typical_weight(fitted.weights) / len(starts)),
        unseen=unseen(resolution, fitted.backups.errors(problem), shares, data.rewards),
        markov=True,
        weighted=True,
        diagnostics=facts,
        weights=weights,
    )


def _moments(
    moves: _Transitions, design: ridge.Design, errors: np.ndarray, own: np.ndarray, first: np.ndarray
) -> _Moments:
    size, states = len(design.of_actions), ~design.of_actions
    shapes: list[Any] = [(2 * size + 1,) * 2, (states.sum(),) * 2, (size, states.sum()), size, 1]
    found = _Moments(*(np.zeros(shape) for shape in shapes))
    for rows in _chunks(own):
        pairs, there = design.basis.features(moves.pairs.at(rows)).astype(float), moves.there[rows]
        roots = np.sqrt(moves.masses[rows] * moves.goes_on[rows])
        onward = design.basis.features(moves.states.at(there)) * (moves.discounts[rows] * roots)
        stacked = np.vstack([pairs * roots, onward * moves.goes_on[there], errors[rows] * roots])
        final, into = ~moves.goes_on[rows], ~moves.goes_on[there]
        found.joint[:] += stacked @ stacked.T
        found.final[:] += pairs[:, final][states] * moves.masses[rows][final] @ pairs[:, final][states].T
        found.into_final[:] += stacked[:size, into] @ onward[:, into][states].T
        found.starts[:] += design.basis.features(moves.states.at(rows[first[rows]])).sum(1)
        found.squares[:] += roots**2 @ roots**2
    return found


def _solve(moments: _Moments, design: ridge.Design) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """The coefficients of the critic, the states' weights and the pairs'; and the posterior variance of the imbalance.

    At the true critic E[φ·δ] = b − A·θ has the variance σ²·Σ, so θ is a ridge regression of Σ^(−½)·b on Σ^(−½)·A.
    """
    size, own = len(design.of_actions), ~design.of_actions
    scale = moments.joint[0, 0] / moments.squares[0]  # makes the masses add up to their effective number
    joint, starts = scale * moments.joint, scale * moments.starts
    gram, flow, cross, count = joint[:size, :size], joint[:size, size:-1], joint[:size, -1], joint[0, 0]
    damping = np.append(0, size * (gram.diagonal() / count - (gram[0] / count) ** 2)[1:].clip(0)) + 1e-6
    system = gram - flow
    tests = np.linalg.solve(gram + np.diag(damping), np.column_stack([system, cross]))
    normal, projected = system.T @ tests[:, :-1], system.T @ tests[:, -1:]
    normal[0, 0] += 1e-9
    critic = np.zeros(size)
    for _ in range(2):  # the noise is that of the last critic's Bellman errors
        errors = np.concatenate([-critic, critic, [1]])
        squares = max(errors @ joint @ errors, 0)
        misfit = critic @ normal @ critic - 2 * critic @ projected[:, 0]
        critic, penalties = ridge.solve(normal, projected, np.array([squares - misfit]), count, design.groups)
        critic = critic[:, 0]
    pairs = np.eye(size)[0] * starts[0] / max(system[0, 0], 1e-9)  # those of the logging policy
    pairs += tests[:, :-1] @ np.linalg.solve(normal + np.diag(penalties / UNDERSMOOTHING), starts - pairs @ system)
    imbalance = (starts - pairs @ system) / starts[0]
    unbalanced = squares / count * imbalance @ np.linalg.solve(normal + np.diag(penalties), imbalance)
    arrivals, density = starts[own] + pairs @ (flow[:, own] + scale * moments.into_final), np.zeros(size)
    density[own] = np.linalg.solve(gram[np.ix_(own, own)] + scale * moments.final + np.diag(damping[own]), arrivals)
    return critic, density, pairs, float(unbalanced)


def _transitions(problem: Problem, policy: Target, decisions: Decisions) -> _Transitions:
    data, steps, nuisances, codec = problem.data, problem.steps, problem.nuisances, problem.codec
    count, cut, gamma = len(steps.rows), steps.rows[problem.cuts], problem.settings.gamma
    observations = np.concatenate([data.observations[steps.rows], data.next_observations[cut]])
    places, actions = problem.places[np.append(steps.rows, cut)], decisions.actions[steps.rows]
    if len(cut):
        later = TargetPolicy(policy, data.next_observations[cut], codec, steps=steps.steps[problem.cuts] + 1).table(0)
        actions = np.vstack([actions, later if codec.discrete else codec.encode_actions(later)])
    there = np.arange(1, count + 1)
    there[steps.lasts], there[problem.cuts] = steps.lasts, count + np.arange(len(cut))

    states, folds = nuisances.with_clock(observations, places), nuisances.folds.at(places)
    taken, own = nuisances.actions[places[:count]], slice(count)
    values = nuisances.rewards.expected(states.taking(actions), folds)
    logged = nuisances.rewards.predict(states.at(own).taking(taken), folds.at(own))[:, 0]
    discounts = gamma * (1 - nuisances.endings.predict(states.at(own).taking(taken), folds.at(own))[:, 0]).clip(0, 1)
    returns = covariates.standardised(nuisances.returns.predict(states, folds))
    states = states.beside(returns)
    masses, left = np.ones(count), np.full(len(places), effective_horizon(data, gamma))
    if not len(nuisances.steps.cuts):
        masses, visits = steps.discounts, np.bincount(steps.steps, steps.discounts).clip(1e-300)
        left = (visits[::-1].cumsum()[::-1] / visits)[steps.steps] if nuisances.deadline else left
        states = states.beside(*_clock(steps.steps, left, states, returns))
    goes_on = nuisances.row_steps[places] + 1 != nuisances.deadline
    discounts *= goes_on[own]
    future = (left - 1) * np.average(data.rewards[steps.rows], weights=masses)
    pairs = states.at(own).taking(taken)
    return _Transitions(
        states.taking(actions),
        folds.fold,
        goes_on,
        values + future,
        pairs,
        logged + future[own],
        there,
        discounts,
        masses,
    )


def _clock(steps: np.ndarray, left: np.ndarray, states: Inputs, returns: np.ndarray) -> list[np.ndarray]:
    """Hinges of the step; and the discounted steps that are left, alone and times the main covariates."""
    knots = np.unique(np.quantile(steps, np.arange(1, CLOCK_KNOTS) / CLOCK_KNOTS, method="lower"))
    hinges, left = covariates.standardised(np.minimum(steps[:, None], knots)), covariates.standardised(left[:, None])
    main = np.argsort(-ridge.relevance(states, returns))[:MOST_TIMED]
    return [hinges, left, left * states.covariates[:, main]] if left.any() else [hinges]


def _chunks(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, 1 + len(rows) // ROWS_AT_ONCE)
