"""The settings of `evaluate` and `rank`, apart from an estimator's own."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt, field_validator

from offrl_torch.engine.settings import LEVEL, Checked, config

UNBOUNDED = (float("inf"), float("-inf"))


class EvaluationSettings(Checked):
    gamma: Annotated[float, Field(ge=0, le=1)] = config("fitting")["gamma"]
    """The discount. A trained policy's default is its own."""
    horizon: PositiveInt | None = None
    """Count only the first steps of an episode."""
    level: Annotated[float, Field(gt=0, lt=1)] = LEVEL
    """The confidence level."""
    reward_range: tuple[float | None, float | None] = (None, None)
    """The least and the most that one step can pay, which bound what lies outside the logs. Either may be null."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """The same seed, data and machine give the same result."""
    interval: Literal["approximate", "bernstein"] = "approximate"
    """bernstein gives importance sampling a proved interval, from logged propensities."""
    bandwidth: NonNegativeFloat = 0.0
    """For importance sampling, the noise that is added to a continuous policy's actions, in half ranges."""
    independent: bool = False
    """States that the policy never saw these data, whatever its record says."""

    @field_validator("reward_range", mode="before")
    @classmethod
    def _open_ends(cls, given: Any) -> Any:
        if isinstance(given, list | tuple):
            return [None if end in UNBOUNDED else end for end in given]
        return (None, None) if given is None else given
