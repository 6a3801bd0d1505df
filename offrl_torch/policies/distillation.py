"""One network that picks the same actions as a mirror's sum of many, so that acting costs one pass."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from offrl_torch.data import Packed
from offrl_torch.engine import Adam
from offrl_torch.nets import Categorical
from offrl_torch.nets.ensembles import FORBIDDEN, Ensemble, frozen_copy
from offrl_torch.policies.cloning import CLONING_LR

ROWS_AT_ONCE = 2048
MOST_STEPS, ATTEMPTS = 1500, 3
BATCH = 128  # of logged states, and again of mixed ones
MIXES_A_STEP = 12  # that the sum is asked about
FARTHEST_MIX = 0.3  # of the way to another logged state
SPREAD = 6.0  # that the sum's logits are scaled to, whatever the step size was
FOCUS = 0.2  # the share of logged states that a later attempt draws from the mistakes
TOLERANCE = 0.1  # of a random action's regret


def distilled(
    critic: Ensemble, packed: Packed, cached: Tensor, logits_at: Callable[[Iterable[Tensor]], Tensor], budget: int
) -> Ensemble | None:
    """The network, or None if it is not `faithful` at the logged states, where the sum's logits are `cached`.

    It learns at logged states and between them, starting from the features of the last critic.
    """
    steps, device, count = min(budget, MOST_STEPS), cached.device, len(cached)
    student = frozen_copy(critic).scale_outputs(0.0).requires_grad_()
    pairs = torch.randint(count, (2, MIXES_A_STEP * steps), device=device)
    shares = FARTHEST_MIX * torch.rand(pairs.shape[1], 1, device=device) * (not student.shape.states)

    def mixed(chosen: Tensor) -> Tensor:
        own, other = map(packed.states, pairs[:, chosen])
        return own.lerp(other, shares[chosen])

    between = logits_at(map(mixed, torch.arange(len(shares), device=device).split(BATCH)))
    scale = SPREAD / between.var(-1, correction=0).mean().sqrt().clamp(min=1e-12)
    logged = torch.randint(count, (steps, BATCH), device=device)
    for attempt in range(ATTEMPTS):
        optimiser = Adam(student, lr=CLONING_LR / (1 + attempt), decay_steps=steps)
        for rows, chosen in zip(logged, torch.randint_like(logged, len(between)), strict=True):
            states, logits = torch.cat([packed.states(rows), mixed(chosen)]), [cached[rows], between[chosen]]
            wanted = student.allowing(scale * torch.cat(logits), states).softmax(-1)
            optimiser.minimise(
                Categorical(student.allowing(SPREAD * student(states)[0], states)).bc_loss(wanted).mean()
            )
        choices, regrets = _choices_and_regrets(student, packed, cached)
        if faithful(choices, regrets):
            return student.requires_grad_(False)
        lost = regrets.gather(1, choices[:, None])[:, 0].cpu().double()
        edges = (FOCUS * lost / lost.sum() + (1 - FOCUS) / count).cumsum(0)
        logged = torch.searchsorted(edges[:-1], torch.rand(steps, BATCH, dtype=edges.dtype)).to(device)
    return None


def faithful(choices: Tensor, regrets: Tensor) -> bool:
    """Whether the choices lose less than samples of the policy do, and far less than random actions.

    An action's regret is how far its logit is below the best. It is squared, so that a rare blunder counts.
    """
    allowed = regrets < -FORBIDDEN / 2
    squares = (regrets * allowed).square()
    sampled, random = ((-regrets).softmax(-1) * squares).sum(), (squares.sum(-1) / allowed.sum(-1)).sum()
    return bool(squares.gather(1, choices[:, None]).sum() <= sampled.minimum(TOLERANCE**2 * random))


@torch.no_grad()
def _choices_and_regrets(student: Ensemble, packed: Packed, cached: Tensor) -> tuple[Tensor, Tensor]:
    regrets = torch.empty_like(cached)  # filled in place: kept pieces would pin each pass's scratch memory
    choices = regrets.new_empty(len(regrets), dtype=torch.long)
    for rows in torch.arange(len(regrets), device=regrets.device).split(ROWS_AT_ONCE):
        states = packed.states(rows)
        logits = student.allowing(cached[rows], states)
        choices[rows] = student.allowing(student(states)[0], states).argmax(-1)
        regrets[rows] = logits.amax(-1, keepdim=True) - logits
    return choices, regrets
