"""A method is its settings and `train`. This gives it the data, a function class and a run."""

import os
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from offrl_torch.data import Codec
from offrl_torch.data.dataset import Dataset, require_dataset
from offrl_torch.data.provenance import Provenance
from offrl_torch.data.units import require_finite
from offrl_torch.engine import Hooks, Run, TrainingProblem, devices
from offrl_torch.engine.checkpoints import HELD_OUT
from offrl_torch.engine.settings import CODE, LearnerSettings, Settings, config, for_cases
from offrl_torch.function_classes import Networks, choice, linear
from offrl_torch.nets import Encoder, Features, Fitted, Policy
from offrl_torch.nuisances.support import Support
from offrl_torch.policies import TrainedPolicy, holdout

LINEAR = ("tabular", "linear")


class Trainer[Output: Fitted]:
    algo: ClassVar[str] = ""  # the file in configs/algo that holds the defaults
    schema: ClassVar[type[Settings]]
    arguments: ClassVar[tuple[str, ...]] = CODE  # those that are code, and so are not settings
    closed_forms: ClassVar[tuple[str, ...]] = ()  # the function classes in which the objective has one
    scales_returns: ClassVar[bool] = False  # whether the critics' unit is the returns' spread, or the rewards' size
    matches_in_bf16: ClassVar[bool] = False  # whether its results were measured to match fp32's
    settings: Any
    run: Run  # the latest

    def __init__(self, data: Dataset, **settings: Any) -> None:
        require_dataset(data)
        self.data, self.code = data, {name: settings.pop(name, None) for name in self.arguments}
        given = self.parse(settings)
        self.kind = choice.choose(given.net, data, *(self.code[name] is not None for name in CODE))
        if given.horizon and given.net == "auto" and self.kind == "tabular" and not self.closed_forms:
            self.kind = "mlp"  # which can see the step
        self.closed_form, discrete = self.kind in self.closed_forms, not isinstance(data.action_space, Box)
        neural = ["neural"] if discrete else ["neural", "neural_continuous"]
        cases = ["discrete"] * discrete + ([self.kind] if self.closed_form else neural)
        if "backups" in self.schema.model_fields:
            settings["backups"] = choice.backups(given.backups, self.kind, data, self.code["encoder"] is not None)
            cases += ["model_backups"] * (settings["backups"] == "model")
        self.settings = self.parse(settings, *cases)
        self.device = devices.resolve(self.settings.device)

    @classmethod
    def parse(cls, settings: dict[str, Any], *cases: str) -> Any:
        """The given settings over the config's, each with its value for the last of `cases` that it names."""
        defaults = dict(config(f"algo/{cls.algo}")) if cls.algo else {}
        defaults.pop("trainer", None)
        given = {name: value for name, value in settings.items() if value is not None or name not in defaults}
        return cls.schema.parse(for_cases(defaults | given, cases))

    def fit(
        self,
        steps: int | None = None,
        *,
        out: str | os.PathLike[str] | None = None,
        resume: bool = False,
        progress: bool | None = None,
        hooks: Hooks | None = None,
    ) -> Output:
        """Trains from the start, or with `resume` from the newest checkpoint in `out`.

        Nothing is written without `out`. The progress bar shows by default in terminals and notebooks.
        """
        budget = self.settings.steps if steps is None else Settings.parse({"steps": steps}).steps
        self.run = run = Run(self.problem, self.settings, budget, self.output)
        with devices.own_randomness(run.problem.device, self.settings.seed), devices.float32_with_gradients():
            function_class: choice.FunctionClass = (
                linear.Linear(run, self.features)
                if self.closed_form
                else Networks(run, self.kind, self.encoder, self.matches_in_bf16)
            )
            identity = {"algo": type(self).__name__} if out is None else self.identity()  # which hashes all the data
            train = partial(self.train, run.problem, function_class, run)
            return run.execute(train, identity, out, resume, progress, hooks or Hooks())

    def train(self, problem: TrainingProblem, function_class: Any, run: Run) -> None:
        """The method. It sets `run.result`, and then asks the run for its updates."""
        raise NotImplementedError

    def output(self) -> Output:
        """The policy or critic as it stands."""
        return self.run.result.output()

    @cached_property
    def held_out(self) -> np.ndarray:
        """A mask of the episodes that training does not see."""
        raise NotImplementedError

    @cached_property
    def problem(self) -> TrainingProblem:
        settings, horizon = self.settings, self.settings.horizon
        if self.code["features"] is not None and not self.closed_form:
            raise ValueError(f"{type(self).__name__} has no closed form on features: leave features out")
        if horizon and self.kind == "tabular" and not self.closed_form:
            raise ValueError(f"{type(self).__name__}'s table cannot see the step: with a horizon, use net=mlp")
        require_finite(self.data, settings.gamma, horizon)
        data = self.data.select(~self.held_out) if self.held_out.any() else self.data
        codec = Codec.fit(data)
        codec = codec.pooled() if self.kind == "cnn" or (self.encoder and codec.image) else codec
        codec = codec.with_clock(horizon) if horizon and not self.closed_form else codec
        device = devices.resolve("cpu") if self.closed_form else self.device
        return TrainingProblem(data, codec, settings, device, self.scales_returns)

    @cached_property
    def encoder(self) -> Encoder | None:
        given = self.code["encoder"]
        return None if given is None else Encoder(given, self.data.observation_space.shape or ())

    @cached_property
    def features(self) -> Features | None:
        if not (self.closed_form and self.kind == "linear"):
            return None
        return linear.features(self.problem.data, self.problem.codec, self.code["features"], self.settings.seed)

    def identity(self) -> dict[str, Any]:
        """What must not change when a run is resumed."""
        settings = self.settings.model_dump(mode="json", exclude={"steps", "device", "compile", "precision", "net"})
        code = {"net": self.kind, "encoder": self.encoder and self.encoder.digest()}
        code |= {"features": linear.digest(self.features, self.problem.data)} if self.features else {}
        data = {"dataset": self.data.fingerprint, HELD_OUT: int(self.held_out.sum())}
        return {"algo": type(self).__name__, **data, **code, **settings}


class Learner(Trainer[Policy]):
    """A method that learns a policy."""

    schema: ClassVar[type[Settings]] = LearnerSettings

    @cached_property
    def held_out(self) -> np.ndarray:
        return holdout.for_learning(self.data, self.settings.holdout)

    def output(self) -> Policy:
        policy = super().output()
        (policy.provenance, policy.support), policy.gamma = self._records, self.settings.gamma
        return policy

    def q(self, observations: Any, actions: ArrayLike) -> np.ndarray:
        """After `fit`, the learner's own critic, in reward units. It is biased, and so no evaluation."""
        assert isinstance(self.run.result, TrainedPolicy)
        if (critic := self.run.result.fitted_critic()) is None:
            raise ValueError(f"this {type(self).__name__} has no critic")
        return critic.q(observations, actions)

    @cached_property
    def _records(self) -> tuple[Provenance, Support]:
        support = Support.of(self.problem.data, self.problem.codec.without_clock())
        return Provenance.of(self.data, ~self.held_out), support
