"""The tabular models that fit the data, and the policy that does best against them (survey, section 4.7).

A model fits if, at each pair, its rewards and its moves each lose at most ε of log-likelihood against the maximum.
Rewards are Gaussian. At an unlogged pair anything within the possible range fits.
"""

from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax

from offrl_torch.linear.noise import pooled_deviation
from offrl_torch.linear.tabular import TabularBasis, TabularEquations, logits

Objective = Literal["absolute", "relative", "regret"]
BISECTIONS = 16
RESPONSES = 2  # improvements of the adversary's model in a round, from the last round's
FINAL_RESPONSES = 20
STEP = 2.0


class Model(NamedTuple):
    rewards: np.ndarray  # (S·A,)
    moves: sparse.csr_array  # (S·A, S): γ·P, without the ends


class Outcome(NamedTuple):
    """Of a policy in a model."""

    q: np.ndarray  # (S, A)
    values: np.ndarray  # (S + 1,), the last for an ended episode
    visits: np.ndarray  # (S·A,)
    value: float


class ModelSet:
    def __init__(self, basis: TabularBasis, epsilon: float, bounds: tuple[float, float]) -> None:
        data, (states, _), counts = basis.data, basis.shape, np.maximum(basis.counts, 1)
        self.basis, self.bounds, self.slack = basis, bounds, epsilon / counts
        self.best_fit = Model(basis.rewards + bounds[0] * basis.unlogged, basis.moves)
        errors = data.rewards - basis.logged(basis.rewards)
        variances = (len(data) * basis.mean(errors**2) + pooled_deviation(basis, errors) ** 2) / counts
        self.margins = np.sqrt(2 * self.slack * variances)
        ends = np.where(data.terminations, states, basis.there)
        fit = sparse.coo_array((1 / counts[basis.pairs], (basis.pairs, ends)), (basis.size, states + 1)).tocsr().tocoo()
        self.pairs, self.ends, self.probs = fit.row, fit.col, fit.data
        self.firsts = np.flatnonzero(np.diff(self.pairs, prepend=-1))
        self.reachable = np.intersect1d(ends, np.append(basis.here, states))  # where an unlogged move may lead

    def outcome(self, model: Model, policy: np.ndarray) -> Outcome:
        equations, start = TabularEquations(model.moves, policy), self.basis.start(policy)
        q = self.basis.table(equations.q(model.rewards))
        return Outcome(q, np.append((q * policy).sum(1), 0), equations.occupancy(start), float(start @ q.ravel()))

    def worst(self, model: Model, policy: np.ndarray, rival: np.ndarray | None, rounds: int) -> Model:
        """Lowers J(policy) − J(rival) from `model` on, by taking the extreme along its gradient at every pair."""
        for _ in range(rounds):
            ours = self.outcome(model, policy)
            if rival is None:
                model = self._extreme(np.ones(self.basis.size), ours.values, 0 * ours.visits, ours.values)
            else:
                theirs = self.outcome(model, rival)
                model = self._extreme(ours.visits, ours.values, theirs.visits, theirs.values)
        return model

    def tempting(self, policy: np.ndarray) -> np.ndarray:
        """The best policy when what `policy` leaves out is as good as it can be, and what it takes as bad."""
        low, high = self.bounds
        taken = policy.ravel()
        rewards = self.basis.rewards + (1 - 2 * taken) * self.margins
        rewards = np.where(self.basis.unlogged, taken * low + (1 - taken) * high, rewards)
        return self.optimal(Model(rewards, self.best_fit.moves), policy)

    def optimal(self, model: Model, policy: np.ndarray) -> np.ndarray:
        """By policy iteration from `policy`."""
        for _ in range(FINAL_RESPONSES):
            before, policy = policy, self.basis.greedy(self.outcome(model, policy).q)
            if np.array_equal(before, policy):
                break
        return policy

    def _extreme(self, ours: np.ndarray, values: np.ndarray, theirs: np.ndarray, rival_values: np.ndarray) -> Model:
        """The model that minimises Σ ours·(r + γ·P·values) − theirs·(r + γ·P·rival_values)."""
        basis, lowered = self.basis, ours >= theirs
        rewards = basis.rewards - np.sign(ours - theirs) * self.margins
        rewards = np.where(basis.unlogged, np.where(lowered, *self.bounds), rewards)
        pairs, ends, probs = self.pairs, self.ends, self.probs
        if len(known := self.reachable):
            leaks = np.where(lowered, known[values[known].argmin()], known[rival_values[known].argmax()])
            logged = pairs[self.firsts]

            def costs(at: np.ndarray, to: np.ndarray) -> np.ndarray:
                return ours[at] * values[to] - theirs[at] * rival_values[to]

            kept = tilt(probs, costs(pairs, ends), costs(logged, leaks[logged]), self.firsts, self.slack[logged])
            probs = np.append(kept, (1 - np.add.reduceat(kept, self.firsts)).clip(0))
            pairs, ends = np.append(pairs, logged), np.append(ends, leaks[logged])
        going_on = ends < basis.shape[0]
        entries = basis.discounts.max() * probs[going_on], (pairs[going_on], ends[going_on])
        return Model(rewards, sparse.csr_array(entries, basis.moves.shape))


