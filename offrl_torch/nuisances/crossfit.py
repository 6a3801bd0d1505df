"""The one cross-fitting routine: it predicts each row from other clusters, by the model of least held-out loss."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_softmax

from offrl_torch.nuisances import learners, threads
from offrl_torch.nuisances.learners import NONLINEAR, Learner, Sample
from offrl_torch.nuisances.models import Inputs, Model

FEWEST_ROWS = 10  # fewer get no interval, and cannot spare a fold
EXACT = 1e-4  # a loss below which nothing further is tried


class Folds(NamedTuple):
    fold: np.ndarray  # of each row. A row of fold −1 is only ever trained on
    clusters: np.ndarray  # of each row, numbered in a random order
    total: int

    @classmethod
    def of(cls, clusters: np.ndarray, seed: int) -> Folds:
        """Five folds of whole clusters, or with many rows fewer. A lone cluster is cut into blocks."""
        total = 5 if len(clusters) < 5000 else 3 if len(clusters) < 20_000 else 2
        clusters = clusters if np.ptp(clusters) else np.arange(len(clusters)) * 30 // len(clusters)
        _, clusters = np.unique(clusters, return_inverse=True)
        clusters = np.random.default_rng(seed).permutation(clusters.max() + 1)[clusters]
        total = min(total, clusters.max() + 1) if len(clusters) >= FEWEST_ROWS else 1
        return cls(clusters % total, clusters, total)

    def at(self, rows: np.ndarray | slice) -> Folds:
        return Folds(self.fold[rows], self.clusters[rows], self.total)

    def first(self) -> Folds:
        """One split, for a model that serves on other rows than these."""
        return Folds(np.where(self.clusters % 5 == 0, 0, -1), self.clusters, 1)

    def split(self, fold: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows to train on, and those to predict."""
        own = self.fold == fold
        return np.flatnonzero(~own | own.all()), np.flatnonzero(own)

    def gather(self, models: Sequence[Any], predict: Callable[[Any, np.ndarray], np.ndarray]) -> np.ndarray:
        """For each row, `predict(model, rows)` by the model that did not see it."""
        rows = [np.flatnonzero(self.fold.clip(0) == fold) for fold in range(self.total)]
        jobs = [(model, own) for model, own in zip(models, rows, strict=True) if len(own)]
        parts = np.concatenate(list(threads.each(lambda job: predict(*job), jobs, len(self.fold))))
        whole = np.empty_like(parts)
        whole[np.concatenate(rows)] = parts
        return whole


class CrossFit(NamedTuple):
    name: str  # of the learner that was chosen
    models: list[Model]  # one for each fold
    losses: dict[str, float]  # held out, of each learner that was the best so far

    @property
    def loss(self) -> float:
        return self.losses[self.name]

    def loss_without(self, names: Sequence[str]) -> float:
        return min(loss for name, loss in self.losses.items() if name not in names)

    def predict(self, inputs: Inputs, folds: Folds) -> np.ndarray:
        return folds.gather(self.models, lambda model, rows: model(inputs.at(rows)))

    def expected(self, inputs: Inputs, folds: Folds) -> np.ndarray:
        """The first output, where discrete actions are given as probabilities."""
        if not inputs.discrete:
            return self.predict(inputs, folds)[:, 0]
        total, choices = np.zeros(inputs.size), np.arange(inputs.actions.shape[1])
        for choice in np.flatnonzero(inputs.actions.any(0)):
            rows = np.flatnonzero(inputs.actions[:, choice])
            taken = np.broadcast_to((choices == choice).astype(np.float32), (len(rows), len(choices)))
            total[rows] += (
                inputs.actions[rows, choice] * self.predict(inputs.at(rows).taking(taken), folds.at(rows))[:, 0]
            )
        return total


def regress(inputs: Inputs, targets: np.ndarray, folds: Folds, without: Sequence[str] = ()) -> CrossFit:
    """By squared error. The targets are standardised, so shifting or scaling them does the same to the predictions."""
    targets = targets.reshape(len(targets), -1).astype(float)
    centre, spread = targets.mean(0), targets.std(0)
    spread = np.where(spread > 1e-12 * np.abs(centre), spread, 0)
    scaled = ((targets - centre) / np.where(spread > 0, spread, np.inf)).round(6)
    offered = [each for each in learners.regressors(inputs, targets.shape[1]) if each.name not in without]
    found = cross_fit(offered, inputs, scaled, folds, lambda means, wanted: np.square(means - wanted).mean(1))
    return found._replace(models=[Model(centre + spread * each.intercept, spread, each.terms) for each in found.models])


def classify(inputs: Inputs, classes: np.ndarray, folds: Folds) -> CrossFit:
    """By log loss, from one-hot `classes`."""

    def loss(logits: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        return -(log_softmax(logits, 1) * wanted).sum(1).clip(-np.log(10 * len(classes)))

    return cross_fit(learners.classifiers(inputs, classes.shape[1]), inputs, classes.astype(np.float32), folds, loss)


def cross_fit(
    offered: Sequence[Learner],
    inputs: Inputs,
    targets: np.ndarray,
    folds: Folds,
    loss: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> CrossFit:
    """A learner replaces a simpler one if its loss is lower by a standard error, and is dropped once it lags."""
    best, best_losses = CrossFit("", [], {}), np.zeros(0)
    for learner in offered:
        if best.models and best.loss < EXACT:
            break
        if learner.name == "network" and best.name not in NONLINEAR:  # it is slow, so it waits for a sign of need
            continue
        models, losses, gain, error = [], np.zeros(0), 0.0, 0.0
        fits = threads.each(partial(_fit_fold, learner, inputs, targets, folds, best), range(folds.total), inputs.size)
        for model, predictions, wanted in fits:
            models.append(model)
            losses = np.append(losses, loss(predictions, wanted))
            if best.models and len(losses):
                gains = best_losses[: len(losses)] - losses
                gain, error = gains.sum(), gains.std() * len(gains) ** 0.5
                if gain < -error or (gain <= 0 and len(losses) > 500):
                    break
        if not best.models or (gain > error and len(models) == folds.total):
            best = CrossFit(
                learner.name, models, best.losses | {learner.name: float(losses.sum() / max(len(losses), 1))}
            )
            best_losses = losses
    return best


def _fit_fold(
    learner: Learner, inputs: Inputs, targets: np.ndarray, folds: Folds, best: CrossFit, fold: int
) -> tuple[Model, np.ndarray, np.ndarray]:
    """The model, and its predictions of the fold's targets beside them."""
    train, test = folds.split(fold)
    if learner.most_rows and len(train) > learner.most_rows:
        train = train[np.linspace(0, len(train) - 1, learner.most_rows).astype(int)]
    simpler = best.models[fold] if best.models else None
    model = learner.fit(Sample(inputs.at(train), targets[train], _validation(folds, train), simpler))
    return model, model(inputs.at(test)), targets[test]


def _validation(folds: Folds, train: np.ndarray) -> np.ndarray:
    """About a seventh of the rows, in whole clusters where there are several."""
    clusters = folds.clusters[train]
    chosen = clusters > np.quantile(clusters, 6 / 7, method="lower")
    return chosen if chosen.any() else np.arange(len(train)) >= len(train) * 6 // 7
