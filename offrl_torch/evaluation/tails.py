"""What episodes that were cut would have gone on to earn, and with that the logged policy's own value."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Discrete

from offrl_torch.engine.settings import CODE
from offrl_torch.evaluation import fitted
from offrl_torch.evaluation.case import Candidate, Case
from offrl_torch.evaluation.findings import Finding
from offrl_torch.linear.noise import Influence, influence
from offrl_torch.trainers.estimator import Estimator
from offrl_torch.trainers.lstdq import LSTDQ

ROWS = 12_000  # from which a tail's critic is fitted, where it is not a table
LIGHT = 0.15  # up to this share of the value, random features will do


class Tails(NamedTuple):
    values: np.ndarray  # γ·v(s′), for each member of a mixture and each of the case's cuts
    influence: Influence  # of the critic's error, on the value of a whole episode
    below: float
    above: float


def tails(case: Case, policy: Candidate, critic: Estimator | None = None, light: bool = False) -> Tails:
    """By LSTDQ, unless a critic is given that was fitted to the case's data."""
    data, part, share = case.data, case, case.tail_share
    if not len(case.cuts):
        return Tails(np.zeros((1, 0)), Influence(np.zeros(data.num_episodes), 0.0), 0.0, 0.0)
    if critic is None:
        if not (case.codec.states and case.codec.discrete) and len(data) > ROWS:
            part = case.about(data.select(np.arange(0, data.num_episodes, 1 + len(data) // ROWS)))
        free = not case.settings.keys() & CODE and case.settings.get("net", "auto") == "auto"
        own: dict[str, Any] = {"net": "linear", **dict.fromkeys(CODE)} if light or (free and share < LIGHT) else {}
        critic = part.fit(LSTDQ, policy, **own)
    rows, steps = case.steps.rows[case.cuts], case.steps.steps[case.cuts] + 1
    values = [case.state_values(critic, at, data.next_observations[rows], steps) for at in range(critic.pi.members)]

    solution, (below, above) = critic.solutions[-1], fitted.reach(part, critic)[:2]
    terms, hidden = spread = influence(critic.basis, 0 * solution.start_values, solution.stages())
    if part is not case:  # twice, because this error and that of the logged steps go together
        terms, hidden = np.zeros(data.num_episodes), 2 * spread.standard_error(part.data.clusters) ** 2
    most = share * float(np.ptp(case.possible))
    scaled = Influence(share * terms, share**2 * hidden)
    return Tails(case.question.gamma * np.stack(values), scaled, min(below, most), min(above, most))


def logged(case: Case) -> Finding:
    """The mean of the logged episodes' returns, with their tails."""
    if case.logged is None:
        data, zeros = case.data, np.zeros(len(case.data), int)
        merged = replace(data, actions=zeros, action_space=Discrete(1), action_labels=zeros[:1], schema=None)
        rest = tails(case.about(merged), lambda states: np.ones((len(states), 1)), light=True)  # one action, one policy
        rewards = data.rewards[case.steps.rows]
        rewards[case.cuts] += rest.values[0]
        sums, alone = case.steps.whole(rewards, weighted=False), 0.0 if data.clusters.any() else np.inf
        spread = Influence(sums.terms + rest.influence.terms, rest.influence.hidden)
        case.logged = Finding(sums.value, spread, rest.below + alone, rest.above + alone)
    return case.logged
