"""One end of an interval for J(π): `sign` is −1 for the lower and +1 for the upper.

With one class for both players and no bound on the critics, only the effective weights keep H finite, and each end
has a closed form. With two classes, a `Game` finds it.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from offrl_torch.linear.basis import Basis
from offrl_torch.linear.detection import Detection
from offrl_torch.linear.games import Game
from offrl_torch.linear.lstdq import Solution, Stage
from offrl_torch.linear.noise import Bootstrap, influence

STRENGTHS = 2.0 ** np.arange(-3, 6)  # of λ, over the root mean square of the noise
TRIAL_DRAWS = 32


class End:
    def __init__(
        self, solution: Solution, sign: int, level: float, seed: int, rival: tuple[Basis, Game] | None
    ) -> None:
        """`solution` has the unlogged pairs at this end of the range. `rival` is another weight class, and its game."""
        self.solution, self.sign, self.alpha = solution, sign, (1 - level) / 2
        self.tests, self.game = rival[0] if rival else solution.basis, rival[1] if rival else None
        self.bootstrap = Bootstrap(solution.basis, seed)

    def version_space(self, epsilon: float | None) -> float:
        """Eq 39: the extreme J_f over the f whose projected Bellman error has a mean square of at most ε.

        That loss is BRM's Ê, and the square of MQL's for weights of root mean square 1.
        """
        alpha = self.alpha if epsilon is not None else self.alpha / 2
        radius = np.quantile(self._noise_norms, 1 - alpha) if epsilon is None else epsilon**0.5
        starts = ndtri(1 - alpha) * self.bootstrap.starts(self.solution.start_values).std()
        if self.game:
            move = self.game.best(self.sign, lambda weights: float(radius * np.linalg.norm(weights)))
            value, norm = move.value, self._norm(self.tests.mean(self.tests.logged(move.weights)))
        else:
            value, norm = self.solution.value, sum(map(self._norm, self.solution.occupancies))
        return float(value + self.sign * (radius * norm + starts))

    def minimax(self, limit: float) -> tuple[float, float]:
        """max_w min_q H or min_w max_q H, over weights of root mean square up to `limit`, and its sampling margin."""
        solution, basis = self.solution, self.solution.basis
        value, spread = solution.value, influence(basis, solution.start_values, solution.stages())
        if self.game:
            move = self.game.best(self.sign, lambda weights: 0.0, limit=limit)
            values = basis.at(move.q, solution.plan(0))
            errors = basis.data.rewards + basis.discounts * values[basis.there] - basis.logged(move.q)
            stage = Stage(self.tests.logged(move.weights), errors)
            value, spread = move.value, influence(basis, values[basis.starts], [stage])
        return value, float(ndtri(1 - self.alpha)) * spread.standard_error(basis.data.clusters)

    def bilevel(self, detection: Detection, penalty: float) -> tuple[float, float]:
        """The end of Zhou's value interval, Eq 3, and the σ_n that makes it one of a confidence interval.

        Weights are measured against their mean, which terminals bring below 1. λ is `penalty` times the one that
        makes the interval narrowest, which falls like 1/sqrt(n). σ_n is a quantile of E_n[λ·D*(δ/λ)], which by
        Fenchel's inequality is at least max_τ E_n[τ·δ − λ·D(τ)].
        """
        strength = penalty * self._best_strength(detection)
        excess = -self.sign * self.bootstrap.starts(self.solution.start_values)
        value, cost = self.solution.value, 0.0
        if not strength:
            return value, float(np.quantile(excess, 1 - self.alpha))

        def conjugates(means: np.ndarray) -> np.ndarray:
            return self.tests.average(detection.conjugate, -self.sign * self.tests.riesz(means) / strength)

        for weights, errors in self.solution.stages():
            mean = max(float(np.abs(weights.mean())), 1e-12)
            if self.game:
                curvature = strength * detection.factor / (2 * mean)
                move = self.game.best(self.sign, lambda shift, scale=curvature: scale * (shift @ shift), centre=mean)  # type: ignore[misc]
                value, weights = move.value, self.tests.logged(move.weights)
            cost += strength * mean * detection(weights / mean).mean()
            excess += strength * mean * self._over_draws(errors, conjugates)
        return float(value + self.sign * cost), float(np.quantile(excess, 1 - self.alpha))

    def _best_strength(self, detection: Detection) -> float:
        """Judged on a few draws of the first stage's noise."""
        weights, errors = next(self.solution.stages())
        noise = self.tests.logged(self.tests.riesz(next(self.bootstrap.errors(errors, self.tests))[:, :TRIAL_DRAWS]))
        shift = detection(weights / max(float(np.abs(weights.mean())), 1e-12)).mean()

        def margin(strength: float) -> float:
            return strength * (shift + detection.conjugate(-self.sign * noise / strength).mean(0).max())

        return min(size * STRENGTHS, key=margin) if (size := float(np.sqrt(np.mean(noise**2)))) else 0.0

    @cached_property
    def _noise_norms(self) -> np.ndarray:
        """Draws of the true critic's projected Bellman error, as a root mean square, at its worst step."""

        def norms(means: np.ndarray) -> np.ndarray:
            return np.linalg.norm(self.tests.whitened(means), axis=0)

        return np.max([self._over_draws(stage.errors, norms) for stage in self.solution.stages()], 0)

    def _over_draws(self, errors: np.ndarray, statistic: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        return np.concatenate([statistic(means) for means in self.bootstrap.errors(errors, self.tests)])

    def _norm(self, means: np.ndarray) -> float:
        return float(np.linalg.norm(self.tests.whitened(means)))
