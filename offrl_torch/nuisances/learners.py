"""The candidate models of a nuisance, from the simplest up."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse
from scipy.special import log_softmax

from offrl_torch.nuisances import flexible, ridge
from offrl_torch.nuisances.models import Inputs, Model, Table

SPLINE_ROWS, TREE_ROWS, NETWORK_ROWS = 60, 150, 4000  # the fewest with which each is tried
MOST_ROWS = 30_000  # that a linear model or trees are fitted to
MOST_TREE_OUTPUTS, MOST_TREE_CLASSES = 2, 10  # each needs trees of its own
NONLINEAR = ("splines", "trees", "network")


class Sample(NamedTuple):
    inputs: Inputs
    targets: np.ndarray  # (N, outputs): standardised, or one-hot
    validation: np.ndarray  # a mask of whole clusters, for early stopping
    best: Model | None  # the best simpler model of these rows


class Learner(NamedTuple):
    name: str
    fit: Callable[[Sample], Model]
    most_rows: int | None = MOST_ROWS


def regressors(inputs: Inputs, outputs: int) -> list[Learner]:
    offered = [
        (True, Learner("constant", lambda sample: Model.of(sample.targets.mean(0)), None)),
        (inputs.states.any() or (inputs.discrete and inputs.actions.size), Learner("table", _cell_means, None)),
        (inputs.covariates.size or not inputs.discrete, Learner("linear", partial(_ridge, splines=False))),
        (_has(inputs, SPLINE_ROWS), Learner("splines", partial(_ridge, splines=True))),
        (_has(inputs, TREE_ROWS) and outputs <= MOST_TREE_OUTPUTS, Learner("trees", _boosted_residuals)),
        (_has(inputs, NETWORK_ROWS), Learner("network", lambda sample: flexible.network(*sample[:3], False), None)),
    ]
    return [learner for suits, learner in offered if suits]


def classifiers(inputs: Inputs, classes: int) -> list[Learner]:
    trees = Learner("trees", lambda sample: flexible.boosted_classifier(*sample[:3]))
    offered = [
        (True, Learner("constant", lambda sample: Model.of(np.log(_shares(sample.targets))), None)),
        *((inputs.states.any(), Learner("table", partial(_cell_shares, prior=n), None)) for n in (30, 3, 0.01)),
        (inputs.covariates.size, Learner("linear", partial(_logistic, splines=False))),
        (_has(inputs, 5 * inputs.covariates.shape[1]), Learner("linear", partial(_logistic, splines=False, free=True))),
        (_has(inputs, SPLINE_ROWS), Learner("splines", partial(_logistic, splines=True))),
        (_has(inputs, TREE_ROWS) and classes <= MOST_TREE_CLASSES, trees),
        (_has(inputs, NETWORK_ROWS), Learner("network", lambda sample: flexible.network(*sample[:3], True), None)),
    ]
    return [learner for suits, learner in offered[: None if classes > 1 else 1] if suits]


def _has(inputs: Inputs, rows: int) -> bool:
    """Whether there are that many rows, and columns of numbers."""
    return inputs.size >= rows and bool(inputs.covariates.size or (inputs.actions.size and not inputs.discrete))


def _ridge(sample: Sample, splines: bool) -> Model:
    return Model.of(np.zeros(sample.targets.shape[1]), ridge.fit(sample.inputs, sample.targets, splines))


def _boosted_residuals(sample: Sample) -> Model:
    """Trees are poor at straight lines, so they start from the best simpler model."""
    assert sample.best is not None
    trees = flexible.boosted_regression(sample.inputs, sample.targets - sample.best(sample.inputs), sample.validation)
    return Model.of(sample.best.intercept + trees.intercept, *sample.best.terms, *trees.terms)


def _cell_means(sample: Sample) -> Model:
    """Shrunk towards the overall mean, by the one-way random-effects estimate of how much cells differ."""
    mean = sample.targets.mean(0)
    cells, counts, sums = _totals(sample.inputs, sample.targets - mean)
    explained, rows = (sums**2 / counts).sum(0), sample.inputs.size
    within = (np.square(sample.targets - mean).sum(0) - explained).clip(0) / max(rows - len(cells), 1)
    between = (explained - (len(cells) - 1) * within).clip(1e-12) / max(rows - (counts**2).sum() / rows, 1)
    return Model.of(mean, Table(cells, sums / (counts + within / between)))


def _cell_shares(sample: Sample, prior: float) -> Model:
    """Each state's counts, with `prior` more rows that have the overall shares."""
    (cells, _, counts), shares = _totals(sample.inputs, sample.targets), _shares(sample.targets)
    return Model.of(np.log(shares), Table(cells, np.log(counts / shares + prior)))


def _totals(inputs: Inputs, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    cells, places, counts = np.unique(inputs.cells, return_inverse=True, return_counts=True)
    return cells, counts[:, None], sparse.csr_array((np.ones(len(places)), (places, np.arange(len(places))))) @ targets


def _shares(classes: np.ndarray) -> np.ndarray:
    counts = classes.sum(0, dtype=float) + 0.5
    return counts / counts.sum()


def _logistic(sample: Sample, splines: bool, free: bool = False) -> Model:
    """Logistic regression on the scores of a ridge fit to the classes, which shrinks and selects the features.

    If `free`, it is on the features themselves and all but unpenalised, which a deterministic rule needs.
    """
    inputs, targets = sample.inputs, sample.targets
    basis = ridge.fit(inputs, targets[:, int(targets.shape[1] == 2) :], splines)
    size, classes = len(basis.weights), targets.shape[1]
    axes = np.eye(size) if free else np.column_stack([np.eye(size, 1), basis.weights])
    scores = Model.of(np.zeros(axes.shape[1]), basis._replace(weights=axes))(inputs)
    spectrum, turn = np.linalg.eigh(scores.T @ scores / len(scores))
    whitening = turn[:, spectrum > 1e-9] / np.sqrt(spectrum[spectrum > 1e-9])
    scores, wanted, penalty = (scores @ whitening).T.astype(np.float32), targets.T.copy(), 1e-3 if free else 1e-2

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(flat.reshape(classes, -1).astype(np.float32) @ scores, 0)
        slope = ((np.exp(logs) - wanted) @ scores.T).ravel()
        return penalty * flat @ flat / 2 - (logs * wanted).sum(dtype=float), slope + penalty * flat

    options = {"maxiter": 100, "ftol": 1e-6}
    found = optimize.minimize(loss, np.zeros(classes * len(scores)), jac=True, method="L-BFGS-B", options=options)
    return Model.of(np.zeros(classes), basis._replace(weights=axes @ whitening @ found.x.reshape(classes, -1).T))
