"""Models of the logging policy: each action's propensity, and whether that is too small to give overlap."""

import math
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.special import softmax

from offrl_torch.nuisances import crossfit
from offrl_torch.nuisances.crossfit import Folds
from offrl_torch.nuisances.learners import MOST_ROWS
from offrl_torch.nuisances.models import Arrays, Inputs, Model

OF_SHARE = 0.2  # an action's threshold is at most this much of its share of the logs
ALMOST_NEVER = 0.02
MOST_LEAVES = 32
LEAST_SPREAD = 1e-3  # of continuous actions about their mean, in half ranges
TOLERANCE = 0.02  # of a range, by which it is widened
RAREST = 3  # logged continuous actions, at most, whose density may count as no overlap


def threshold(rows: int) -> float:
    """The least propensity that counts as overlap: 5/(√n·ln n)."""
    return 5 / (math.sqrt(rows) * math.log(rows + 1))


def thresholds(actions: np.ndarray) -> np.ndarray:
    """For each action, from the logged one-hot ones. One that is rare everywhere has few rows, but is not outside."""
    shares = actions.mean(0, dtype=float)
    return np.where(shares > 0, np.minimum(threshold(len(actions)), OF_SHARE * shares), 1.0)


class Propensities(NamedTuple):
    """A classifier of discrete actions, and boxes of covariates in which an action is never taken."""

    model: Model
    thresholds: np.ndarray  # (A,)
    boxes: np.ndarray  # (B, 2, P): lower and upper ends
    never: np.ndarray  # (B, A)

    def probs(self, inputs: Inputs) -> np.ndarray:
        probs = self.model.probs(inputs).clip(1e-12) * (self.thresholds < 1)
        for (lower, upper), never in zip(self.boxes, self.never, strict=True):
            probs[np.ix_(((inputs.covariates > lower) & (inputs.covariates <= upper)).all(1), never)] = 0
        return np.asarray(probs / probs.sum(1, keepdims=True))

    def expected(self, inputs: Inputs) -> np.ndarray:
        return self.probs(inputs)

    def sample(self, inputs: Inputs, rng: np.random.Generator) -> np.ndarray:
        """As a policy answers, so still probabilities."""
        return self.probs(inputs)

    def outside(self, inputs: Inputs, probs: np.ndarray) -> np.ndarray:
        return lacking(probs, self.probs(inputs), self.thresholds)


def lacking(probs: np.ndarray, propensities: np.ndarray, least: np.ndarray) -> np.ndarray:
    """A policy's probability of each action that has too small a propensity. Taking it as rarely needs no overlap."""
    return probs * ((propensities < least) & (probs > 2 * propensities))


