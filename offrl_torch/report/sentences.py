"""An estimate in words, for the terminal and the page alike."""

import math

from offrl_torch.evaluation.estimate import Estimate
from offrl_torch.evaluation.intervals import Interval
from offrl_torch.selection.tuning import Tuning

VERDICTS = {
    "better": "{} is better than {}",
    "worse": "{} is worse than {}",
    "cannot tell": "The data cannot tell whether {} is better than {}",
}
LOGGED, OTHER = "the logging policy", "the policy that it is compared with"
MOST_SHARES = 12


def number(value: float, form: str = ".4g") -> str:
    return format(value, form) if math.isfinite(value) else "open"


def references(estimate: Estimate) -> dict[str, Interval]:
    return {LOGGED: estimate.logged} | ({OTHER: estimate.against} if estimate.against else {})


def shares(estimate: Estimate) -> str:
    """The most common actions first. Labels are quoted, which also shows any control character as text."""
    taken = sorted((item for item in estimate.action_shares.items() if item[1]), key=lambda item: -item[1])
    parts = [f"{label!r} ({share:.1%})" for label, share in taken[:MOST_SHARES]]
    parts += [f"and {len(taken) - MOST_SHARES} rarer ones"] * (len(taken) > MOST_SHARES)
    return f"Its actions at the logged states: {', '.join(parts)}." if parts else ""


def interval(estimate: Estimate) -> Interval:
    return Interval(estimate.value, estimate.lower, estimate.upper)


def verdict(estimate: Estimate, name: str | None = None) -> str:
    subject = "this policy" if name is None else f"the best candidate, {name},"
    sentence = VERDICTS[estimate.verdict].format(subject, OTHER if estimate.against else LOGGED)
    value, lower, upper = (number(each, "+.4g") for each in estimate.difference)
    found = f"{sentence[0].upper()}{sentence[1:]}: the difference is {value} ({lower} to {upper})."
    return f"{found} A verdict is withheld, for the first reason below." if estimate.withheld else found


def tuning(found: Tuning) -> list[str]:
    unproved = "No candidate is shown to beat the logging policy, so the logs give no ground to replace it."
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
