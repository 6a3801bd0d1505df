"""Function classes that are fitted by gradient steps: networks, and tables for a method without a closed form."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from offrl_torch.engine import Adam, Run
from offrl_torch.nets import Actor, Critic, Dynamics, Encoder
from offrl_torch.nets.ensembles import MLP, Ensemble, Shape, cpu_has_bf16, frozen_copy

MODEL_SAMPLE = 1 << 18  # transitions that set a model's scales and limits
BF16_FROM = 256  # the width at which bf16 was compared with fp32


class Networks:
    """Makes a method's networks and optimisers. Checkpoints hold each under its `name`."""

    def __init__(self, run: Run, kind: str, encoder: Encoder | None, matches_in_bf16: bool) -> None:
        self.run, self.problem, self.kind, self.encoder = run, run.problem, kind, encoder
        self.settings = run.settings
        self.packed = run.problem.packed
        self.choose_precision(matches_in_bf16 and min(self.settings.hidden) >= BF16_FROM)

    def choose_precision(self, suits_bf16: bool) -> None:
        """Of the networks that are made from now on."""
        pays = suits_bf16 and self.problem.device.type == "cpu" and cpu_has_bf16()
        self.bf16 = pays if self.settings.precision == "auto" else self.settings.precision == "bf16"

    def network(
        self, name: str, outputs: int, *, takes_actions: bool = False, zero: bool = False, **shape: Any
    ) -> Ensemble:
        """`zero` starts its outputs at 0. `shape` may set `members`, `layer_norm` and `hidden`."""
        codec = self.problem.codec
        shape = {"hidden": self.settings.hidden, **shape} | ({"hidden": ()} if self.kind == "linear" else {})
        shape |= {"mask": codec.mask, "encoder": self.encoder}
        shape["image"] = codec.observation_space.shape if self.kind == "cnn" else ()
        kind: Any = "tabular" if self.kind == "tabular" else "mlp"
        inputs = codec.input_size + takes_actions * codec.action_size
        net = Shape(kind, codec.states, inputs, outputs, **shape).build(self.bf16).to(self.problem.device)
        return self.run.keep(name, net.scale_outputs(0.0) if zero else net)

    def critic(self, name: str, *, zero: bool = True, layer_norm: bool = True, **shape: Any) -> Critic:
        discrete = self.problem.discrete
        outputs = self.problem.codec.action_size if discrete else 1
        net = self.network(name, outputs, takes_actions=not discrete, zero=zero, layer_norm=layer_norm, **shape)
        return Critic(net, discrete)

    def actor(self, name: str, *, with_std: bool = False, **shape: Any) -> Actor:
        """`with_std` gives continuous actions a learned standard deviation, which `draw` and `log_prob` need."""
        discrete, size = self.problem.discrete, self.problem.codec.action_size
        return Actor(self.network(name, size * (1 + (with_std and not discrete)), **shape), discrete, size)

    def dynamics(self, members: int, net: Callable[[Shape], MLP] = MLP) -> Dynamics:
        if self.kind == "linear":
            raise ValueError("the pessimistic linear model is PSPI's linear program: use pspi, or net=mlp")
        problem, packed = self.problem, self.problem.untimed
        terminal = packed.rows[torch.from_numpy(problem.data.terminations.nonzero()[0][:1024])]
        sample = packed.batch(torch.cat([packed.spread(packed.rows, MODEL_SAMPLE).rows, terminal]))
        model = Dynamics(problem.codec.states, sample, self.settings.hidden, members, problem.gamma, problem.units, net)
        self.run.keep("dynamics", model.net)
        return model

    def target[Net: (Actor, Critic, Ensemble)](self, name: str, source: Net) -> Net:
        """A copy that takes no gradients."""
        copy = frozen_copy(source)
        self.run.keep(name, copy if isinstance(copy, Ensemble) else copy.net)
        return copy

    def parameter(self, name: str, values: Tensor) -> nn.Parameter:
        return self.run.keep(name, nn.Parameter(values.to(self.problem.device)))

    def adam(self, name: str, *trained: nn.Module | nn.Parameter, lr: float, **options: Any) -> Adam:
        """With `decay_steps`, the learning rate falls to 0 along a half cosine. `Adam` has the other options."""
        return self.run.keep(name, Adam(*trained, lr=lr, **options))
