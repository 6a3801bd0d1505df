"""How soon a policy leaves the logs over a long episode, by its actions or by the states that it reaches."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from offrl_torch.evaluation.decisions import Decisions
from offrl_torch.evaluation.problem import Problem
from offrl_torch.nuisances import covariates
from offrl_torch.policies import Target, TargetPolicy

ROLLOUTS, MOST_STEPS = 256, 400
MOST_COLUMNS = 256  # of an observation that a model is fitted to
NEGLIGIBLE = 0.01  # the weight at which rollouts end


class Exits(NamedTuple):
    share: float  # of the policy's discounted decisions that lie outside
    probability: float  # the discounted probability that an episode has such a decision


def exits(problem: Problem, policy: Target, members: list[Decisions]) -> Exits:
    """The larger of those at the logged states and in a model's rollouts.

    A model may leave the logs by its own error. So what it does under the logging policy, for as many steps as were
    logged, is not counted.
    """
    logged, codec = _at_logged_states(problem, members), problem.codec
    modelled = not (codec.states or codec.image or len(codec.mean) > MOST_COLUMNS)
    if (
        not modelled
        or (problem.steps.longest == 1 and not len(problem.cuts))
        or problem.whole.terminations.mean() > 0.99
    ):
        return logged
    rng = np.random.default_rng(problem.settings.seed)
    own = rng.integers(len(members), size=ROLLOUTS)

    def act(observations: np.ndarray, step: int) -> np.ndarray:
        target = TargetPolicy(policy, observations, codec, steps=step)
        return target.draw(target.rows).numpy()[own, np.arange(ROLLOUTS)]

    found = _rollouts(problem, act, problem.nuisances.deadline or problem.settings.horizon or MOST_STEPS)
    if found.share:
        base = _rollouts(problem, None, problem.nuisances.steps.longest)
        found = Exits(*(max(ours - theirs, 0) / max(1 - theirs, 0.1) for ours, theirs in zip(found, base, strict=True)))
    return Exits(*np.maximum(found, logged).tolist())


def after_cuts(problem: Problem) -> float:
    """The share of the value that follows a cut in a state that no logged decision was taken in."""
    rows = problem.steps.rows[problem.cuts]
    if not len(rows):
        return 0.0
    reached = problem.nuisances.support.reached(problem.codec, problem.data.next_observations[rows])
    return float(problem.settings.gamma * problem.steps.discounts[problem.cuts] @ ~reached / problem.data.num_episodes)


def _at_logged_states(problem: Problem, members: list[Decisions]) -> Exits:
    """Along the logged episodes. What followed a cut is taken to be like what came before."""
    steps, beyond = problem.steps, after_cuts(problem)
    outside = np.mean([each.outside[steps.rows] for each in members], 0)
    share = steps.discounts @ outside / steps.discounts.sum()
    probability = steps.total(steps.survival(outside) * outside).mean() / max(1 - problem.tail_share, 1e-3)
    return Exits(float(share + (1 - share) * beyond), float(min(probability + beyond, 1)))


def _rollouts(problem: Problem, act: Callable[[np.ndarray, int], np.ndarray] | None, length: int) -> Exits:
    """Of a policy that gives probabilities or scaled actions, or else of the logging policy."""
    nuisances, codec, data = problem.nuisances, problem.codec, problem.whole
    rng, logging = np.random.default_rng(problem.settings.seed), nuisances.markov_logging.models[0]
    observations, weights = data.observations[rng.choice(data.start_rows, ROLLOUTS)], np.ones(ROLLOUTS)
    inside, total, outside_total, probability = np.ones(ROLLOUTS), 0.0, 0.0, 0.0
    for step in range(min(length, MOST_STEPS)):
        inputs = covariates.of_states(codec, observations)
        actions = act(observations, step) if act else logging.sample(inputs, rng)
        outside = np.maximum(logging.outside(inputs, actions).sum(1), ~nuisances.support.reached(codec, observations))
        total, outside_total = total + weights.sum(), outside_total + weights @ outside
        probability, inside = probability + (weights * inside) @ outside / ROLLOUTS, inside * (1 - outside)
        if codec.discrete:
            drawn = (actions.cumsum(1)[:, :-1] < rng.random((ROLLOUTS, 1))).sum(1)
            actions = np.eye(codec.action_size, dtype=np.float32)[drawn]
        observations, ending = nuisances.dynamics.step(observations, actions, rng)
        weights = weights * problem.settings.gamma * (1 - ending)
        if weights.mean() < NEGLIGIBLE:
            break
    return Exits(outside_total / total, probability)


def outside_bounds(problem: Problem, probability: float) -> tuple[float, float]:
    """How far a value can fall and rise, if episodes leave the logs with that discounted probability."""
    (low, high), typical = problem.outside_range, np.quantile(problem.nuisances.returns_to_go, [0.1, 0.9])
    return probability * float(typical[1] - low), probability * float(high - typical[0])
