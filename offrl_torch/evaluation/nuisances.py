"""The out-of-fold nuisances that no target policy enters. Each is fitted once, when it is first needed."""

from functools import cached_property

import numpy as np

from offrl_torch.data import Codec, Dataset
from offrl_torch.data.units import Units, returns_to_go
from offrl_torch.evaluation import confounders
from offrl_torch.evaluation.dynamics import Dynamics
from offrl_torch.evaluation.importance import Episodes
from offrl_torch.evaluation.settings import EvaluationSettings
from offrl_torch.nuisances import covariates, crossfit, logging_policy
from offrl_torch.nuisances.crossfit import CrossFit, Folds
from offrl_torch.nuisances.logging_policy import Fit
from offrl_torch.nuisances.models import Inputs
from offrl_torch.nuisances.support import Support

AT_DEADLINE = 0.2  # the share of episodes that must terminate on the same last step
SIGNIFICANT = 3.5  # standard errors
ATOM = 0.03  # the share of rows with which a continuous action has a probability, and not a density
MOST_REFITTED = 2_000_000  # numbers in the observations, beyond which a second logging model does not read them all
ROUNDING = 2e-3  # of logged propensities


class Nuisances:
    """Arrays have a row for each transition of the dataset."""

    def __init__(self, data: Dataset, codec: Codec, settings: EvaluationSettings) -> None:
        self.data, self.codec, self.settings = data, codec, settings
        self.folds = Folds.of(data.clusters[data.row_episodes], settings.seed)
        self.steps = Episodes(data, np.zeros(len(data)), settings.gamma, settings.horizon)
        self.row_steps = data.row_steps

    @cached_property
    def deadline(self) -> int | None:
        """The number of steps after which no episode counts, if a horizon or the logs show one."""
        steps = self.steps
        reach_it = steps.steps[steps.lasts] + 1 == steps.longest
        ended = self.data.terminations[steps.rows[steps.lasts]][reach_it].all() and reach_it.mean() >= AT_DEADLINE
        fixed = steps.longest in (1, self.settings.horizon) or (ended and reach_it.sum() > 2)
        return steps.longest if fixed and not len(steps.cuts) else None

    # What the models predict from.

    @cached_property
    def actions(self) -> np.ndarray:
        return covariates.of_actions(self.codec, self.data.actions)

    @cached_property
    def context(self) -> np.ndarray:
        return confounders.context(self.data, self.actions, self._groups_predict_actions())

    @cached_property
    def history(self) -> np.ndarray:
        return confounders.history(self.data, self.actions, self.states.covariates)

    @cached_property
    def states(self) -> Inputs:
        return covariates.of_states(self.codec, self.data.observations)

    def adjusted(self, observations: np.ndarray, rows: np.ndarray, *more: np.ndarray) -> Inputs:
        """The observations beside the context of the given rows, and any `more` covariates."""
        one_hot = bool(self.context.size or more or not self.codec.discrete)
        return covariates.of_states(self.codec, observations, one_hot).beside(self.context[rows], *more)

    def with_history(self, rows: np.ndarray) -> Inputs:
        past = [self.history[rows]] if self.row_steps[rows].any() else []
        return self.adjusted(self.data.observations[rows], rows, *past)

    def with_clock(self, observations: np.ndarray, rows: np.ndarray) -> Inputs:
        """The step tells how much is left only where no episode was cut."""
        steps = self.row_steps[rows]
        clock = np.column_stack([3.5 * (steps / self.steps.longest - 0.5), steps + 1 == self.deadline])
        return self.adjusted(observations, rows, clock[:, : 0 if len(self.steps.cuts) else None])

    # The logging policy.

    @cached_property
    def markov_logging(self) -> Fit:
        """Given the observation alone."""
        return logging_policy.fit(self.states, self.actions, self.folds)

    @cached_property
    def logging(self) -> tuple[Fit, Inputs]:
        """Also given the context and the history, where those predict the actions better."""
        markov = self.markov_logging, self.states
        if self.data.propensities is not None or not (self.context.size or self._history_predicts_actions()):
            return markov
        inputs = self.with_history(np.arange(len(self.data)))
        if (width := self.states.covariates.shape[1]) * len(self.data) > MOST_REFITTED:  # its prediction stands for it
            expected = self.actions - self._action_errors
            summary = covariates.standardised(np.log(expected.clip(1e-6)) if self.codec.discrete else expected)
            inputs = inputs._replace(covariates=inputs.covariates[:, width:]).beside(summary)
        fuller = logging_policy.fit(inputs, self.actions, self.folds)
        return (fuller, inputs) if fuller.loss < self.markov_logging.loss else markov

    @cached_property
    def propensities(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of every discrete action; a lesser estimate, for overlap; and the thresholds.

        Logged ones are used as far as they go. A model blurs a rule near its boundary, and less so at rows that it saw,
        so overlap needs such a model to agree with the held-out one.
        """
        given, taken = self.data.propensities, self.actions > 0
        thresholds = logging_policy.thresholds(self.actions)
        if given is not None and (known := self._from_logged(given, taken)) is not None:
            return known, known, thresholds
        fit, inputs = self.logging
        held_out = self.probs(fit, inputs)
        least = np.minimum(held_out, self.probs(fit._replace(models=fit.models[1:] + fit.models[:1]), inputs))
        if self.codec.states:
            counts = np.zeros((self.codec.states, taken.shape[1]), bool)
            counts[inputs.states, taken.argmax(1)] = True
            least *= counts[inputs.states]
        if given is None:
            model = fit.models[0]
            assert isinstance(model, logging_policy.Propensities)
            return held_out.clip(0.1 / len(taken)), least, model.thresholds
        others = (1 - given).clip(0) / (held_out * ~taken).sum(1).clip(1e-3)
        held_out, least = (np.where(taken, given[:, None], others[:, None] * table) for table in (held_out, least))
        return held_out, least, thresholds

    def probs(self, fit: Fit, inputs: Inputs) -> np.ndarray:
        return self.folds.gather(fit.models, lambda model, rows: model.probs(inputs.at(rows)))

    def residuals(self, actions: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Continuous actions at the given rows, as `Density.residuals`."""
        (fit, inputs), folds = self.logging, self.folds.at(rows)
        return folds.gather(fit.models, lambda model, own: model.residuals(inputs.at(rows[own]), actions[own]))

    @cached_property
    def logged_residuals(self) -> np.ndarray:
        return self.residuals(self.actions, np.arange(len(self.data)))

    @cached_property
    def log_densities(self) -> np.ndarray:
        """Of the logged continuous actions, in the user's units."""
        if self.data.propensities is not None:
            return np.log(self.data.propensities)
        model, residuals = self.logging[0].models[0], self.logged_residuals
        assert isinstance(model, logging_policy.Density)
        return model.log_heights(residuals) + residuals[:, -1] - np.log(self.codec.half_ranges).sum()

    @cached_property
    def atoms(self) -> tuple[np.ndarray, np.ndarray]:
        """Continuous actions that many rows took exactly, such as a dose of 0; and each row's propensity of them."""
        values, kinds, counts = np.unique(self.actions, axis=0, return_inverse=True, return_counts=True)
        common = np.flatnonzero(counts >= max(ATOM * len(kinds), 10))
        if not len(common):
            return values[:0], np.zeros((len(kinds), 0))
        classes, inputs = kinds.reshape(-1, 1) == common, self.logging[1]._replace(discrete=True)
        fit = logging_policy.fit(inputs, np.column_stack([classes, ~classes.any(1)]).astype(np.float32), self.folds)
        return values[common], self.probs(fit, inputs)[:, :-1]

    @cached_property
    def support(self) -> Support:
        return Support.of_states(self.data, self.codec)

    # Outcomes and dynamics.

    @cached_property
    def returns_to_go(self) -> np.ndarray:
        """At `steps.rows`. An episode that was cut goes on at the logs' typical value."""
        steps, gamma = self.steps, self.settings.gamma
        rewards = self.data.rewards[steps.rows]
        rewards[steps.cuts] += gamma * Units.of_returns(self.data, gamma).centre
        return returns_to_go(rewards, gamma * (np.roll(steps.steps, -1) > 0))

    @cached_property
    def last_rewards(self) -> CrossFit:
        """At the last step that counts, from the history."""
        rows = self.steps.rows[self.steps.steps + 1 == self.steps.longest]
        inputs = self.with_history(rows).taking(self.actions[rows])
        return crossfit.regress(inputs, self.data.rewards[rows], self.folds.at(rows))

    @cached_property
    def rewards(self) -> CrossFit:
        """At any step, from the state and the action."""
        rows = self.steps.rows
        inputs = self.with_clock(self.data.observations[rows], rows).taking(self.actions[rows])
        return crossfit.regress(inputs, self.data.rewards[rows], self.folds.at(rows))

    @cached_property
    def endings(self) -> CrossFit:
        """The probability that a step before any deadline is terminal."""
        rows = self.steps.rows[self.steps.steps + 1 != self.deadline]
        inputs = self.with_clock(self.data.observations[rows], rows).taking(self.actions[rows])
        return crossfit.regress(inputs, self.data.terminations[rows], self.folds.at(rows), without=("network",))

    @cached_property
    def returns(self) -> CrossFit:
        """The logging policy's value of a state."""
        rows = self.steps.rows
        inputs = self.with_clock(self.data.observations[rows], rows)
        return crossfit.regress(inputs, self.returns_to_go, self.folds.at(rows), without=("network",))

    @cached_property
    def dynamics(self) -> Dynamics:
        return Dynamics(self.data, self.codec, self.actions, self.folds, self.deadline)

    def _from_logged(self, given: np.ndarray, taken: np.ndarray) -> np.ndarray | None:
        """Logged propensities give every action's if there are two actions, or if each action always has the same."""
        if taken.shape[1] == 2:
            return np.where(taken, given[:, None], 1 - given[:, None]).clip(0)
        own = (taken * given[:, None]).max(0)
        fixed = np.allclose(own[taken.argmax(1)], given, rtol=ROUNDING) and abs(own.sum() - 1) < 10 * ROUNDING
        return np.where(taken, given[:, None], own) if fixed else None

    @cached_property
    def _action_errors(self) -> np.ndarray:
        models = self.markov_logging.models
        return self.actions - self.folds.gather(models, lambda model, rows: model.expected(self.states.at(rows)))

    def _history_predicts_actions(self) -> bool:
        """A score test of the Markov model's residuals."""
        if self.steps.longest == 1:
            return False
        history, errors = self.history[:, : confounders.history_width(self.actions)], self._action_errors
        return bool((np.abs(history.T @ errors) > SIGNIFICANT * np.sqrt((history**2).T @ errors**2) + 1e-6).any())

    def _groups_predict_actions(self) -> bool:
        """For one step without propensities, whether those residuals are correlated within groups."""
        data = self.data
        if data.groups is None or data.propensities is not None or len(data) > data.num_episodes:
            return False
        sums, squares = (
            np.array([np.bincount(data.clusters, each) for each in self._action_errors.T**n]) for n in (1, 2)
        )
        return bool(((sums**2 - squares).sum(1) > 3 * np.sqrt(2 * (squares**2).sum(1))).any())
