"""All that a run needs to go on as if it had never stopped. A checkpoint also holds the policy of its moment."""

import warnings
from typing import TYPE_CHECKING, Any

from offrl_torch import storage
from offrl_torch.engine import devices
from offrl_torch.engine.run_folder import RESULT, RunFolder
from offrl_torch.engine.settings import ONCE_FIXED, LearnerSettings
from offrl_torch.nets.fitted import Fitted

if TYPE_CHECKING:
    from offrl_torch.engine.trainer import Trainer


def save(trainer: "Trainer[Any]", run: RunFolder, done: int, product: Fitted) -> None:
    tensors, description = product.stored()
    tensors |= trainer.state_dict(prefix="trainer/")
    tensors |= {f"random/{kind}": state for kind, state in devices.random_state(trainer.device).items()}
    run.save_checkpoint(done, storage.Stored(tensors, {**description, "step": done, "run": trainer.identity()}))


def restore(trainer: "Trainer[Any]", run: RunFolder) -> int:
    """Loads the newest whole checkpoint, if there is one, and returns the number of updates made."""
    stored, damaged = run.newest_checkpoint()
    if stored is None:
        return 0
    before, done = stored.description["run"], int(stored.description["step"])
    if trainer.aside.any() and not before.get("episodes set aside"):
        cure = "holdout=0" if isinstance(trainer.settings, LearnerSettings) else "independent=True"
        raise ValueError(f"cannot resume {run.path}: it was started with no episodes set aside. Pass {cure}")
    before.setdefault("start", ONCE_FIXED["start"])
    before.setdefault("net", "tabular" if before["tabular"] else "mlp")  # all that format 1 had
    for name, value in trainer.identity().items():
        if before.get(name, value) != value:  # a run may be older than a setting
            change = "" if name == "dataset" else f" ({before.get(name)}, now {value})"
            raise ValueError(f"cannot resume {run.path}: it was started with another {name}{change}")
    if done > trainer.steps:
        raise ValueError(f"cannot resume {run.path} with steps={trainer.steps}: it has made {done} already")
    for path, cause in damaged.items():
        warnings.warn(f"{cause}. It is set aside, and the run goes on from step {done}", stacklevel=1)
        path.replace(path.with_suffix(".damaged"))
    state, tensors = stored.under("trainer/"), trainer.state_dict(keep_vars=True)
    for name, tensor in tensors.items():
        if name in state or tensor.numel():  # a run may be older than a buffer that starts empty
            tensor.data = state[name].to(tensor.device)  # unlike load_state_dict, this lets a buffer have grown
    trainer.restored(done)
    devices.set_random_state(trainer.device, stored.under("random/"))
    if done < trainer.steps:  # the newest checkpoint, not a shorter run's end, is now what the folder stands for
        for stale in (run.path / RESULT, run.product(trainer.product().kind)):
            stale.unlink(missing_ok=True)
    return done
