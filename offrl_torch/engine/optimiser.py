"""PyTorch's fused Adam, as a module: its state is saved with the run's, and its step can be traced."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn


def _step(
    weights: list[Tensor],
    gradients: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    count: Tensor,
    lr: Tensor,
    beta2: float,
) -> None:
    gradients = [gradient.contiguous() for gradient in gradients]
    torch._fused_adam_(
        *(weights, gradients, means, squares, [], [count] * len(weights)),
        lr=lr,
        beta1=0.9,
        beta2=beta2,
        eps=1e-8,
        weight_decay=0.0,
        amsgrad=False,
        maximize=False,
    )


# As an operator of its own, the compiler calls the kernel in place. Given the kernel, it would copy every tensor twice.
_LIBRARY = torch.library.Library("offrl", "DEF")
_LIBRARY.define(
    "adam(Tensor(a!)[] weights, Tensor[] gradients, Tensor(b!)[] means, Tensor(c!)[] squares, Tensor count, Tensor lr,"
    " float beta2) -> ()"
)
_LIBRARY.impl("adam", _step, "CompositeExplicitAutograd")
torch.library.register_fake("offrl::adam", lambda *tensors: None, lib=_LIBRARY)


class Adam(nn.Module):
    count: Tensor

    def __init__(
        self,
        *trained: nn.Module | nn.Parameter,
        lr: float,
        decay_steps: int | None = None,
        warm_up: int = 0,
        beta2: float = 0.999,
    ) -> None:
        """The rate rises from 0 over `warm_up` steps. With `decay_steps`, it falls to 0 along a half cosine."""
        super().__init__()
        self.warm_up, self.beta2 = warm_up, beta2
        self.weights: list[Tensor] = [
            weight for each in trained for weight in (each.parameters() if isinstance(each, nn.Module) else [each])
        ]
        self.means, self.squares = self._moments("mean"), self._moments("square")
        self.register_buffer("count", self.weights[0].new_zeros(()))
        self.lr, self.decay_steps = self.count.new_tensor(lr), decay_steps

    def minimise(self, loss: Tensor) -> Tensor:
        """Takes one step down `loss` in this optimiser's weights alone, and returns the loss."""
        self.descend(self.gradients(loss))
        return loss.detach()

    def gradients(self, loss: Tensor) -> Sequence[Tensor]:
        return torch.autograd.grad(loss, self.weights)

    def descend(self, gradients: Sequence[Tensor]) -> None:
        lr = self.lr
        with torch.no_grad():
            if self.decay_steps:
                lr = lr * (self.count * (math.pi / 2 / self.decay_steps)).cos().square()
            if self.warm_up:
                lr = lr * ((self.count + 1) / self.warm_up).clamp(max=1)
            torch.ops.offrl.adam(self.weights, gradients, self.means, self.squares, self.count.add_(1), lr, self.beta2)

    def _moments(self, name: str) -> list[Tensor]:
        moments = [torch.zeros_like(weight) for weight in self.weights]
        for index, moment in enumerate(moments):
            self.register_buffer(f"{name}{index}", moment)
        return moments
