"""Policies that are written down: a constant, or a rule over the observations as they were logged."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Rule:
    """Its function gets a data frame for a table, and otherwise a batch in the structure of the observation space."""

    function: Callable[[Any], Any]

    def __call__(self, observations: Any) -> Any:
        return self.function(observations)


class Typed(str):
    """An action as typed on a command line: a label, or else the parts of an action with spaces between them."""


@dataclass(frozen=True)
class Always:
    action: Any


def always(action: Any) -> Always:
    """The policy that takes this action everywhere: a label, or a continuous action in the logs' units."""
    return Always(action)


def rule(function: Callable[[Any], Any]) -> Rule:
    """`function` gives an action for each row, or a mapping from labels to their probabilities."""
    if not callable(function):
        raise ValueError(f"a rule must be a function of observations, not {type(function).__name__}")
    return Rule(function)
