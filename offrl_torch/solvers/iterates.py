"""Which of a run's iterates to deploy: the one with the best pessimistic return in the models.

Approximate mirror steps do not always improve, and they evaluate a noisy policy from scattered states.
"""

import math

import torch
from torch import Tensor

from offrl_torch.nets import Actor, Ensemble, soft_update
from offrl_torch.policies.mirror import History
from offrl_torch.policies.rollout_mirror import ROLLOUT, RolloutActor
from offrl_torch.solvers.episodes import ModelEpisodes

CANDIDATES, FINALISTS = 24, 4
STANDARD_ERRORS = 2.0  # by which an iterate must beat the first
SLACK = 0.25  # by which a candidate may exceed the budget, or the last iterate where that does
LAG = 4  # the rounds that an excess may take to show
AFFORDABLE = 1 / 8  # the longest episode, as a share of the steps of the run's own rollouts


class Iterates:
    def __init__(self, policy: RolloutActor, critic: Ensemble, episodes: ModelEpisodes) -> None:
        self.policy, self.critic, self.episodes = policy, critic, episodes
        self.actors = policy.run.keep("candidate_actors", History(policy.actor.net))
        self.critics = policy.run.keep("candidate_critics", History(critic))
        # Each iterate's excess over the budget, and whether it is a candidate.
        self.record = policy.run.keep("iterate_record", torch.zeros(0, 2, device=policy.problem.device))
        share = len(episodes.weights) / (ROLLOUT * policy.count)
        self.repeats = min(max(round(AFFORDABLE / 4 / share), 1), 16)
        self.wanted = share <= AFFORDABLE and getattr(policy.settings, "output", "greedy") == "greedy"

    def offer(self, excess: Tensor) -> None:
        """Called before each step, with the iterate's excess over the budget. It keeps some evenly spaced ones."""
        steps, every = self.policy.round - self.policy.warm_up, math.ceil(self.policy.count / CANDIDATES)
        if steps == 0 or (self.wanted and steps > 0):  # a run that is extended may come to want the first
            self._record(excess, keep=steps % every == 0)

    @torch.no_grad()
    def choose(self) -> None:
        """The best few meet again in fresh rollouts. The first iterate stays unless one is clearly ahead.

        At first they sample their actions, which exposes one that succeeds only by less than the models' errors.
        """
        if not self.wanted or not (last := len(self.actors)):
            return
        self._record(self.record[-1, 0], keep=True)
        excess, kept = self.record.T
        soon = torch.cat([excess, excess[-1].expand(LAG)]).unfold(0, LAG + 1, 1).amax(1)[kept > 0]
        eligible = (soon <= excess[-1].clamp(min=0) + SLACK).nonzero()[:, 0]
        count = self.episodes.models.members * math.ceil(self.policy.settings.batch_size / 64)
        sampled = self.returns(eligible.tolist(), count, sampled=True)
        leaders = eligible[sampled.mean(1).argsort(descending=True)[:FINALISTS]]
        finalists = sorted({0, *leaders.tolist(), last})
        gains = (returns := self.returns(finalists, 4 * count)) - returns[0]
        # A few disasters of the first iterate would swell the standard error, so the gains are also tried without them.
        clear = _clear(gains) | _clear(gains.minimum(gains.quantile(0.9, 1, keepdim=True)))
        rounding = 1e-5 * returns.abs().max()
        means = torch.where(clear | (gains >= -rounding).all(1), gains.mean(1), -math.inf)
        # Of those that tie in every episode, the latest has learned the most about states off their common path.
        chosen = finalists[int((means >= means.max() - rounding).nonzero().max())]
        for net, kept in ((self.policy.actor.net, self.actors), (self.critic, self.critics)):
            soft_update(net, kept.members().member(chosen), 1.0)

    def returns(self, candidates: list[int], count: int, sampled: bool = False) -> Tensor:
        """(candidates, episodes), with the same starts and members for all."""
        actor = self.policy.actor
        actors = Actor(self.actors.members(candidates), actor.discrete, actor.action_size)

        def act(states: Tensor, step: int) -> Tensor:
            pi = self.policy.about(actors(states)[0].flatten(0, -2))
            return pi.sample().clamp(-1, 1) if sampled else pi.mode()

        return torch.cat([self.episodes.returns(act, len(candidates), count) for _ in range(self.repeats)], 1)

    def _record(self, excess: Tensor, keep: bool) -> None:
        self.record.data = torch.cat([self.record, torch.stack([excess, excess.new_tensor(keep)])[None]])
        if keep:
            self.actors.append(self.policy.actor.net)
            self.critics.append(self.critic)


def _clear(gains: Tensor) -> Tensor:
    return gains.mean(1) > STANDARD_ERRORS * gains.std(1) / gains.shape[1] ** 0.5
