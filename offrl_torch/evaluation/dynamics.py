"""A model of one step, chosen by held-out loss. Its rollouts show which states a policy would reach."""

import numpy as np

from offrl_torch.data import Codec, Dataset
from offrl_torch.nuisances import covariates, crossfit
from offrl_torch.nuisances.crossfit import Folds

MOST_ROWS = 30_000
MOST_VALUES, MOST_PATTERNS = 32, 1024  # of a column that holds only those; and of all such columns together
ON_THE_EDGE = 0.002  # the share of rows at a column's least or largest value that makes it a hard limit


class Dynamics:
    """s′ = slope·s + f(s, a) + a held-out residual, in standardised units, with a probability that the episode ends."""

    def __init__(self, data: Dataset, codec: Codec, actions: np.ndarray, folds: Folds, deadline: int | None) -> None:
        rows = np.flatnonzero(data.row_steps + 1 != deadline)
        rows = np.sort(np.random.default_rng(0).permutation(rows)[:MOST_ROWS])
        inputs, ended = (
            covariates.of_states(codec, data.observations[rows]).taking(actions[rows]),
            data.terminations[rows],
        )
        self.codec, folds = codec, folds.at(rows).first()
        self.ending = crossfit.regress(inputs, ended, folds, without=("network",))
        inputs, folds, rows = inputs.at(~ended), folds.at(~ended), rows[~ended]
        states, following = (
            codec.encode_observations(part[rows]) for part in (data.observations, data.next_observations)
        )
        centred = states - states.mean(0, dtype=float)
        self.slopes = (centred * following).sum(0) / np.square(centred).sum(0).clip(1e-9)
        self.slopes[(states == following).all(0)] = 1
        changes = (following - self.slopes * states).round(6)
        self.change = crossfit.regress(inputs, changes, folds, without=("trees",))
        held_out = folds.split(0)[1] if (folds.fold == 0).sum() >= 100 else np.arange(len(rows))
        self.noise = changes[held_out] - self.change.models[0](inputs.at(held_out))
        self.noise -= self.noise.mean(0)

        seen = np.concatenate([data.observations[rows], data.next_observations[rows]]).reshape(2 * len(rows), -1)
        self.limits = [
            np.where((seen == edge).mean(0) > max(ON_THE_EDGE, 4 / len(seen)), edge, free)
            for edge, free in ((seen.min(0), -np.inf), (seen.max(0), np.inf))
        ]
        changing = np.flatnonzero(self.noise.std(0) > 1e-4)
        self.discrete = [at for at in changing if len(np.unique(seen[:, at])) <= min(MOST_VALUES, len(rows) / 10)]
        self.patterns = (
            np.unique(seen[:: 1 + len(seen) // MOST_PATTERNS, self.discrete], axis=0) if self.discrete else seen[:0]
        )

    def step(self, observations: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """A draw of the next observations, and the probability that there are none."""
        codec = self.codec
        inputs = covariates.of_states(codec, observations).taking(actions)
        following = self.slopes * codec.encode_observations(observations) + self.change.models[0](inputs)
        following += self.noise[rng.integers(len(self.noise), size=len(following))]
        following = (codec.mean + codec.std * following.clip(-1e3, 1e3)).clip(*self.limits)
        if self.discrete:  # the nearest logged values of them all, so that a one-hot category stays one
            ours, logged = (part / codec.std[self.discrete] for part in (following[:, self.discrete], self.patterns))
            following[:, self.discrete] = self.patterns[(np.square(logged).sum(1) - 2 * ours @ logged.T).argmin(1)]
        return following.reshape(observations.shape).astype(observations.dtype), self.ending.models[0](inputs)[
            :, 0
        ].clip(0, 1)
