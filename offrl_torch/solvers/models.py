"""The models that fit the logs: an ensemble to roll out, and two measures of how far a step lies from what it knows."""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from offrl_torch.data import Batch
from offrl_torch.engine import Metrics
from offrl_torch.function_classes import Networks
from offrl_torch.nets import soft_update
from offrl_torch.nets.dynamics import next_clock
from offrl_torch.nets.ensembles import ResidualMLP, Shape

MEMBERS, LAYERS = 4, 4
LEARNING_RATE = 0.012  # at a width of 128
VALIDATE_EVERY, VALIDATIONS = 20, 20  # one transition in so many is held out; how often they are scored
SAMPLE = 8192  # transitions behind a statistic
MARGIN = 0.2  # of the logged range, by which an observation may leave it
PERTURBATION = 0.5  # of the classifier's negative examples, in standard deviations
BLUR = 0.1  # of its positive ones, so that a model's small errors are not novel
JITTER = 0.03  # the most noise on a model's input, in standard deviations
UNLOGGED = 3.0  # the classifier's log odds from which a state counts as unlogged
MISFIT = 2.0  # residuals up to this multiple of the members' spread are their error, and not noise


class Transition(NamedTuple):
    """Rewards are in units of `Units.scale`, and are not centred."""

    rewards: Tensor  # the members' mean
    reward_std: Tensor  # and their spread
    continuing: Tensor  # the probability that the episode does not end
    next_observations: Tensor
    in_horizon: Tensor | float  # 0 at a horizon's last step, and else 1
    disagreement: Tensor  # of the members on the next observation, over its mean in the logs
    novelty: Tensor  # of the next observation: about 0 where the logs go, and rising as log odds beyond


