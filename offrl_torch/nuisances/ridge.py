"""Ridge regression on linear or spline features, with its penalties set by marginal likelihood."""

import itertools
from typing import NamedTuple

import numpy as np

from offrl_torch.nuisances.models import Inputs, Linear

KNOTS = (-0.8, 0.0, 0.8)  # in standard deviations; a continuous action's are half as far out
NO_KNOT = -1e30
MOST_IN_GROUP = 160  # features, in each group but that of the covariates themselves
MOST_CROSSED = 12  # columns whose pairwise products are features
ROUNDS = 5
PRIOR_STRENGTH = 0.5  # how many coefficients' worth of evidence ties a feature's prior variance to its group's
PENALTIES = np.geomspace(1e-9, 1e4, 40)  # relative to the largest eigenvalue

Factor = tuple[int, float]  # a column and a knot


class Design(NamedTuple):
    basis: Linear  # without weights. Its first feature is 1
    groups: np.ndarray  # of each other feature. Those of a group have coefficients of like size
    of_actions: np.ndarray  # whether each feature depends on the action


def design(inputs: Inputs, splines: bool, relevance: np.ndarray) -> Design:
    """Covariates, actions and their products; with `splines` also hinges, and products of covariates.

    Where there would be too many features, the covariates of most `relevance` get them.
    """
    width, count = inputs.covariates.shape[1], inputs.actions.shape[1]
    sample = np.sort(inputs.covariates[:: 1 + inputs.size // 512], 0)
    graded = (np.diff(sample, axis=0) != 0).sum(0) > 1
    plain = [[(int(column), NO_KNOT)] for column in np.argsort(-relevance, kind="stable")]
    actions = [[(width + at, NO_KNOT)] for at in range(1 if inputs.discrete and count == 2 else count)]
    groups = [plain, actions, _crossed(plain, actions)]
    if not inputs.discrete:
        groups.append([first + second for first, second in itertools.combinations_with_replacement(actions, 2)])
    if splines:
        curved = [each for each in plain if graded[each[0][0]]]
        bends = [bend for each in curved for bend in (each + each, *([(each[0][0], knot)] for knot in KNOTS))]
        pairs = [first + second for first, second in itertools.combinations(plain[:MOST_CROSSED], 2)]
        groups += [bends, pairs, _crossed(bends[: 4 * MOST_CROSSED], actions)]
        if not inputs.discrete:
            groups.append([[(each[0][0], knot / 2)] for each in actions for knot in KNOTS])
            groups.append(_crossed(plain[:MOST_CROSSED], [each + each for each in actions]))
    groups = [group if at < 2 else group[:MOST_IN_GROUP] for at, group in enumerate(groups)]
    one = (width + count, NO_KNOT)
    features = [[*feature, one, one, one][:3] for feature in itertools.chain([[]], *groups)]
    places = {factor: at for at, factor in enumerate(dict.fromkeys(itertools.chain(*features)))}
    columns, knots = np.array([column for column, _ in places]), np.array([knot for _, knot in places], np.float32)
    factors = np.array([[places[factor] for factor in feature] for feature in features]).T.copy()
    of_actions = ((columns >= width) & (columns < width + count))[factors].any(0)
    sizes = [len(group) for group in groups]
    return Design(Linear(columns, knots, factors, np.zeros(0)), np.arange(len(sizes)).repeat(sizes), of_actions)


def relevance(inputs: Inputs, targets: np.ndarray) -> np.ndarray:
    """How much of the targets each covariate explains alone: by itself, by its size, or with an action."""
    some = slice(None, None, 1 + inputs.size // 8192)
    covariates, actions, targets = inputs.covariates[some], inputs.actions[some, :8], targets[some]
    targets = targets - targets.mean(0)
    sizes = np.abs(covariates) - np.abs(covariates).mean(0)
    crossed = (actions - actions.mean(0)) / (actions.std(0) + 1e-9) * targets[:, :1]
    return np.square(np.hstack([covariates.T @ targets, 1.6 * sizes.T @ targets, covariates.T @ crossed])).max(1)


def fit(inputs: Inputs, targets: np.ndarray, splines: bool) -> Linear:
    chosen = design(inputs, splines, relevance(inputs, targets))
    gram, cross, at = np.zeros((len(chosen.of_actions),) * 2), np.zeros((len(chosen.of_actions), targets.shape[1])), 0
    for chunk in inputs.chunks():
        features = chosen.basis.features(chunk).astype(float)
        gram += features @ features.T
        cross += features @ targets[at : (at := at + chunk.size)]
    return chosen.basis._replace(weights=solve(gram, cross, np.square(targets).sum(0), inputs.size, chosen.groups)[0])


def solve(
    gram: np.ndarray, cross: np.ndarray, squares: np.ndarray, count: float, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The (D, outputs) coefficients, and the first output's D penalties, from ΦᵀΦ, ΦᵀY and ΣY².

    The first feature is the intercept, and is not penalised. Each other has a prior variance of its own, which MacKay's
    update moves towards its coefficient's square and its group's mean. Each output has its own overall penalty.
    """
    means, levels = gram[0, 1:] / gram[0, 0], cross[0] / gram[0, 0]
    squares = np.maximum(squares - cross[0] * levels, 1e-30)
    moment, cross = gram[1:, 1:] - np.outer(gram[0, 1:], means), cross[1:] - np.outer(gram[0, 1:], levels)
    varies = moment.diagonal() > 1e-9 * gram.diagonal()[1:]
    slopes, penalties = np.zeros(cross.shape), np.full(len(means), 1.0 * count)
    if count > 2 and varies.any():
        moment, cross, groups = moment[np.ix_(varies, varies)], cross[varies], groups[varies]
        spreads, priors = np.sqrt(moment.diagonal()), np.ones(len(groups))
        for _ in range(ROUNDS):
            units = np.sqrt(priors) / spreads
            spectrum, axes = np.linalg.eigh(moment * np.outer(units, units))
            spectrum, along = spectrum.clip(0), axes.T @ (units[:, None] * cross)
            grid = PENALTIES * spectrum[-1]
            left = np.maximum(squares - 1 / (spectrum + grid[:, None]) @ along**2, 1e-12 * squares)
            best = ((count - 1) * np.log(left) + np.log1p(spectrum / grid[:, None]).sum(1)[:, None]).argmin(0)
            shrinking, noise = grid[best], left[best, np.arange(len(best))] / (count - 1)
            scaled = axes @ (along / (spectrum[:, None] + shrinking))
            slopes[varies], penalties[varies] = units[:, None] * scaled, shrinking[0] / units**2
            sizes = priors * (scaled**2 * shrinking / noise).sum(1)
            determined = axes**2 @ (spectrum[:, None] / (spectrum[:, None] + shrinking)).sum(1)
            usual = np.bincount(groups, sizes)[groups] / (np.bincount(groups, determined)[groups] + 1e-12)
            priors = (sizes + PRIOR_STRENGTH * usual) / (determined + PRIOR_STRENGTH) + 1e-100
            priors = (priors / priors.max()).clip(1e-8)
    return np.vstack([levels - means @ slopes, slopes]), np.append(0.0, penalties)


def _crossed(features: list[list[Factor]], actions: list[list[Factor]]) -> list[list[Factor]]:
    return [feature + action for feature in features for action in actions]
