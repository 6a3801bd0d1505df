"""A target policy at the logged states: its importance ratios, and how much of it lies outside the logs."""

from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box
from scipy.special import ndtr

from offrl_torch.evaluation.importance import NEVER, Episodes
from offrl_torch.evaluation.problem import Problem
from offrl_torch.evaluation.scores import weight_diagnostics
from offrl_torch.nuisances import logging_policy
from offrl_torch.policies import Target, TargetPolicy
from offrl_torch.policies import target as target_policy

ENOUGH = 30  # effective rows, for which a kernel is widened
SAME = 1e-5  # of continuous actions, in half ranges
WIDENINGS = (1, 1.5, 2.25)


class Decisions(NamedTuple):
    """Of one Markov policy, at each judged row. Where it lies outside the logs, the logged action stands in."""

    actions: np.ndarray  # probabilities, or scaled continuous actions
    outside: np.ndarray  # the probability that it lies outside
    ratios: np.ndarray  # π(a | s)/μ(a | s) of the logged action
    innovations: np.ndarray  # the ratio less 1, or for continuous actions its linear term: of mean 0 in every state
    smoothing: np.ndarray  # the change in the ratios from doubling a kernel's variance, which doubles its bias

    def episodes(self, problem: Problem) -> Episodes:
        return weighted(problem, _logs(self.ratios))

    def exits(self, problem: Problem) -> np.ndarray:
        """At each row that counts, the discounted share of the policy's episodes that first leave the logs there."""
        inside = weighted(problem, _logs(self.ratios - self.outside)).weights_before
        steps, every = problem.steps, self.episodes(problem).weights_before
        reached = np.bincount(steps.steps, every) + problem.data.num_episodes - np.bincount(steps.steps)
        scale = np.maximum(reached, problem.data.num_episodes)[steps.steps]
        return steps.discounts * inside * self.outside[steps.rows] / scale


def ask(problem: Problem, policy: Target) -> TargetPolicy:
    target_policy.require_allowed(policy, problem.data, problem.codec)
    return TargetPolicy(policy, problem.data.observations, problem.codec, steps=problem.data.row_steps)


def of(problem: Problem, target: TargetPolicy, bandwidth: float = 0.0) -> list[Decisions]:
    """One for each member of a mixture. A stochastic continuous policy is drawn once at each row."""
    tables = (target.table(member) for member in range(target.members))
    if problem.codec.discrete:
        return [_discrete(problem, table) for table in tables]
    rng, scaled = np.random.default_rng(problem.settings.seed), map(problem.codec.encode_actions, tables)
    return [_continuous(problem, each + bandwidth * rng.standard_normal(each.shape, np.float32)) for each in scaled]


def weighted(problem: Problem, log_ratios: np.ndarray) -> Episodes:
    return Episodes(problem.data, log_ratios, problem.settings.gamma, problem.settings.horizon)


def log_ratios(problem: Problem, target: TargetPolicy) -> np.ndarray:
    """The textbook ones, shape (M, N), with nothing standing in. A continuous action is blurred by `bandwidth`."""
    codec, nuisances, answers = problem.codec, problem.nuisances, target.answers.double().numpy()
    actions, given = nuisances.actions[problem.places], problem.data.propensities
    if codec.discrete:
        logged = (nuisances.propensities[0][problem.places] * actions).sum(1) if given is None else given
        return _logs((answers * actions).sum(-1) / logged)
    mean, std = np.split(answers, 2, -1) if target.limits else (answers, np.zeros_like(answers))
    if not (std := np.hypot(std, problem.settings.bandwidth)).all():
        raise ValueError(
            "a deterministic continuous policy never repeats a logged action, so importance sampling has no weights: "
            "use auto, fqe, lstdq, mql, mwl or model, or pass bandwidth= to evaluate it with that much noise"
        )
    space = codec.action_space
    assert isinstance(space, Box)
    low, high = codec.encode_actions(np.stack([space.low, space.high]))
    inside = (ndtr((high - mean) / std) - ndtr((low - mean) / std)).clip(1e-300)
    logs = -(((actions - mean) / std) ** 2 / 2 + np.log(np.sqrt(2 * np.pi) * std * codec.half_ranges * inside)).sum(-1)
    return logs - nuisances.log_densities[problem.places]


def _discrete(problem: Problem, probs: np.ndarray) -> Decisions:
    nuisances, rows = problem.nuisances, problem.places
    (propensities, least), taken = (table[rows] for table in nuisances.propensities[:2]), nuisances.actions[rows]
    lacking = logging_policy.lacking(probs, least, nuisances.propensities[2])
    inside, outside = probs - lacking, lacking.sum(1)
    ratios = (inside * taken).sum(1) / (propensities * taken).sum(1)
    if problem.is_table and problem.data.propensities is not None:
        # A pair may be missing by chance, and then the ratios of those that were logged already make up for it.
        ratios = ratios * (1 - outside.mean()) / np.clip(ratios.mean(), max(1 - outside.mean(), 1e-9), 1)
    ratios = ratios + outside
    return Decisions(inside + outside[:, None] * taken, outside, ratios, ratios - 1, np.zeros(len(ratios)))


def _continuous(problem: Problem, actions: np.ndarray) -> Decisions:
    """A Gaussian kernel about the policy's action takes the place of its probability, with Scott's bandwidth.

    An action that many rows took exactly needs no kernel, and those rows are no part of another action's.
    """
    nuisances, rows = problem.nuisances, problem.places
    model, taken, (atoms, probs) = nuisances.logging[0].models[0], nuisances.actions[rows], nuisances.atoms
    assert isinstance(model, logging_policy.Density)
    wanted, at_atom = ((np.abs(each[:, None] - atoms) < SAME).all(2) for each in (actions, taken))
    probs, same = (probs[rows] * wanted).sum(1), (np.abs(actions - taken) < SAME).all(1)
    atomic = probs >= min(logging_policy.threshold(len(nuisances.actions)), 0.05)
    ours, logged = nuisances.residuals(actions, rows), nuisances.logged_residuals[rows]
    outside = model.lacks(actions, ours) & ~same & ~atomic
    smooth, others = ~outside & ~atomic, at_atom.any(1) & ~same & (at_atom.any(1).mean() < 0.9)
    densities = (nuisances.log_densities[rows] - logged[:, -1])[smooth]  # of the residuals, but for a constant
    distances, scott = np.square(ours - logged)[smooth, :-1].sum(1), len(rows) ** (-1 / (4 + actions.shape[1]))

    def ratios(width: float) -> np.ndarray:
        found, logs = np.where(atomic, same / probs.clip(1e-9), 1), -distances / width**2 / 2 - densities
        if len(logs):
            kernel = np.exp(logs - logs.max()) * (1e-9 + ~others[smooth])
            kernel = kernel.clip(max=kernel.mean() * len(kernel) ** 0.5)
            found[smooth] = kernel / kernel.mean()
        return found

    for widening in WIDENINGS:
        if weight_diagnostics(narrow := ratios(widening * scott))["effective_size"] >= ENOUGH:
            break
    innovations, smoothing = ~outside * (ours * logged)[:, :-1].sum(1), ratios(2**0.5 * widening * scott) - narrow
    return Decisions(np.where(outside[:, None], taken, actions), 1.0 * outside, narrow, innovations, smoothing)


def _logs(ratios: np.ndarray) -> np.ndarray:
    return np.log(ratios, out=np.full(ratios.shape, 2 * NEVER), where=ratios > 1e-300)
