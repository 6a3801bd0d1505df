"""How a rollout draws its next observation from the models' outputs."""

import torch
from torch import Tensor
from torch.nn import functional

from offrl_torch.data import Batch
from offrl_torch.engine import Run
from offrl_torch.nets import Dynamics
from offrl_torch.nets.distributions import gumbel

MARGIN = 0.2  # of the logged range, by which an observation may leave it
JITTER = 0.03  # the most noise on a model's input, in standard deviations
ERROR_SPREADS = 2.0  # residuals up to this multiple of the members' spread are their error, and not noise
OUTLIER = 2.0  # residuals count up to this in the misfit, so that a rare jump, as at a wall, does not set it
MOST_CORRELATED = 512  # columns. More, as of an image, are taken as independent


class CategoricalNext:
    """A discrete observation."""

    def __init__(self, dynamics: Dynamics) -> None:
        self.dynamics = dynamics

    def loss(self, batch: Batch) -> Tensor:
        return self.dynamics.loss(batch)

    def means(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(-1)

    def residuals(self, batch: Batch, outputs: Tensor) -> Tensor:
        return functional.one_hot(batch.next_observations[:, 0].long(), self.dynamics.states) - self.means(outputs)

    def sample(self, observations: Tensor, outputs: Tensor) -> Tensor:
        return (outputs + gumbel(outputs.shape[1:], outputs.device)).argmax(-1, keepdim=True).float()

    def calibrate(self, held_out: Batch) -> None:
        pass

    def misfit(self, held_out: Batch) -> float:
        return 0.0


class GaussianNext:
    """A vector of numbers."""

    def __init__(self, dynamics: Dynamics, run: Run, logs: Batch) -> None:
        self.dynamics = dynamics
        # Changes stay in the span of the logged ones, so that a repeated column remains a copy.
        self.span = _matrix_power(dynamics.standardised(logs)[:, 1:], 0) * dynamics.moments[1, 1:]
        least, most = dynamics.limits[:, 1:]
        self.limits = least - MARGIN * (most - least), most + MARGIN * (most - least)
        self.noise = run.keep("model_noise", torch.zeros_like(self.span))
        self.jitter = run.keep("model_jitter", torch.zeros_like(least))

    def loss(self, batch: Batch) -> Tensor:
        """Jittered inputs teach the members to return to the set of possible states, such as a sine's and a cosine's
        circle, from which a rollout's Gaussian noise would carry them further and further."""
        jitter = self.jitter * torch.randn_like(batch.observations)
        return self.dynamics.loss(batch._replace(observations=batch.observations + jitter))

    def means(self, outputs: Tensor) -> Tensor:
        """Of the standardised changes."""
        return self.dynamics.gaussian(outputs)[0]

    def residuals(self, batch: Batch, outputs: Tensor) -> Tensor:
        return self.dynamics.standardised(batch)[:, 1:] - self.means(outputs)

    def sample(self, observations: Tensor, outputs: Tensor) -> Tensor:
        changes = self.means(outputs) + self._stds(outputs) * _times(torch.randn_like(observations), self.noise)
        return (observations + self.dynamics.moments[0, 1:] + _times(changes, self.span)).clamp(*self.limits)

    def calibrate(self, held_out: Batch) -> None:
        """Rollouts get the held-out residuals' noise, with its correlations, as far as it exceeds the members' error.

        Adding that error too would shake the states of a deterministic system off the thin set that it can reach.
        """
        outputs = self.dynamics.predict(held_out.observations, held_out.actions[None])[2]
        share, typical = _noise(residuals := self.residuals(held_out, outputs))
        self.noise.copy_(_matrix_power((residuals.mean(0) / self._stds(outputs)).clamp(-4, 4), 0.5) * share)
        self.jitter.copy_((share * typical * self.dynamics.moments[1, 1:]).clamp(max=JITTER))

    def misfit(self, held_out: Batch) -> float:
        """The share of the changes' variance that the members miss, in the columns where that is not just noise."""
        outputs = self.dynamics.predict(held_out.observations, held_out.actions[None])[2]
        share, _ = _noise(residuals := self.residuals(held_out, outputs))
        return float((residuals.mean(0) * (1 - share.square())).clamp(-OUTLIER, OUTLIER).square().mean())

    def _stds(self, outputs: Tensor) -> Tensor:
        return self.dynamics.gaussian(outputs)[1].mean(0).exp()


def _noise(residuals: Tensor) -> tuple[Tensor, Tensor]:
    """From the members' (E, B, columns) residuals: the share of noise in each column's deviation, and the deviation."""
    typical = residuals.mean(0).abs().median(0).values / 0.6745  # a robust standard deviation
    spread = ERROR_SPREADS * residuals.std(0, correction=int(len(residuals) > 1)).median(0).values
    return (1 - (spread / typical.clamp(min=1e-12)).square()).clamp(min=0).sqrt(), typical


def _matrix_power(rows: Tensor, power: float) -> Tensor:
    """Of the rows' second moment, in the directions that they span. For very wide rows, of its diagonal."""
    if rows.shape[1] > MOST_CORRELATED:
        return rows.square().mean(0) ** power
    spectrum, axes = torch.linalg.eigh((rows.cpu().double().T @ rows.cpu().double()) / len(rows))
    return (axes * torch.where(spectrum > 1e-6, spectrum.clamp(min=0) ** power, 0) @ axes.T).to(rows)


def _times(rows: Tensor, matrix: Tensor) -> Tensor:
    return rows @ matrix if matrix.ndim == 2 else rows * matrix
