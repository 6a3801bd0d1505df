"""Minimax weight learning (survey, section 6.2): the weights whose flow no critic finds unbalanced."""

from torch import Tensor

from offrl_torch.base import Estimator
from offrl_torch.data import Batch
from offrl_torch.engine import Metrics
from offrl_torch.function_classes import Networks
from offrl_torch.nets import Critic, Kernel
from offrl_torch.objectives.weights import flow_violation, kernel_loss
from offrl_torch.policies import TargetPolicy
from offrl_torch.solvers.evaluation import PolicyEvaluation, Value
from offrl_torch.trainers.fqe import TDSettings, TemporalDifference
from offrl_torch.trainers.mql import DiscriminatorSettings

WIDTHS = (64, 64)
FORBIDDING = 1e4
CORRECTION = 0.3  # the weight of the next state in the weights' gradient. Any has the same rest point, and 1 is slow
Pair = tuple[Tensor, Tensor]


class MWLSettings(DiscriminatorSettings, TDSettings):
    pass


class WeightObjective(TemporalDifference):
    """Weights give the right value if Q^π is among their discriminators, and nothing in their own loss knows the
    reward. So in the closed form the discriminators are the last layer of a TD critic, trained beside them."""

    def build_rivals(self, networks: Networks) -> list[Critic]:
        """The networks that are trained with the weights."""
        raise NotImplementedError

    def weight_loss(self, batch: Batch, pair: Pair, following: Pair, starts: Pair) -> Tensor:
        """From the logged pairs, and the policy's at the next observations and at as many start states."""
        raise NotImplementedError

    def closed_form(self, fit: PolicyEvaluation) -> Value:
        return sum(solution.weighted_value for solution in fit.solutions) / len(fit.solutions), {}

    def build(self, networks: Networks, policy: TargetPolicy) -> list[Critic]:
        if not self.problem.discrete:  # a deterministic policy's weights are spikes, which a critic must not use
            self.damping = FORBIDDING
        self.w = networks.critic("weights", hidden=WIDTHS)  # less 1, which is the logs' own weight
        trained, steps = [self.w, *self.build_rivals(networks)], networks.run.steps
        self.weight_optimiser = networks.adam("weight_optimiser", *trained, lr=self.settings.lr, decay_steps=steps)
        return [*super().build(networks, policy), *trained]

    def update(self, batch: Batch) -> Metrics:
        metrics, starts = super().update(batch), self.problem.packed.sample_starts(len(batch.rows))
        following = batch.next_observations, self.pi.draw_last(batch.rows + 1)
        first = starts.observations, self.pi.draw_last(starts.rows)
        loss = self.weight_loss(batch, (batch.observations, batch.actions), following, first)
        return metrics | {"loss/weights": self.weight_optimiser.minimise(loss)}


class FlowViolation(WeightObjective):
    """max_f (E_d0[f(s, π)]/H + E[w·(γ·f(s′, π) − f(s, a))])², where H is the effective horizon."""

    def build_rivals(self, networks: Networks) -> list[Critic]:
        if self.settings.discriminator == "kernel":
            self.kernel = Kernel(self.problem.codec, self.settings.seed, self.problem.device)
            self.more_layers = (self.kernel.layer,)
            return []
        self.f = networks.critic("discriminator", hidden=WIDTHS)
        return [self.f]

    def weight_loss(self, batch: Batch, pair: Pair, following: Pair, starts: Pair) -> Tensor:
        weights, horizon = 1 + self.w(*pair)[0], self.problem.effective_horizon
        if self.settings.discriminator == "kernel":
            changes = batch.discounts[:, None] * self.kernel(*following) - self.kernel(*pair)
            return kernel_loss(self.kernel(*starts) / horizon + weights[:, None] * changes)
        values, onward = self.f(*pair)[0], batch.discounts * self.f(*following)[0]
        violation = flow_violation(self.f(*starts)[0], weights.detach(), onward - values, horizon)
        return values.square().mean() / 2 - violation + (weights * (CORRECTION * onward - values).detach()).mean()


class MWL(Estimator):
    algo, schema, objective = "mwl", MWLSettings, FlowViolation
