"""What a method provides to the engine, and what it can count on."""

import math
import os
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from offrl_torch.data.codec import Codec
from offrl_torch.data.dataset import Dataset, require_dataset
from offrl_torch.data.packed import Batch, Packed
from offrl_torch.data.provenance import Provenance, set_aside
from offrl_torch.data.timing import TimedDataset
from offrl_torch.data.units import Units, horizon, require_finite, value_range
from offrl_torch.engine import classes, devices, loop
from offrl_torch.engine.acceleration import Metrics
from offrl_torch.engine.settings import Defaults, Settings
from offrl_torch.linear.basis import Basis
from offrl_torch.linear.dense import DenseBasis
from offrl_torch.linear.tabular import TabularBasis
from offrl_torch.nets.distributions import action_distance
from offrl_torch.nets.encoders import Encoder
from offrl_torch.nets.ensembles import Ensemble, Shape, cpu_has_bf16
from offrl_torch.nets.fitted import Fitted, FittedCritic
from offrl_torch.nets.policy import Policy
from offrl_torch.nets.roles import Actor, Critic
from offrl_torch.nuisances.support import Support
from offrl_torch.objectives.bellman import td_target

Product = TypeVar("Product", bound=Fitted)
Update = Callable[[Batch], Metrics]
WATCHED_ROWS = 256
BF16_FROM = 256  # the width at which bf16 was compared with fp32


