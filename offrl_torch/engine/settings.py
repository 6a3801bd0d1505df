"""The settings that every trainer has. A method's own are in its file."""

import difflib
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, ValidationError

GAMMA, LEVEL = 0.99, 0.95
Share = Annotated[float, Field(gt=0, le=1)]
Widths = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]
Defaults = dict[Literal["discrete", "actor", "tabular"], dict[str, Any]]
CODE = ("features", "encoder")  # what every trainer takes beside its settings
ONCE_FIXED = {"holdout": 0, "start": "logged", "independent": True}  # what stored runs from before these settings did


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
            if fault["type"] != "extra_forbidden":
                raise ValueError(f"{name}={values.get(name)!r} is not valid: {fault['msg'].lower()}") from None
            raise unknown_setting(name, list(cls.model_fields)) from None

    @classmethod
    def among(cls, values: dict[str, Any]) -> Self:
        """From those of the values that it knows."""
        return cls.parse({name: values[name] for name in cls.model_fields if name in values})

    @classmethod
    def documented(cls) -> list[tuple[str, Any, str]]:
        """Each setting's name, default and meaning. One that only changes a default keeps its parent's meaning."""
        parents = [parent.model_fields for parent in reversed(cls.__mro__) if issubclass(parent, Checked)]
        about = {name: field.description for fields in parents for name, field in fields.items() if field.description}
        return [
            (name, field.get_default(call_default_factory=True), about[name])
            for name, field in cls.model_fields.items()
        ]


class Settings(Checked):
    gamma: Annotated[float, Field(ge=0, le=1)] = GAMMA
    """The discount. 1 needs every episode to terminate."""
    seed: Annotated[NonNegativeInt, Field(lt=2**32)] = 0
    """The same seed, data and machine give the same result."""
    steps: PositiveInt = 100_000
    """The number of updates."""
    net: Literal["auto", "tabular", "linear", "mlp", "cnn"] = "auto"
    """The function class. auto is tabular for discrete states and actions, cnn for images, and else mlp."""
    hidden: Widths = (256, 256)
    """The widths of the hidden layers."""
    batch_size: PositiveInt = 256
    """Transitions in one update."""
    device: str = "auto"
    """auto, cpu, cuda or mps. Another GPU is cuda:N, typed as device.name=cuda:N."""
    compile: Literal["auto"] | bool = "auto"
    """auto compiles when the run is long enough to repay it and a compiler works."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """Of the hidden layers' products. auto is bf16 on CPUs that have it, for methods shown to lose nothing."""


class LearnerSettings(Settings):
    holdout: Annotated[float, Field(ge=0, lt=1)] = 0.2
    """The share of episodes that is set aside, so that the policy can be judged on data that it never saw."""
