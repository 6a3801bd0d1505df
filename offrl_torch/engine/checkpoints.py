"""All that a run needs to go on as if it had never stopped. A checkpoint also holds the policy of its moment."""

import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from offrl_torch import storage
from offrl_torch.engine import devices, migrations
from offrl_torch.engine.run_folder import RunFolder
from offrl_torch.nets import Fitted

HELD_OUT = "episodes set aside"  # a key of stored runs


class State:
    """Tensors and modules, under the names that a method gave them."""

    def __init__(self) -> None:
        self.step = 0  # of the checkpoint that was opened
        self.stored: dict[str, Tensor] = {}  # its tensors, until they are restored
        self.recorded: dict[str, Tensor] = {}  # saved too, but a method reads them from `stored` itself
        self._kept: dict[str, nn.Module | Tensor] = {}
        self._random: dict[str, Tensor] = {}
        self._damaged: dict[Path, str] = {}

    def keep[Kept: nn.Module | Tensor](self, name: str, value: Kept) -> Kept:
        """Saves `value` in checkpoints. It must change in place, and in a resumed run it has its stored numbers."""
        if name in self._kept:
            raise ValueError(f"two parts of this method are both named {name!r}")
        self._kept[name] = value
        self._load(_flat(name, value))
        return value

    def tensors(self) -> dict[str, Tensor]:
        return {key: tensor for name, value in self._kept.items() for key, tensor in _flat(name, value).items()}

    def save(self, folder: RunFolder, done: int, output: Fitted, identity: dict[str, Any], on: torch.device) -> None:
        tensors, description = output.stored()
        tensors |= {f"state/{name}": tensor for name, tensor in (self.tensors() | self.recorded).items()}
        tensors |= {f"random/{kind}": state for kind, state in devices.random_state(on).items()}
        folder.save_checkpoint(done, storage.Stored(tensors, {**description, "step": done, "run": identity}))

    def open(self, folder: RunFolder, identity: dict[str, Any]) -> None:
        """Reads the newest whole checkpoint, if there is one."""
        stored, self._damaged = folder.newest_checkpoint()
        if stored is None:
            return
        before, self.stored = migrations.checkpoint(stored)
        if identity[HELD_OUT] and not before[HELD_OUT]:
            cure = "holdout=0" if "holdout" in identity else "independent=True"
            raise ValueError(f"cannot resume {folder.path}: it was started with no episodes held out. Pass {cure}")
        if "imagined_states" in self.stored:
            raise ValueError(
                f"cannot resume {folder.path}: its model-based learner has been replaced. Its policy still opens: to "
                "go on from it, train with that policy as the reference and objective=relative, in a new folder"
            )
        if identity.get("backups") == "model" and before.get("backups", "logged") == "logged":
            raise ValueError(f"cannot resume {folder.path}: it was started without a model. Pass backups=logged")
        for name, value in identity.items():
            if before.get(name, value) != value:  # a run may be older than a setting
                change = "" if name == "dataset" else f" ({before.get(name)}, now {value})"
                raise ValueError(f"cannot resume {folder.path}: it was started with another {name}{change}")
        self.step, self._random = int(stored.description["step"]), stored.under("random/")

    def restore(self, folder: RunFolder, steps: int, device: torch.device) -> None:
        """Loads everything again, which undoes whatever the method did while its updates were skipped."""
        if self.step > steps:
            raise ValueError(f"cannot resume {folder.path} with steps={steps}: it has made {self.step} already")
        for path, cause in self._damaged.items():
            warnings.warn(f"{cause}. It is set aside, and the run goes on from step {self.step}", stacklevel=1)
            path.replace(path.with_suffix(".damaged"))
        if self.step:
            self._load(self.tensors())
            devices.set_random_state(device, self._random)
        self.stored = {}

    def _load(self, tensors: dict[str, Tensor]) -> None:
        for name, tensor in tensors.items() if self.stored else ():
            if name in self.stored:
                tensor.data = self.stored[name].to(tensor.device, copy=True)  # this lets a buffer have grown
            elif tensor.numel():  # a run may be older than a buffer that starts empty
                raise ValueError(f"cannot resume this run: its checkpoint has no {name}")


def _flat(name: str, value: nn.Module | Tensor) -> dict[str, Tensor]:
    return {name: value} if isinstance(value, Tensor) else value.state_dict(prefix=f"{name}.", keep_vars=True)
