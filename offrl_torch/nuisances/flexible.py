"""Boosted trees and small networks, each stopped early on validation rows."""

import math
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from offrl_torch.nuisances.models import Inputs, Model, Network, Trees
from offrl_torch.nuisances.threads import one_thread

REGRESSION_RATE, CLASSIFIER_RATE = 0.15, 0.2  # of boosting
WIDTH, BATCH, LEARNING_RATE = 96, 256, 1e-2
FEWEST_UPDATES, PASSES = 600, 2
SPARSITY = 1.4  # the weight of a group lasso on the inputs, in standard errors of the loss's slope
CHECKS, MOST_CHECKED = 12, 4096
ABSENT = -30.0  # the logit of a class that was not seen


def boosted_regression(inputs: Inputs, targets: np.ndarray, validation: np.ndarray) -> Model:
    from sklearn.ensemble import HistGradientBoostingRegressor  # half a second to import

    fits = [_boost(HistGradientBoostingRegressor, inputs, target, validation, REGRESSION_RATE) for target in targets.T]
    trees = [(at, tree) for at, fit in enumerate(fits) for (tree,) in _rounds(fit)]
    return Model.of(np.array([fit._baseline_prediction.item() for fit in fits]), _as_arrays(trees, len(fits)))


def boosted_classifier(inputs: Inputs, targets: np.ndarray, validation: np.ndarray) -> Model:
    from sklearn.ensemble import HistGradientBoostingClassifier

    labels = targets.argmax(1)
    validation = validation & np.isin(labels, labels[~validation])
    if not validation.any() or len(np.unique(labels)) < 2:
        return Model.of(np.where(targets.any(0), 0, ABSENT))
    fit = _boost(HistGradientBoostingClassifier, inputs, labels, validation, CLASSIFIER_RATE)
    outputs, intercept = fit.classes_[-fit.n_trees_per_iteration_ :], np.where(targets.any(0), 0, ABSENT)
    intercept[outputs] = fit._baseline_prediction[0]
    trees = [pair for added in _rounds(fit) for pair in zip(outputs, added, strict=True)]
    return Model.of(intercept, _as_arrays(trees, targets.shape[1]))


def _boost(kind: Any, inputs: Inputs, targets: np.ndarray, validation: np.ndarray, rate: float) -> Any:
    columns, large = inputs.columns, inputs.size > 5000
    fit = kind(
        learning_rate=rate,
        max_iter=150 if large else 60,
        max_depth=6 if large else 4,
        max_leaf_nodes=20 if large else 8,
        min_samples_leaf=20 if large else 10,
        max_bins=255 if targets.dtype.kind == "i" else 63,  # a rule's threshold must be found closely
        l2_regularization=0.3,
        early_stopping=True,
        n_iter_no_change=8 if large else 5,
        tol=1e-5 if targets.dtype.kind == "i" else 3e-4 * targets.var(),
        random_state=0,
    )
    with one_thread("openmp"):
        return fit.fit(columns[~validation], targets[~validation], X_val=columns[validation], y_val=targets[validation])


def _rounds(fit: Any) -> list[list[Any]]:
    """The trees of each round, up to the one of least validation loss. scikit-learn has no public name for them."""
    return list(fit._predictors[: max(int(np.argmax(fit.validation_score_)), 1)])


def _as_arrays(trees: list[tuple[int, Any]], outputs: int) -> Trees:
    sizes = [len(tree.nodes) for _, tree in trees]
    nodes, roots = np.concatenate([tree.nodes for _, tree in trees]), np.cumsum([0, *sizes[:-1]])
    children = np.column_stack([nodes["left"], nodes["right"]]) + roots.repeat(sizes)[:, None]
    children = np.where(nodes["is_leaf"][:, None], np.arange(len(nodes))[:, None], children)
    columns, thresholds, values = (nodes[name].copy() for name in ("feature_idx", "num_threshold", "value"))
    adds_to = np.eye(outputs)[[output for output, _ in trees]]
    return Trees(roots, adds_to, columns, thresholds, children, values, np.array(int(nodes["depth"].max())))


@torch.enable_grad()
def network(inputs: Inputs, targets: np.ndarray, validation: np.ndarray, classifier: bool) -> Model:
    rng, columns, wanted = np.random.default_rng(0), torch.from_numpy(inputs.columns), torch.tensor(targets).float()
    sizes = (columns.shape[1], WIDTH), (WIDTH, WIDTH), (WIDTH, targets.shape[1])
    starts = (rng.uniform(-1, 1, (rows + 1, width)) / math.sqrt(rows) for rows, width in sizes)
    net = Network(*(torch.tensor(start, dtype=torch.float32, requires_grad=True) for start in starts))
    optimiser = torch.optim.AdamW(net, weight_decay=0.03, fused=True)
    training, checked = np.flatnonzero(~validation), rng.permutation(np.flatnonzero(validation))[:MOST_CHECKED]
    updates, kept = FEWEST_UPDATES + PASSES * len(training) // BATCH, []

    def loss(rows: np.ndarray) -> torch.Tensor:
        return (functional.cross_entropy if classifier else functional.mse_loss)(
            net.forward(columns[rows]), wanted[rows]
        )

    with one_thread("openmp"):
        for done, rows in enumerate(rng.choice(training, (updates, BATCH)), 1):
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * math.cos(math.pi / 2 * done / updates) ** 2
            optimiser.zero_grad()
            misfit = loss(rows)
            noise = 0.5 if classifier else (misfit.item() / targets.shape[1]) ** 0.5
            (misfit + SPARSITY * noise * len(training) ** -0.5 * net.first[:-1].norm(dim=1).sum()).backward()
            optimiser.step()
            if (updates - done) % (updates // CHECKS) == 0:
                kept.append((loss(checked).item(), Network(*(layer.detach().numpy().copy() for layer in net))))
    return Model.of(np.zeros(targets.shape[1]), min(kept, key=lambda each: each[0])[1])
