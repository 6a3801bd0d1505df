"""method=auto: one finding from the estimators that the data admit."""

import math
from dataclasses import replace

import numpy as np

from offrl_torch.evaluation import fitted, sampled
from offrl_torch.evaluation.case import Candidate, Case
from offrl_torch.evaluation.findings import Finding
from offrl_torch.linear.noise import Influence
from offrl_torch.trainers.fqe import FQE
from offrl_torch.trainers.model_estimator import ModelEstimator

USABLE, TRUSTED = 50, 500  # effective episodes: to stand in for a fitted estimate, and to overrule one
AS_GOOD = 1.5  # times the fitted standard error


def find(case: Case, policy: Candidate) -> tuple[Finding, dict[str, Finding]]:
    """The answer, and the findings that it was made from.

    A table or a linear class has one fitted answer. Networks give three, which err in different ways: the answer is
    their median, and their spread counts as error. Importance sampling assumes nothing about the function class, so
    with logged propensities and enough weight it takes over where it is nearly as precise, or contradicts them.
    """
    estimator = case.fit(FQE if case.codec.image else ModelEstimator, policy)  # no model is trusted to predict pixels
    answer = fitted.find(case, estimator, widen=False)
    parts = {"lstdq": answer}
    if not estimator.exact:
        facts = answer.diagnostics
        values = {"fqe": facts["network_value"], "lstdq": facts["last_layer_value"]}
        values |= {} if case.codec.image else {"model": answer.value}
        parts = {name: replace(answer, value=float(np.clip(value, *case.possible))) for name, value in values.items()}
        answer = sorted(parts.values(), key=lambda part: part.value)[(len(parts) - 1) // 2]
        unseen = (
            np.mean([(part.value - answer.value) ** 2 for part in parts.values()]) + facts.get("disagreement", 0) ** 2
        )
        answer = replace(answer, influence=Influence(answer.influence.terms, answer.influence.hidden + float(unseen)))
    if case.data.propensities is None or not case.codec.discrete:
        return answer, parts
    parts["wpdis"] = weighted = sampled.find(case, policy, "wpdis", estimator)
    ours, theirs = case.interval(answer), case.interval(weighted)
    errors = [finding.influence.standard_error(case.data.clusters) for finding in (weighted, answer)]
    size = weighted.diagnostics["effective_size"] * math.isfinite(weighted.below)
    contradicts = theirs.upper < ours.lower or theirs.lower > ours.upper
    as_precise = size >= USABLE and not estimator.tabular and errors[0] <= AS_GOOD * errors[1]
    takes_over = size >= TRUSTED if contradicts else as_precise
    if takes_over:
        below, above = max(weighted.below, answer.below), max(weighted.above, answer.above)
        return replace(weighted, below=below, above=above), parts
    gap = contradicts * (weighted.value - answer.value)  # either may be right
    return replace(answer, below=answer.below + max(-gap, 0), above=answer.above + max(gap, 0)), parts
