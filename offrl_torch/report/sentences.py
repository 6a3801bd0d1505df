"""An estimate in words, for the terminal and the page alike."""

from offrl_torch.evaluation.estimate import Estimate
from offrl_torch.evaluation.findings import Interval
from offrl_torch.evaluation.tuning import Tuning

VERDICTS = {
    "better": "{} is better than the logged policy",
    "worse": "{} is worse than the logged policy",
    "cannot tell": "The data cannot tell whether {} is better than the logged policy",
}


def interval(estimate: Estimate) -> Interval:
    return Interval(estimate.value, estimate.lower, estimate.upper)


def verdict(estimate: Estimate, name: str | None = None) -> str:
    subject = "this policy" if name is None else f"the best candidate, {name},"
    sentence, (value, lower, upper) = VERDICTS[estimate.verdict].format(subject), estimate.difference
    return f"{sentence[0].upper()}{sentence[1:]}: the difference is {value:+.4g} ({lower:+.4g} to {upper:+.4g})."


def tuning(found: Tuning) -> list[str]:
    unproved = "No candidate is shown to beat the logged policy, so the logs give no ground to replace it."
    return [unproved] * (found.verdict != "better") + failures(found.failed)


def failures(causes: dict[str, str]) -> list[str]:
    return [f"{name} failed: {cause}" for name, cause in causes.items()]


def question(estimate: Estimate, joint_level: float | None = None) -> str:
    steps = f"the first {estimate.horizon:,} steps" if estimate.horizon else "an episode with no time limit"
    level = f"hold together {100 * joint_level:.4g}%" if joint_level else f"hold {100 * estimate.level:.4g}%"
    return (
        f"A value is the return of {steps}, discounted by gamma={estimate.gamma:g}, judged on {estimate.episodes:,} "
        f"episodes. Intervals are meant to {level} of the time, and are {estimate.basis}."
    )