class Trainer(nn.Module, Generic[Product]):
    """A method sets `schema`, and writes `build`, `update` and `product`.

    Everything that changes in training must be a parameter or a buffer: checkpoints hold just those.
    """

    schema: ClassVar[type[Settings]]
    defaults: ClassVar[Defaults] = {}  # where they differ from the schema's
    compile_from = 12_000  # the updates in a run that repay compiling on a CPU, at batch 256 and two layers of 256
    matches_in_bf16: ClassVar[bool] = False  # whether its results were measured to match fp32's
    in_returns: ClassVar[bool] = False  # whether critics work in spreads of the returns, or else of the rewards
    closed_forms: ClassVar[tuple[str, ...]] = ()  # the classes for which `solve` takes the place of `update`

    def __init__(
        self, data: Dataset, *, features: classes.Given | None = None, encoder: nn.Module | None = None, **settings: Any
    ) -> None:
        super().__init__()
        require_dataset(data)
        self.source, self.settings = data, self.schema.parse(settings)
        self._steps_given = "steps" in settings
        self.aside = self.left_out()
        self.data = data = data.select(~self.aside) if self.aside.any() else data
        self.codec = Codec.fit(data)
        self.discrete = self.codec.discrete
        self.kind = classes.choose(self.settings.net, self.codec, features, encoder is not None)
        self.encoder = None if encoder is None else Encoder(encoder, self.codec.observation_space.shape or ())
        self.tabular, self.exact = self.kind == "tabular", self.kind in self.closed_forms
        cases = {"discrete": self.discrete, "actor": not (self.discrete or self.exact), "tabular": self.tabular}
        special = {name: value for case, own in self.defaults.items() if cases[case] for name, value in own.items()}
        self.settings = self.schema.parse(special | settings)
        if features is not None and not self.exact:
            raise ValueError(f"{type(self).__name__} has no closed form on features: leave features out")
        linear = self.exact and not self.tabular
        if linear and self.codec.mask and isinstance(self, Learner):
            raise ValueError("a linear closed form cannot respect a mask of allowed actions: use net=mlp")
        self.codec = self.codec.pooled() if self.kind == "cnn" or (self.encoder and self.codec.image) else self.codec
        self.features = classes.features(data, self.codec, features, self.settings.seed) if linear else None
        self.device = devices.resolve("cpu" if linear else self.settings.device)
        self.horizon: int | None = getattr(self.settings, "horizon", None)
        require_finite(self.source, self.settings.gamma, self.horizon)
        self.logs = data  # what networks are fitted to
        if self.horizon and not self.exact:
            self.logs, self.codec = TimedDataset.of(data, self.horizon), self.codec.with_clock(self.horizon)
        pays = self.device.type == "cpu" and cpu_has_bf16() and min(self.settings.hidden) >= BF16_FROM
        self.bf16 = (
            self.matches_in_bf16 and pays if self.settings.precision == "auto" else self.settings.precision == "bf16"
        )

    def fit(
        self,
        steps: int | None = None,
        *,
        out: str | os.PathLike[str] | None = None,
        resume: bool = False,
        progress: bool | None = None,
        hooks: loop.Hooks | None = None,
    ) -> Product:
        """Trains from the start, or with `resume` from the newest checkpoint in `out`.

        Nothing is written without `out`. The progress bar shows by default in terminals and notebooks.
        """
        self.span = horizon(self.logs, self.settings.gamma)
        if steps is not None:
            self.budget = Settings.parse({"steps": steps}).steps
        else:
            self.budget = self.settings.steps if self._steps_given else self.default_budget()
        self.steps = self.updates_for(self.budget)
        with devices.own_randomness(self.device, self.settings.seed), devices.float32_with_gradients():
            self.units = (
                Units.of_returns(self.logs, self.settings.gamma) if self.in_returns else Units.of_rewards(self.data)
            )
            self.packed = Packed(self.logs, self.codec, self.units, self.settings.gamma, self.device)
            self.range = value_range(self.data, self.settings.gamma, self.horizon)
            self.floor = min(self.range[0], 0.0)  # of an unlogged action, which might also end the episode
            self.low, self.high = map(self.units.encode, self.range)
            self.build()
            return loop.train(self, out, resume, progress, hooks or loop.Hooks())

    # What a method writes.

    def build(self) -> None:
        """Makes the modules and optimisers."""
        raise NotImplementedError

    def update(self, batch: Batch) -> Metrics:
        """One step. It may not read a tensor's value into Python, so that it can be traced."""
        raise NotImplementedError

    def solve(self, batch: Batch) -> Metrics:
        """One step of a closed form, which uses all the data and is not compiled."""
        raise NotImplementedError

    def product(self) -> Product:
        """The policy or critic as it stands."""
        raise NotImplementedError

    # What a method may replace.

    def left_out(self) -> np.ndarray:
        """A mask of the episodes of `source` that training does not see."""
        return set_aside(self.source, getattr(self.settings, "holdout", 0.0))

    def default_budget(self) -> int:
        return self.settings.steps

    def updates_for(self, budget: int) -> int:
        return 1 if self.exact else budget

    def stage(self, step: int) -> Update:
        """Which method makes update number `step`, from 0. Each is compiled on its own."""
        return self.solve if self.exact else self.update

    def after(self, done: int) -> None:
        """Work between updates, once `done` have been made. It is not compiled, and must change tensors in place."""

    def restored(self, done: int) -> None:
        """Recomputes caches, after the checkpoint of step `done` was loaded."""

    def curves(self, product: Product) -> dict[str, float]:
        """What to log beside the losses."""
        return {}

    def identity(self) -> dict[str, Any]:
        """What must not change when a run is resumed."""
        settings = self.settings.model_dump(mode="json", exclude={"steps", "device", "compile", "precision", "net"})
        function_class: dict[str, Any] = {"tabular": self.tabular, "net": self.kind}
        function_class["encoder"] = self.encoder and self.encoder.digest()
        if self.features:
            function_class["features"] = classes.digest(self.features, self.data)
        data = {"dataset": self.source.fingerprint, "episodes set aside": int(self.aside.sum())}
        return {"algo": type(self).__name__, **data, **function_class, **settings}

    def delivered(self) -> Product:
        """The product, as the engine hands it out."""
        return self.product()

    def logged_values(self) -> Tensor | None:
        """The critic's values of some logged pairs, by which the engine notices divergence."""
        if self.exact or not hasattr(self, "critic"):
            return None
        batch = self.packed.spread(self.packed.rows, WATCHED_ROWS)
        return self.get_submodule("critic")(batch.observations, batch.actions)

    # Parts for `build` and `curves`.

    def network(self, outputs: int, *, takes_actions: bool = False, **shape: Any) -> Ensemble:
        """`shape` may set `members`, `layer_norm` and `hidden`."""
        codec = self.codec
        inputs = codec.input_size + takes_actions * codec.action_size
        shape = {"hidden": self.settings.hidden, **shape} | ({"hidden": ()} if self.kind == "linear" else {})
        shape |= {
            "image": codec.observation_space.shape if self.kind == "cnn" else (),
            "mask": codec.mask,
            "encoder": self.encoder,
        }
        kind: Any = "tabular" if self.tabular else "mlp"
        return Shape(kind, codec.states, inputs, outputs, **shape).build(self.bf16).to(self.device)

    def make_basis(self, choosing: bool = True) -> Basis:
        """The data under the table or the features. `choosing` is false where a given policy is evaluated."""
        if self.features:
            return DenseBasis(self.data, self.codec, self.settings.gamma, self.features, choosing)
        return TabularBasis(self.data, self.codec, self.settings.gamma)

    def typical_value(self, steps_left: float) -> float:
        """What a closed form assumes where nothing was logged, unless it is pessimistic."""
        return float(self.data.rewards.mean()) * min(steps_left, self.span)

    def make_critic(self, **shape: Any) -> Critic:
        outputs = self.codec.action_size if self.discrete else 1
        return Critic(self.network(outputs, takes_actions=not self.discrete, **shape), self.discrete)

    def blank_critic(self, layer_norm: bool = True, **shape: Any) -> Critic:
        """One that starts at 0."""
        critic = self.make_critic(layer_norm=layer_norm, **shape)
        critic.net.scale_outputs(0.0)
        return critic

    def make_actor(self, *, with_std: bool = False, **shape: Any) -> Actor:
        size = self.codec.action_size
        return Actor(self.network(size * (1 + (with_std and not self.discrete)), **shape), self.discrete, size)

    @torch.no_grad()
    def probe(self, choose: Callable[[Tensor, Tensor], Tensor], critic: Critic | None) -> dict[str, float]:
        """The standard curves, on fixed rows, for the policy that `choose`s actions from rows and observations."""
        batch, starts = self.packed.spread(self.packed.rows), self.packed.spread(self.packed.start_rows)
        distances = action_distance(choose(batch.rows, batch.observations), batch.actions)
        curves = {"policy/action_distance": float(distances.mean()) / (2 if self.discrete else self.codec.action_size)}
        if critic is None:
            return curves

        def value(rows: Tensor, observations: Tensor) -> Tensor:
            actions = choose(rows, observations)
            return critic.each(observations, actions.view(-1, 1, *actions.shape[-2:]))[:, 0]

        logged = critic(batch.observations, batch.actions)
        errors = logged - td_target(batch.rewards, batch.discounts, value(batch.rows + 1, batch.next_observations))
        return curves | {
            "value/start": self.units.decode(float(value(starts.rows, starts.observations).mean())),
            "value/logged": self.units.decode(float(logged.mean())),
            "bellman/error": self.units.scale * float(errors.square().mean().sqrt()),
        }


