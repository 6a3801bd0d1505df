"""The mirror step for a table or a linear class, where the sum of the critics is one more linear function."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.special import softmax

from offrl_torch.function_classes import Linear
from offrl_torch.nets import Coefficients, FittedCritic, Policy, anchored
from offrl_torch.nets.linear import thetas
from offrl_torch.policies.cloning import start_weights
from offrl_torch.policies.mirror import MirrorDescent


class LinearMirror(MirrorDescent):
    """`probs` is π_k at every state of the basis. Its critics are coefficients, in the user's reward units."""

    critic: np.ndarray

    def __init__(self, linear: Linear) -> None:
        self.basis, run, settings = linear.policy_basis(), linear.run, linear.settings
        super().__init__(run, Coefficients.holding(np.zeros((1, self.basis.size))))
        if not self.problem.discrete and settings.output != "greedy":
            raise ValueError("a linear policy over continuous actions is greedy: use output=greedy, or net=mlp")
        if self.problem.horizon and settings.output == "mixture":
            raise ValueError("with a horizon, a closed form gives its last iterate: use output=last, or net=mlp")
        run.steps = min(run.steps, settings.rounds)
        if not self.history:
            first = np.zeros(self.basis.size)
            if settings.start != "uniform":
                first = self.basis.clone(start_weights(self.problem, settings.start))
            self.history.append(Coefficients.holding(first[None]))
        self._first = softmax(self.basis.table(thetas(self.history.members())[0]), 1)
        self._sum(run.state.step)

    def rounds(self) -> Iterator[int]:
        yield from range(self.run.steps)

    def step(self, critic: np.ndarray, decay: float = 1.0) -> None:
        if self.run.replaying:
            return
        values = critic / self.problem.units.scale
        self._scale_eta(self._gap(values), self.run.done)
        change = decay * float(self.eta) * self._bounded(values)
        if self.settings.output == "mixture" or len(self.history) == 1:
            self.history.append(Coefficients.holding(change[None]))
        else:  # only the sum matters
            thetas(self.history.members())[-1] += change
        self._sum(self.run.done)

    def output(self) -> Policy:
        members = thetas(self.history.members()) if self.settings.output == "mixture" else self._logits[None]
        facts = {"output": self.settings.output, "seed": self.settings.seed, "anchor": self.anchor}
        return self.basis.softmax_policy(members, **facts)

    def fitted_critic(self) -> FittedCritic:
        return self.basis.critic(self.critic[None], value=math.nan, diagnostics={})

    def curves(self, output: Policy) -> dict[str, float]:
        return self.basis.curves(self.critic, self.probs)

    def _sum(self, rounds: int) -> None:
        members = thetas(self.history.members())
        self._logits = anchored(members[0], members[1:].sum(0), rounds, self.anchor)
        self.probs = softmax(self.basis.table(self._logits), 1)

    def _gap(self, critic: np.ndarray) -> float:
        """Under an even blend of π_1 and π_k, so that it neither fades as π_k settles nor follows unlogged actions."""
        variances = _variances(self.basis.table(critic), (self._first + self.probs) / 2)
        return float(np.sqrt(self.basis.logged_masses @ variances))

    def _bounded(self, critic: np.ndarray) -> np.ndarray:
        return critic


class TableMirror(LinearMirror):
    def _gap(self, critic: np.ndarray) -> float:
        """The median over the states that offer a choice: one catastrophe in the logs must not stall the others."""
        mu, visits = self.basis.table(self.basis.constant), self.basis.logged_masses
        gaps = np.sqrt(_variances(self.basis.table(critic), mu / visits[:, None].clip(1e-30)))
        shares = (visits * ((mu > 0).sum(1) > 1))[order := gaps.argsort()].cumsum()
        return float(gaps[order[(shares < shares[-1] / 2).sum()]])

    def _bounded(self, critic: np.ndarray) -> np.ndarray:
        """The advantage, clipped to within 1/η, as mirror descent's guarantee needs |η·f| ≤ 1.

        Unlike a network's, an exact critic's penalty on a rarely logged action is steep enough to make steps
        overshoot. It can even sink below the value of an unlogged action, so those always take the lower limit.
        """
        values, logged = self.basis.table(critic), self.basis.table(self.basis.constant) > 0
        unlogged, limit = ~logged & logged.any(1, keepdims=True), 1 / float(self.eta)
        probs = softmax(np.where(unlogged, -np.inf, self.basis.table(self._logits)), 1)
        advantages = values - (probs * values).sum(1, keepdims=True)
        return np.where(unlogged, -limit, advantages.clip(-limit, limit)).ravel()


def _variances(values: np.ndarray, probs: np.ndarray) -> np.ndarray:
    return (probs * (values - (probs * values).sum(1, keepdims=True)) ** 2).sum(1)
