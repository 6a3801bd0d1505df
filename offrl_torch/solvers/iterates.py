"""Which of a run's iterates to deploy: the one with the best pessimistic return in the models.

Approximate mirror steps do not always improve, and they evaluate a noisy policy from scattered states. Here each
candidate acts as it would when deployed, for whole episodes.
"""

import math

import torch
from torch import Tensor

from offrl_torch.engine import TrainingProblem
from offrl_torch.nets import Actor, Ensemble, soft_update
from offrl_torch.policies.mirror import History
from offrl_torch.policies.rollout_mirror import ROLLOUT, RolloutActor
from offrl_torch.solvers.penalties import LOST, Penalty, known

CANDIDATES, FINALISTS = 24, 4
STANDARD_ERRORS = 2.0  # by which an iterate must beat the first
SLACK = 0.25  # by which a candidate may exceed the budget, or the last iterate where that does
LAG = 4  # the rounds that an excess may take to show
DISAGREEMENT_COST = 0.00625  # for each unit of β, as a share of the rewards above the floor
UNDISCOUNTED_FROM = 0.99  # a γ this high stands in for an episode's plain return
LENGTH = 1000  # of an episode whose time limit the logs do not show
NEGLIGIBLE = 1e-3  # a discounted probability of going on
AFFORDABLE = 1 / 8  # the longest episode, as a share of the steps of the run's own rollouts


class Iterates:
    def __init__(self, policy: RolloutActor, critic: Ensemble, penalty: Penalty, floor: float) -> None:
        self.policy, self.critic, self.penalty, self.problem = policy, critic, penalty, policy.problem
        self.actors = policy.run.keep("candidate_actors", History(policy.actor.net))
        self.critics = policy.run.keep("candidate_critics", History(critic))
        # Each iterate's excess over the budget, and whether it is a candidate.
        self.record = policy.run.keep("iterate_record", torch.zeros(0, 2, device=self.problem.device))
        self.floor = floor / self.problem.effective_horizon  # of one step
        self.gamma, self.length = _episode(self.problem)
        share = self.length / (ROLLOUT * policy.count)
        self.repeats = min(max(round(AFFORDABLE / 4 / share), 1), 16)
        self.wanted = share <= AFFORDABLE and getattr(policy.settings, "output", "greedy") == "greedy"

    def offer(self, excess: Tensor) -> None:
        """Called before each step, with the iterate's excess over the budget. It keeps some evenly spaced ones."""
        steps, every = self.policy.round - self.policy.warm_up, math.ceil(self.policy.count / CANDIDATES)
        if self.wanted and steps >= 0:
            self._record(excess, keep=steps % every == 0)

    @torch.no_grad()
    def choose(self) -> None:
        """The best few meet again in fresh rollouts. The first iterate stays unless one is clearly ahead."""
        if not self.wanted or not (last := len(self.actors)):
            return
        self._record(self.record[-1, 0], keep=True)
        excess, kept = self.record.T
        soon = torch.cat([excess, excess[-1].expand(LAG)]).unfold(0, LAG + 1, 1).amax(1)[kept > 0]
        eligible = (soon <= excess[-1].clamp(min=0) + SLACK).nonzero()[:, 0]
        count = self.penalty.models.members * math.ceil(self.policy.settings.batch_size / 64)
        leaders = eligible[self.returns(eligible.tolist(), count).mean(1).argsort(descending=True)[:FINALISTS]]
        finalists = sorted({0, *leaders.tolist(), last})
        gains = (returns := self.returns(finalists, 4 * count)) - returns[0]
        best = int(gains.mean(1).argmax())
        clear = gains[best].mean() > STANDARD_ERRORS * gains[best].std() / gains.shape[1] ** 0.5
        for net, kept in ((self.policy.actor.net, self.actors), (self.critic, self.critics)):
            soft_update(net, kept.members().member(finalists[best] if clear else 0), 1.0)

    def returns(self, candidates: list[int], count: int) -> Tensor:
        """(candidates, episodes), with the same starts and members for all."""
        actor, packed = self.policy.actor, self.problem.packed
        actors = Actor(self.actors.members(candidates), actor.discrete, actor.action_size)
        starts = (packed.sample(count, packed.start_rows).observations for _ in range(self.repeats))
        return torch.cat([self._episodes(actors, each.expand(len(candidates), -1, -1)) for each in starts], 1)

    def _record(self, excess: Tensor, keep: bool) -> None:
        self.record.data = torch.cat([self.record, torch.stack([excess, excess.new_tensor(keep)])[None]])
        if keep:
            self.actors.append(self.policy.actor.net)
            self.critics.append(self.critic)

    def _episodes(self, actors: Actor, states: Tensor) -> Tensor:
        """A rollout that leaves the models gets the floor's reward from then on."""
        shape, beta = states.shape[:2], self.penalty.beta
        inside = states.new_ones(shape.numel())  # the discounted probability that it goes on within the models
        steps, floors, gains, excess = states.new_zeros(4, shape.numel())
        left = (self.gamma ** torch.arange(self.length)).cumsum(0).tolist()  # the discounted steps, by how many remain
        for after in reversed([0, *left[:-1]]):
            step = self.penalty.models.step(states.flatten(0, 1), actors(states).mode().flatten(0, -2))
            going_on, stays = self.gamma * inside * step.continuing, known(step) | (not beta)
            steps += inside
            floors += inside + after * going_on * ~stays
            gains += inside * (step.rewards - self.floor)
            excess += inside * (step.disagreement - 1).clamp(0, LOST)
            states, inside = step.next_observations.view(*shape, -1), going_on * stays
            if inside.max() < NEGLIGIBLE:
                break
        charges = (beta * DISAGREEMENT_COST * excess / steps).clamp(max=1) * gains.clamp(min=0)
        return (self.floor * floors + gains - charges).view(shape)


def _episode(problem: TrainingProblem) -> tuple[float, int]:
    """The discount and the length of the episodes that the candidates are compared in."""
    data, gamma, horizon = problem.data, problem.gamma, problem.horizon
    length = math.ceil(5 * problem.effective_horizon)
    if gamma < UNDISCOUNTED_FROM:
        return gamma, horizon or math.ceil(5 / (1 - gamma))
    longest = int(data.episode_lengths.max())
    shows_limit = longest >= problem.effective_horizon and data.truncations[data.row_steps + 1 == longest].any()
    return 1.0, horizon or min(longest if shows_limit else math.inf, max(length, LENGTH))
