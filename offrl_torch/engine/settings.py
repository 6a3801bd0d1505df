"""The settings that every trainer has. A method's own are in its file."""

import difflib
from functools import cache
from importlib.resources import files
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError

LEVEL = 0.95
Share = Annotated[float, Field(gt=0, le=1)]
Widths = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]
CASES = ("default", "discrete", "tabular", "linear", "neural", "neural_continuous", "model_backups")
CODE = ("features", "encoder")  # what every trainer takes beside its settings


@cache
def config(name: str) -> dict[str, Any]:
    """A file of configs/, which is the one place for its settings' defaults."""
    return yaml.safe_load((files("offrl_torch.configs") / f"{name}.yaml").read_bytes())


def for_cases(values: dict[str, Any], cases: tuple[str, ...]) -> dict[str, Any]:
    """A setting may hold a value for each of CASES. The last of the given cases that it names applies."""
    found = dict(values)
    for name, value in values.items():
        if isinstance(value, dict):
            if "default" not in value or not value.keys() <= {*CASES}:
                raise ValueError(
                    f"{name}={value} is not valid: it needs a default, and may name {', '.join(CASES[1:])}"
                )
            found[name] = value[[case for case in ("default", *cases) if case in value][-1]]
    return found


def unknown_setting(name: str, known: list[str]) -> ValueError:
    close = difflib.get_close_matches(name, known, 1)
    hint = f"did you mean {close[0]!r}?" if close else f"the settings are {', '.join(dict.fromkeys(known))}"
    return ValueError(f"unknown setting {name!r}: {hint}")


class Checked(BaseModel):
    """Named values that refuse unknown names and senseless values in one plain sentence."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @classmethod
    def parse(cls, values: dict[str, Any]) -> Self:
        try:
            return cls(**values)
        except ValidationError as error:
            fault = error.errors()[0]
            name = str(fault["loc"][0])
            if fault["type"] == "missing":
                raise ValueError(f"{name} has no default: give it, or add it to the method's config") from None
            if fault["type"] != "extra_forbidden":
                raise ValueError(f"{name}={values.get(name)!r} is not valid: {fault['msg'].lower()}") from None
            raise unknown_setting(name, list(cls.model_fields)) from None

    @classmethod
    def among(cls, values: dict[str, Any]) -> Self:
        """From those of the values that it knows."""
        return cls.parse({name: values[name] for name in cls.model_fields if name in values})


class Settings(Checked):
    gamma: Annotated[float, Field(ge=0, le=1)] = config("fitting")["gamma"]
    """The discount. 1 needs a horizon, or every episode to terminate."""
    seed: Annotated[NonNegativeInt, Field(lt=2**32)] = config("fitting")["seed"]
    """The same seed, data and machine give the same result."""
    horizon: PositiveInt | None = None
    """Count only an episode's first steps, so that a policy depends on the step. Estimators take the policy's."""
    steps: PositiveInt | None = 100_000
    """The number of updates."""
    net: Literal["auto", "tabular", "linear", "mlp", "cnn"] = "auto"
    """The function class. auto is tabular for discrete states and actions, cnn for images, and else mlp."""
    hidden: Widths = (256, 256)
    """The widths of the hidden layers."""
    batch_size: PositiveInt = 256
    """Transitions in one update."""
    device: str = "auto"
    """auto, cpu, cuda or mps. Another GPU is cuda:N, typed as device.name=cuda:N."""
    compile: Literal["auto"] | bool = config("fitting")["compile"]
    """auto compiles when the run is long enough to repay it and a compiler works."""
    precision: Literal["auto", "fp32", "bf16"] = config("fitting")["precision"]
    """Of the hidden layers' products. auto is bf16 on CPUs that have it, for methods shown to lose nothing."""


class LearnerSettings(Settings):
    holdout: Annotated[float, Field(ge=0, lt=1)] = config("learning")["holdout"]
    """The share of episodes that is held out, so that the policy can be judged on data that it never saw."""


class CriticSettings(Checked):
    lr: PositiveFloat
    """The critic's first learning rate. Every rate falls to 0, so that the last iterate is not a noisy one."""
    target_rate: Share
    """The rate of the target critic's soft updates."""


class CorrectionSettings(Checked):
    correction: Annotated[float, Field(ge=0, le=1)]
    """The weight of the minimax gradient's term at the next state: 1 is unbiased but slow, 0 is TD learning."""
