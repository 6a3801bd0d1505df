"""Opens what a run gave: from its own file, a checkpoint or the run's folder."""

import os
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch import nn

from offrl_torch import storage
from offrl_torch.data.exported import Exported
from offrl_torch.engine.run_folder import RunFolder
from offrl_torch.nets import Fitted, FittedCritic, Policy
from offrl_torch.nets.features import FeatureFunction, Features
from offrl_torch.nets.linear import LinearCritic, LinearPolicy


def load_policy(
    path: str | os.PathLike[str], features: FeatureFunction | None = None, encoder: nn.Module | None = None
) -> Policy:
    """From a saved policy, a checkpoint or a run folder. An unfinished run gives its newest checkpoint's.

    Code is never stored, so a policy that was fitted on your own `features` function or `encoder` needs it again.
    The encoder gives only the code: its trained weights are in the file.
    """
    policy = _load(path, Policy, LinearPolicy, features, encoder)
    if policy.gamma is None and (checkpoints := RunFolder(path).checkpoints()):  # before format 4 only they record it
        with suppress(storage.DamagedError):
            policy.gamma = storage.load(checkpoints[-1]).description["run"].get("gamma")
    return policy


def open_policy(policy: Any) -> Any:
    """A policy itself, or from the path of an ONNX file or of what `load_policy` opens."""
    if not isinstance(policy, str | os.PathLike):
        return policy
    if not (path := Path(policy).expanduser()).exists():
        raise ValueError(f"{policy} does not exist. A policy must be a Policy, a path, a model or a function")
    return Exported(path) if path.suffix.lower() == ".onnx" else load_policy(policy)


def load_critic(
    path: str | os.PathLike[str], features: FeatureFunction | None = None, encoder: nn.Module | None = None
) -> FittedCritic:
    """As `load_policy`, for what an estimator fits."""
    return _load(path, FittedCritic, LinearCritic, features, encoder)


def _load[Loaded: Fitted](
    path: str | os.PathLike[str],
    plain: type[Loaded],
    linear: type[Loaded],
    function: FeatureFunction | None,
    encoder: nn.Module | None,
) -> Loaded:
    stored = _read(path, plain.kind)
    if plain.kind not in stored.description:
        raise ValueError(f"{path} holds no {plain.kind}")
    if "features" in stored.description:
        return linear.restore(stored, features=Features.restore(stored, function, encoder))
    return plain.restore(stored, encoder)


def _read(path: str | os.PathLike[str], kind: str) -> storage.Stored:
    run = RunFolder(path)
    for file in (run.path, run.output(kind)):
        if file.is_file():
            return storage.load(file)
    stored, damaged = run.newest_checkpoint()
    if stored is None:
        raise ValueError(f"{path} holds no {kind} and no checkpoint" if run.path.exists() else f"{path} does not exist")
    for cause in damaged.values():
        warnings.warn(f"{cause}. This is the {kind} of step {stored.description['step']}", stacklevel=1)
    return stored
