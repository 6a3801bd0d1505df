"""How a rollout draws its next observation from the models' outputs, and how novel that observation is."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from offrl_torch.data import Batch
from offrl_torch.engine import Metrics, Run
from offrl_torch.nets import Dynamics
from offrl_torch.nets.distributions import gumbel
from offrl_torch.nets.ensembles import MLP, Shape

CLASSIFIER_LAYERS = 3
MARGIN = 0.2  # of the logged range, by which an observation may leave it
PERTURBATION = 0.5  # of the classifier's negative examples, in standard deviations
BLUR = 0.1  # of its positive ones, so that a model's small errors are not novel
JITTER = 0.03  # the most noise on a model's input, in standard deviations
UNLOGGED = 4.0  # a state is novel from so many standard deviations above the logged ones' mean log odds
LEAST_ODDS_STD = 0.5  # logs without gaps leave the classifier nothing but noise
MISFIT = 2.0  # residuals up to this multiple of the members' spread are their error, and not noise
MOST_CORRELATED = 512  # columns. More, as of an image, are taken as independent


class CategoricalNext:
    """A discrete observation."""

    def __init__(self, dynamics: Dynamics) -> None:
        self.dynamics = dynamics
        self.trained: list[nn.Module] = []

    def losses(self, batch: Batch) -> Metrics:
        return {"loss/model": self.dynamics.loss(batch)}

    def means(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(-1)

    def residuals(self, batch: Batch, outputs: Tensor) -> Tensor:
        return functional.one_hot(batch.next_observations[:, 0].long(), self.dynamics.states) - self.means(outputs)

    def sample(self, observations: Tensor, outputs: Tensor) -> Tensor:
        return (outputs + gumbel(outputs.shape[1:], outputs.device)).argmax(-1, keepdim=True).float()

    def novelty(self, observations: Tensor) -> Tensor:
        return torch.zeros_like(observations[:, 0])

    def calibrate(self, held_out: Batch) -> None:
        pass

    def noisiness(self) -> float:
        return 1.0


class GaussianNext:
    """The members can agree where no data are, as inside a wall that the logs never touch. So a classifier also learns
    to tell logged states from perturbed ones, as in noise-contrastive estimation. The perturbation keeps the states'
    mean and covariance, so that it finds gaps in the logs, and does not take their thinning tails for one."""

    def __init__(self, dynamics: Dynamics, run: Run, logs: Batch, build: Callable[[Shape, int], MLP]) -> None:
        self.dynamics, self.centre = dynamics, logs.next_observations.mean(0)
        self.classifier = run.keep("classifier", build(Shape("mlp", 0, len(self.centre), 1), CLASSIFIER_LAYERS))
        self.trained: list[nn.Module] = [self.classifier]
        self.spread = _matrix_power(logs.next_observations - self.centre, 0.5)
        # Changes stay in the span of the logged ones, so that a repeated column remains a copy.
        self.span = _matrix_power(dynamics.standardised(logs)[:, 1:], 0) * dynamics.moments[1, 1:]
        least, most = dynamics.limits[:, 1:]
        self.limits = least - MARGIN * (most - least), most + MARGIN * (most - least)
        self.noise = run.keep("model_noise", torch.zeros_like(self.spread))
        self.jitter = run.keep("model_jitter", torch.zeros_like(self.centre))
        self.odds = run.keep("logged_odds", self.centre.new_tensor([0.0, 1.0]))  # their mean and standard deviation

    def losses(self, batch: Batch) -> Metrics:
        """Jittered inputs teach the members to return to the set of possible states, such as a sine's and a cosine's
        circle, from which a rollout's Gaussian noise would carry them further and further."""
        batch = batch._replace(observations=batch.observations + self.jitter * torch.randn_like(batch.observations))
        logged = batch.next_observations[: math.ceil(len(batch.rows) / 2)] - self.centre
        examples = [
            math.sqrt(1 - size**2) * logged + size * _times(torch.randn_like(logged), self.spread)
            for size in (BLUR, PERTURBATION)
        ]
        low, high = self.classifier(self.centre + torch.cat(examples)).view(2, -1)
        contrast = (functional.softplus(low) + functional.softplus(-high)).mean() / 2
        return {"loss/model": self.dynamics.loss(batch), "loss/classifier": contrast}

    def means(self, outputs: Tensor) -> Tensor:
        """Of the standardised changes."""
        return self.dynamics.gaussian(outputs)[0]

    def residuals(self, batch: Batch, outputs: Tensor) -> Tensor:
        return self.dynamics.standardised(batch)[:, 1:] - self.means(outputs)

    def sample(self, observations: Tensor, outputs: Tensor) -> Tensor:
        changes = self.means(outputs) + self._stds(outputs) * _times(torch.randn_like(observations), self.noise)
        return (observations + self.dynamics.moments[0, 1:] + _times(changes, self.span)).clamp(*self.limits)

    def novelty(self, observations: Tensor) -> Tensor:
        scores = (self.classifier(observations)[0, :, 0] - self.odds[0]) / self.odds[1]
        return functional.softplus(scores - UNLOGGED, beta=2)

    def calibrate(self, held_out: Batch) -> None:
        """Rollouts get the held-out residuals' noise, with its correlations, as far as it exceeds the members' misfit.

        Adding the misfit too would shake the states of a deterministic system off the thin set that it can reach.
        """
        odds = self.classifier(held_out.next_observations)
        self.odds.copy_(torch.stack([odds.mean(), odds.std(correction=0).clamp(min=LEAST_ODDS_STD)]))
        outputs = self.dynamics.predict(held_out.observations, held_out.actions[None])[2]
        errors = (residuals := self.residuals(held_out, outputs)).mean(0)
        typical = errors.abs().median(0).values / 0.6745  # a robust standard deviation
        misfit = MISFIT * residuals.std(0, correction=int(len(residuals) > 1)).median(0).values
        share = (1 - (misfit / typical.clamp(min=1e-12)).square()).clamp(min=0).sqrt()
        self.noise.copy_(_matrix_power((errors / self._stds(outputs)).clamp(-4, 4), 0.5) * share)
        self.jitter.copy_((share * typical * self.dynamics.moments[1, 1:]).clamp(max=JITTER))

    def noisiness(self) -> float:
        """The share of the residuals' variance that is noise, as a mean over the columns."""
        return min(float(self.noise.square().sum()) / len(self.noise), 1)

    def _stds(self, outputs: Tensor) -> Tensor:
        return self.dynamics.gaussian(outputs)[1].mean(0).exp()


def _matrix_power(rows: Tensor, power: float) -> Tensor:
    """Of the rows' second moment, in the directions that they span. For very wide rows, of its diagonal."""
    if rows.shape[1] > MOST_CORRELATED:
        return rows.square().mean(0) ** power
    spectrum, axes = torch.linalg.eigh((rows.cpu().double().T @ rows.cpu().double()) / len(rows))
    return (axes * torch.where(spectrum > 1e-6, spectrum.clamp(min=0) ** power, 0) @ axes.T).to(rows)


def _times(rows: Tensor, matrix: Tensor) -> Tensor:
    return rows @ matrix if matrix.ndim == 2 else rows * matrix
