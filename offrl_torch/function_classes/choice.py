"""From `net=`, `features=` and `encoder=` to a function class."""

import math

from gymnasium.spaces import Box, Discrete

from offrl_torch.data import Dataset
from offrl_torch.data.columns import is_image
from offrl_torch.function_classes.linear import Linear
from offrl_torch.function_classes.networks import Networks

FunctionClass = Linear | Networks
FEWEST_TRANSITIONS, MOST_COLUMNS = 10_000, 128  # of logs that `auto` fits a model to


def choose(net: str, data: Dataset, has_features: bool, has_encoder: bool) -> str:
    """tabular, linear, mlp or cnn. The linear class of finite spaces, without features, is the table."""
    space = data.observation_space
    finite = isinstance(space, Discrete) and not isinstance(data.action_space, Box)
    if has_encoder:
        if isinstance(space, Discrete) or has_features or net not in ("auto", "mlp"):
            raise ValueError("an encoder goes in front of net=mlp, on Box observations and without features")
        return "mlp"
    if has_features:
        if net not in ("auto", "linear"):
            raise ValueError(f"features are for net=linear, not net={net}")
        return "linear"
    if net == "tabular" and not finite:
        raise ValueError("net=tabular needs discrete observations and discrete actions: use net=mlp or net=linear")
    if net == "cnn" and len(space.shape or ()) not in (2, 3):
        raise ValueError("net=cnn needs observations with a height and a width, and perhaps channels: use net=mlp")
    if finite and net != "mlp":
        return "tabular"
    return ("cnn" if is_image(space) else "mlp") if net == "auto" else net


def backups(given: str, kind: str, data: Dataset, has_encoder: bool) -> str:
    """model or logged."""
    space = data.observation_space
    if given == "model" and kind in ("tabular", "linear"):
        raise ValueError(f"backups=model needs a network, not net={kind}: use net=mlp")
    if given != "auto":
        return given
    control = kind == "mlp" and not has_encoder and isinstance(space, Box) and isinstance(data.action_space, Box)
    suits = (~data.terminations).sum() >= FEWEST_TRANSITIONS and math.prod(space.shape or ()) <= MOST_COLUMNS
    return "model" if control and suits else "logged"