class Learner(Trainer[Policy]):
    """A trainer whose product is a policy: by default, its actor's most likely action."""

    actor: Actor
    critic: Critic

    def product(self) -> Policy:
        return Policy(self.codec, self.actor.net, horizon=self.horizon)

    def delivered(self) -> Policy:
        policy = self.product()
        policy.provenance, policy.support = self._records
        policy.gamma = self.settings.gamma
        return policy

    @cached_property
    def _records(self) -> tuple[Provenance, Support]:
        support = Support.of(self.data, self.codec.without_clock())
        return Provenance.of(self.source, ~self.aside), support

    def q(self, observations: Any, actions: ArrayLike) -> np.ndarray:
        """After `fit`, the learner's own critic, in reward units. It is biased, and so no evaluation."""
        return self.fitted_critic().q(observations, actions)

    def fitted_critic(self) -> FittedCritic:
        if not hasattr(self, "critic"):
            raise ValueError(f"this {type(self).__name__} has no critic")
        return FittedCritic(self.codec, self.critic.net, self.units.centre, self.units.scale, math.nan, {})

    def curves(self, product: Policy) -> dict[str, float]:
        def choose(_: Tensor, observations: Tensor) -> Tensor:
            return product.encoded_answers(observations.cpu())[-1, :, : self.codec.action_size].to(self.device)

        return self.probe(choose, getattr(self, "critic", None))