class Models:
    """The members can agree where no data are, as inside a wall that the logs never touch. So a classifier also learns
    to tell logged states from perturbed ones, as in noise-contrastive estimation. The perturbation keeps the states'
    mean and covariance, so that it finds gaps in the logs, and does not take their thinning tails for one."""

    def __init__(self, networks: Networks, updates: int) -> None:
        self.run, self.problem, self.packed = networks.run, networks.problem, networks.problem.untimed
        self.batch_size, width = networks.settings.batch_size, max(networks.settings.hidden)
        self.updates, keep, rows = updates, self.run.keep, self.packed.rows

        def build(shape: Shape, layers: int = LAYERS) -> ResidualMLP:
            return ResidualMLP(replace(shape, hidden=(width,) * layers), networks.bf16).to(self.problem.device)

        held_out = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0)).to(rows.device)
        count = min(len(rows) // VALIDATE_EVERY, SAMPLE)
        self.rows, self.validation = rows[held_out[count:]], self.packed.batch(rows[held_out[: count or None]])
        self.dynamics, logs = networks.dynamics(MEMBERS, build), self.packed.spread(rows, 8 * SAMPLE)
        self.best = networks.target("best_dynamics", self.dynamics.net)
        self.least_error = keep("least_model_error", torch.tensor(1e30, device=rows.device))
        size = logs.observations.shape[1]
        self.classifier = keep("classifier", build(Shape("mlp", 0, size, 1), LAYERS - 1))
        lr, trained = LEARNING_RATE * min(128 / width, 1), (self.dynamics, self.classifier)
        self.optimiser = networks.adam("model_optimiser", *trained, lr=lr, decay_steps=updates, warm_up=50, beta2=0.99)

        self.centre = logs.next_observations.mean(0)
        self.spread = _matrix_power(logs.next_observations - self.centre, 0.5)
        # Changes stay in the span of the logged ones, so that a repeated column remains a copy.
        self.span = _matrix_power(self.dynamics.standardised(logs)[:, 1:], 0) * self.dynamics.moments[1, 1:]
        least, most = self.dynamics.limits
        margins = (most - least) * torch.tensor([1.0] + [MARGIN] * size, device=rows.device)
        self.limits = torch.cat([least[:1], (least - margins)[1:]]), most + margins
        self.noise = keep("model_noise", torch.zeros(size, size, device=rows.device))
        self.jitter = keep("model_jitter", torch.zeros(size, device=rows.device))
        self.usual = keep("logged_disagreement", torch.ones((), device=rows.device))

    def fit(self, behaviour: Batch) -> None:
        """Keeps the weights with the least held-out error. Disagreement is then measured against `behaviour`'s."""
        run, end = self.run, self.run.done + self.updates
        while run.done < min(end, run.steps):
            run.update(self.update, min(math.ceil(self.updates / VALIDATIONS), end - run.done), total=self.updates)
            if not run.replaying:
                self._validate()
                if end - run.done < 0.75 * self.updates:  # earlier, underfitting would pass for noise
                    self._calibrate(behaviour)
        if not run.replaying and run.done == end:
            soft_update(self.dynamics.net, self.best, 1.0)
            self._calibrate(behaviour)

    def update(self, batch: Batch) -> Metrics:
        """Jittered inputs teach the members to return to the set of possible states, such as a sine's and a cosine's
        circle, from which a rollout's Gaussian noise would carry them further and further."""
        batch = self.packed.sample(self.batch_size, self.rows)
        batch = batch._replace(observations=batch.observations + self.jitter * torch.randn_like(batch.observations))
        logged = batch.next_observations[: math.ceil(self.batch_size / 2)] - self.centre
        examples = [
            math.sqrt(1 - size**2) * logged + size * torch.randn_like(logged) @ self.spread
            for size in (BLUR, PERTURBATION)
        ]
        low, high = self.classifier(self.centre + torch.cat(examples)).view(2, -1)
        contrast, loss = (functional.softplus(low) + functional.softplus(-high)).mean() / 2, self.dynamics.loss(batch)
        self.optimiser.minimise(loss + contrast)
        return {"loss/model": loss.detach(), "loss/classifier": contrast.detach()}

    def step(self, observations: Tensor, actions: Tensor) -> Transition:
        """Row i follows member i modulo their number. Rewards and ends are the members' mean."""
        codec, (centre, spread), (least, most) = self.problem.codec, self.dynamics.moments, self.limits
        states = observations[:, : len(self.span)]
        means, stds, ends = self._predict(states, actions)
        rows = torch.arange(len(states), device=states.device)
        change = means[rows % MEMBERS, rows, 1:] + stds * (torch.randn_like(states) @ self.noise)
        following = (states + centre[1:] + change @ self.span).clamp(least[1:], most[1:])
        novelty = functional.softplus(self.classifier(following)[0, :, 0] - UNLOGGED, beta=2)
        rewards = (centre[0] + spread[0] * means[..., 0].mean(0)).clamp(least[0], most[0])
        continuing = 1 - self.dynamics.can_end * ends.sigmoid().mean(0)
        in_horizon: Tensor | float = 1.0
        if codec.horizon:
            clock, over = next_clock(observations, codec)
            following, in_horizon = torch.cat([following, clock[:, None]], 1), 1 - over.float()
        reward_std, disagreement = spread[0] * _disagreement(means[..., :1]), _disagreement(means[..., 1:]) / self.usual
        matters = continuing * in_horizon  # nothing follows an end, and the members were not taught what would
        return Transition(
            rewards, reward_std, continuing, following, in_horizon, matters * disagreement, matters * novelty
        )

    def _predict(self, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each member's standardised reward and changes, the changes' deviations, and each member's odds of an end."""
        rewards, ends, outputs = self.dynamics.predict(states, actions[None])
        changes, log_stds = self.dynamics.gaussian(outputs)
        return torch.cat([rewards[..., None], changes], -1), log_stds.mean(0).exp(), ends

    def _residuals(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each member's on the held-out transitions, with its deviations and its log loss on their ends."""
        batch = self.validation
        means, stds, ends = self._predict(batch.observations, batch.actions)
        residuals, ended = self.dynamics.standardised(batch) - means, batch.discounts == 0
        residuals[:, ended, 1:] = 0  # nothing follows an end
        return residuals, stds, functional.softplus(ends) - ended * ends

    @torch.no_grad()
    def _validate(self) -> None:
        residuals, _, end_losses = self._residuals()
        if (error := residuals.square().sum(-1).mean() + end_losses.mean()) < self.least_error:
            self.least_error.copy_(error)
            soft_update(self.best, self.dynamics.net, 1.0)

    @torch.no_grad()
    def _calibrate(self, behaviour: Batch) -> None:
        """Rollouts get the held-out residuals' noise, with its correlations, as far as it exceeds the members' misfit.

        Adding the misfit too would shake the states of a deterministic system off the thin set that it can reach.
        """
        means = self._predict(behaviour.observations[:, : len(self.span)], behaviour.actions)[0]
        self.usual.copy_((_disagreement(means[..., 1:]) * (behaviour.discounts > 0)).mean() + 1e-9)
        (residuals, stds, _), going_on = self._residuals(), self.validation.discounts > 0
        if going_on.any():
            residuals, stds = residuals[:, going_on, 1:], stds[going_on]
            errors = residuals.mean(0)
            typical = errors.abs().median(0).values / 0.6745  # a robust standard deviation
            noisy = 1 - (MISFIT * residuals.std(0).median(0).values / typical.clamp(min=1e-12)).square()
            share = noisy.clamp(min=0).sqrt()
            self.noise.copy_(_matrix_power((errors / stds).clamp(-4, 4), 0.5) * share)
            self.jitter.copy_((share * typical * self.dynamics.moments[1, 1:]).clamp(max=JITTER))


def _disagreement(means: Tensor) -> Tensor:
    return ((means - means.mean(0)).square().mean((0, 2)) + 1e-12).sqrt()


def _matrix_power(rows: Tensor, power: float) -> Tensor:
    """Of the rows' second moment, in the directions that they span."""
    spectrum, axes = torch.linalg.eigh((rows.cpu().double().T @ rows.cpu().double()) / len(rows))
    return (axes * torch.where(spectrum > 1e-6, spectrum.clamp(min=0) ** power, 0) @ axes.T).to(rows)
