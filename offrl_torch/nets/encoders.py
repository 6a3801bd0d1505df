"""A user's own module in front of a network. Each member of an ensemble trains its own copy of the weights."""

import copy
import hashlib
import math

import torch
from torch import Tensor, nn

PREFIX = "encoder_"


class Encoder:
    """Holds the module's code, and its first weights. It runs in evaluation mode, so that a policy is a fixed rule."""

    def __init__(self, module: nn.Module, shape: tuple[int, ...]) -> None:
        """`shape` is that of one observation."""
        if not isinstance(module, nn.Module):
            raise ValueError(f"encoder must be a torch.nn.Module, not {type(module).__name__}")
        self.module, self.shape = copy.deepcopy(module).to("cpu", torch.float32).eval(), shape
        try:
            with torch.no_grad():
                self.size = (
                    self.module(torch.zeros(2, *shape, dtype=torch.float32, device="cpu")).reshape(2, -1).shape[1]
                )
        except (RuntimeError, TypeError, AttributeError, ValueError) as error:
            raise ValueError(
                f"encoder must map a batch of observations of shape {shape} to a tensor: {error}"
            ) from error
        self.weights = dict(self.module.named_parameters()) | dict(self.module.named_buffers())
        kinds = (type(part) for part in self.module.modules())
        self.layers = [kind.__name__ for kind in kinds if kind.__module__.startswith("torch.nn")]  # to know it again

    def __deepcopy__(self, memo: object) -> Encoder:
        return self  # it is never changed

    def digest(self) -> str:
        """Of its layers and their sizes. Its first weights may well be drawn anew by a script that resumes."""
        return hashlib.sha256(
            repr((self.layers, [tuple(each.shape) for each in self.weights.values()])).encode()
        ).hexdigest()[:16]

    def attach(self, owner: nn.Module, members: int) -> None:
        """What the user froze stays frozen."""
        for index, weight in enumerate(self.weights.values()):
            stacked = weight.detach().expand(members, *weight.shape).clone()
            if weight.requires_grad:
                owner.register_parameter(f"{PREFIX}{index}", nn.Parameter(stacked))
            else:
                owner.register_buffer(f"{PREFIX}{index}", stacked)

    def apply(self, owner: nn.Module, observations: Tensor, members: int) -> Tensor:
        """From (B, O) to (E, B, features). What follows the observation, such as the step, is passed on."""
        width, encoded = math.prod(self.shape), []
        inputs, rest = observations[:, :width].unflatten(1, self.shape), observations[:, width:]
        for member in range(members):
            weights = {name: getattr(owner, f"{PREFIX}{index}")[member] for index, name in enumerate(self.weights)}
            features = torch.func.functional_call(self.module, weights, inputs)
            encoded.append(torch.cat([features.reshape(inputs.shape[0], self.size), rest], 1))
        return torch.stack(encoded)