class Density(NamedTuple):
    """A location-scale model of continuous actions, with a histogram of each whitened residual."""

    mean: Model
    scale: Model  # of the residuals' size, whose mean is 1
    whitening: np.ndarray  # (A, A)
    ends: np.ndarray  # (2, A), of the histograms
    heights: np.ndarray  # (A, bins): log densities
    least: np.ndarray  # the log density of the residuals below which there is no overlap
    logged: np.ndarray  # (2, A): the range of the actions

    def residuals(self, inputs: Inputs, actions: np.ndarray) -> np.ndarray:
        """Whitened. The last column is the log determinant of the map from actions to them."""
        scales = self.scale(inputs).clip(0.05)
        volumes = np.linalg.slogdet(self.whitening)[1] - len(self.whitening) * np.log(scales)
        return np.hstack([(actions - self.mean(inputs)) / scales @ self.whitening, volumes])

    def log_heights(self, residuals: np.ndarray) -> np.ndarray:
        (low, high), (size, bins) = self.ends, self.heights.shape
        places = np.floor((residuals[:, :size] - low) / (high - low) * bins)
        found = self.heights[np.arange(size), places.clip(0, bins - 1).astype(int)]
        return np.where((places >= 0) & (places < bins), found, -np.inf).sum(1)

    def lacks(self, actions: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        beyond = ((actions < self.logged[0]) | (actions > self.logged[1])).any(1)
        return np.asarray(beyond | (self.log_heights(residuals) < self.least))

    def expected(self, inputs: Inputs) -> np.ndarray:
        return self.mean(inputs)

    def sample(self, inputs: Inputs, rng: np.random.Generator) -> np.ndarray:
        (low, high), (size, bins) = self.ends, self.heights.shape
        places = np.column_stack([rng.choice(bins, inputs.size, p=softmax(heights)) for heights in self.heights])
        residuals = low + (places + rng.random((inputs.size, size))) * (high - low) / bins
        return (self.mean(inputs) + self.scale(inputs).clip(0.05) * residuals @ np.linalg.inv(self.whitening)).clip(
            -1, 1
        )

    def outside(self, inputs: Inputs, actions: np.ndarray) -> np.ndarray:
        return 1.0 * self.lacks(actions, self.residuals(inputs, actions))[:, None]


LoggingPolicy = Propensities | Density


class Fit(NamedTuple):
    name: str
    models: list[LoggingPolicy]  # one for each fold
    loss: float  # the held-out negative log-likelihood


def fit(inputs: Inputs, actions: np.ndarray, folds: Folds) -> Fit:
    if not inputs.discrete:
        return _density(inputs, actions.astype(float), folds)
    found, least = crossfit.classify(inputs, actions, folds), thresholds(actions)
    if found.name not in ("constant", "table"):
        held_out = folds.fold >= 0
        least = _calibrated(
            softmax(found.predict(inputs.at(held_out), folds.at(held_out)), 1), actions[held_out], least
        )
    boxes = _boxes(inputs, actions)
    return Fit(found.name, [Propensities(model, least, *boxes) for model in found.models], found.loss)


def arrays(policy: LoggingPolicy) -> Arrays:
    found: Arrays = {}
    for name, part in policy._asdict().items():
        found |= part.arrays(f"{name}/") if isinstance(part, Model) else {name: part}
    return found


def restore(stored: Arrays) -> LoggingPolicy:
    kind = Propensities if "thresholds" in stored else Density
    return kind(*(stored[name] if name in stored else Model.restore(stored, f"{name}/") for name in kind._fields))  # type: ignore[arg-type]


def _calibrated(probs: np.ndarray, actions: np.ndarray, least: np.ndarray) -> np.ndarray:
    """Raises each threshold as far as the held-out rows below it surely took the action almost never.

    A model blurs the edge of a region where an action is never taken, and so gives that action a small propensity.
    """
    order, rows = probs.argsort(0), np.arange(1, len(probs) + 1)[:, None]
    counts = np.take_along_axis(actions, order, 0).cumsum(0)
    rare = counts + 2 * np.sqrt(counts + 1) <= rows * np.minimum(ALMOST_NEVER, OF_SHARE / 2 * actions.mean(0))
    return np.maximum(least, (np.take_along_axis(probs, order, 0) * rare).max(0).clip(max=actions.mean(0) / 2))


def _boxes(inputs: Inputs, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nodes of a classification tree that lack an action of their parent's, beyond what chance could explain.

    A smooth classifier blurs such a region, where a contraindication or a rule of eligibility forbids the action.
    """
    width, found = inputs.covariates.shape[1], []
    if width and inputs.size >= 40 and actions.any(0).sum() > 1:
        from sklearn.tree import DecisionTreeClassifier

        some = slice(None, None, 1 + inputs.size // min(MOST_ROWS, 500_000 // width))
        grown = DecisionTreeClassifier(criterion="log_loss", max_leaf_nodes=MOST_LEAVES, max_depth=5, random_state=0)
        paths = grown.fit(inputs.covariates[some], actions[some].argmax(1)).decision_path(inputs.covariates[some])
        tree, counts, critical = grown.tree_, paths.T @ actions[some], math.log(inputs.size * width) + 6
        waiting = [(0, np.array([[-np.inf], [np.inf]]).repeat(width, 1))]
        while waiting:
            node, box = waiting.pop()
            for end, child in ((1, tree.children_left[node]), (0, tree.children_right[node])):
                if child > 0:
                    (inner := box.copy())[end, tree.feature[node]] = tree.threshold[node]
                    evidence = -counts[child].sum() * np.log1p(-counts[node] / (counts[node].sum() + 1))
                    if (never := (counts[child] == 0) & (evidence > critical)).any():
                        found.append((inner, never))
                    waiting.append((child, inner))
    boxes, never = (np.array([each[at] for each in found]) for at in range(2))
    return boxes.reshape(len(found), 2, width), never.reshape(len(found), actions.shape[1]).astype(bool)


def _density(inputs: Inputs, actions: np.ndarray, folds: Folds) -> Fit:
    means = crossfit.regress(inputs, actions, folds)
    errors = actions - means.predict(inputs, folds)
    sizes = np.abs(errors / (errors.std(0) + LEAST_SPREAD)).mean(1) + 0.01
    some = slice(None, None, 1 + len(sizes) // MOST_ROWS)
    scales = crossfit.regress(
        inputs.at(some), sizes[some] / sizes.mean(), folds.at(some), without=("splines", "network")
    )
    spreads = scales.predict(inputs, folds).clip(0.05)
    errors = errors / spreads
    spectrum, axes = np.linalg.eigh(errors.T @ errors / len(errors))
    whitening = axes / np.sqrt(spectrum.clip(0) + LEAST_SPREAD**2) @ axes.T
    residuals, bins = errors @ whitening, int(np.clip(2 * len(errors) ** (1 / 3), 4, 64))
    ends, logged = _widened(residuals, 1.0 * (residuals.std(0) < 0.5)), _widened(actions, LEAST_SPREAD)
    heights = np.array([_histogram(column, own, bins) for column, own in zip(residuals.T, ends.T, strict=True)])
    first = Density(means.models[0], scales.models[0], whitening, ends, heights, np.array(0.0), logged)
    logs = first.log_heights(residuals)
    first = first._replace(least=np.array(np.sort(logs)[min(RAREST, len(logs) // 1000)] - math.log(2)))
    loss = len(whitening) * np.log(spreads).mean() - np.linalg.slogdet(whitening)[1] - logs.mean()
    pairs = zip(means.models, scales.models, strict=True)
    return Fit(means.name, [first._replace(mean=mean, scale=scale) for mean, scale in pairs], float(loss))


def _widened(values: np.ndarray, least: float | np.ndarray) -> np.ndarray:
    margin = np.maximum(max(TOLERANCE, 3 / len(values)) * np.ptp(values, axis=0), least)
    return np.stack([values.min(0) - margin, values.max(0) + margin])


def _histogram(values: np.ndarray, ends: np.ndarray, bins: int) -> np.ndarray:
    """An empty bin beside a full one keeps a third of its height, so that only a real gap has no density."""
    heights = np.histogram(values, bins, tuple(ends), density=True)[0]
    return np.log(np.where(heights > 0, heights, uniform_filter1d(heights, 3)).clip(1e-100))