def tilt(fit: np.ndarray, costs: np.ndarray, outside: np.ndarray, firsts: np.ndarray, slack: np.ndarray) -> np.ndarray:
    """For each run of entries that begins at one of `firsts`, the p of least cost with KL(fit ‖ p) ≤ slack.

    The optimum has p ∝ fit/(cost − ν), for a ν below every cost. If ν stops at `outside`, the cost of an outcome that
    was never seen, the slack that is left moves mass there, and p sums to less than 1.
    """
    sizes = np.diff(firsts, append=len(fit))
    least = np.minimum(np.minimum.reduceat(costs, firsts), outside)
    gaps = costs - least.repeat(sizes)
    widest = np.maximum.reduceat(gaps, firsts)
    gaps = gaps / np.where(widest > 0, widest, 1).repeat(sizes)

    def tilted(log_offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        p = fit / (gaps + np.exp(log_offsets).repeat(sizes))
        p /= np.add.reduceat(p, firsts).repeat(sizes)
        return p, np.add.reduceat(fit * np.log(fit / p), firsts)

    near, far = np.full(len(firsts), -25.0), np.full(len(firsts), 10.0)
    for _ in range(BISECTIONS):
        fits = tilted(middle := (near + far) / 2)[1] <= slack
        near, far = np.where(fits, near, middle), np.where(fits, middle, far)
    p, loss = tilted(far)
    return p * np.where((outside <= least) & (widest > 0), np.exp(loss - slack), 1).repeat(sizes)


def best_policy(models: ModelSet, objective: Objective, reference: np.ndarray, rounds: int) -> tuple[np.ndarray, float]:
    """A policy, and its worst value, improvement on `reference`, or negative regret.

    The policy plays exponential weights, with a step size for each state, against the model's responses. Its
    iterates circle a mixed solution, so the mean of their later half, weighted by visits, competes with the best one.
    """
    basis, model = models.basis, models.best_fit

    def respond(policy: np.ndarray, model: Model, times: int) -> tuple[Model, np.ndarray | None]:
        if objective != "regret":
            rival = reference if objective == "relative" else None
            return models.worst(model, policy, rival, times), rival
        rival = models.tempting(policy)
        for _ in range(RESPONSES):
            model = models.worst(model, policy, rival, times // RESPONSES)
            rival = models.optimal(model, rival)
        return model, rival

    def improvement(outcome: Outcome, model: Model, rival: np.ndarray | None) -> float:
        return outcome.value - (0 if rival is None else models.outcome(model, rival).value)

    allowed = np.ones(basis.shape) if objective == "regret" else (basis.mu > 0) + reference
    first = basis.table(logits(allowed / allowed.sum(1, keepdims=True)))
    total, average, variance = np.zeros(basis.shape), np.zeros(basis.shape), np.zeros((basis.shape[0], 1))
    policy = softmax(first, 1)
    best = -np.inf, policy
    for done in range(rounds):
        model, rival = respond(policy, model, RESPONSES)
        outcome = models.outcome(model, policy)
        best = max(best, (improvement(outcome, model, rival), policy), key=lambda pair: pair[0])
        average += (2 * done >= rounds - 1) * (basis.table(outcome.visits) + 1e-12 * policy)
        advantages = outcome.q - outcome.values[:-1, None]
        total, variance = total + advantages, variance + (policy * advantages**2).sum(1, keepdims=True)
        policy = softmax(first + STEP * total / np.sqrt(variance).clip(1e-6 * np.abs(total).max() + 1e-100), 1)

    def worth(policy: np.ndarray) -> float:
        worst, rival = respond(policy, model, FINAL_RESPONSES)
        return improvement(models.outcome(worst, policy), worst, rival)

    average /= average.sum(1, keepdims=True)
    candidates = [(policy, worth(policy)) for policy in (basis.greedy(average), average, best[1], reference)]
    return max(candidates, key=lambda candidate: candidate[1])
