"""PyTorch's Adam, as a module: its state is saved with the trainer's, and its step can be traced."""

import math

import torch
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.optim.adam import adam


class Adam(nn.Module):
    def __init__(self, *modules: nn.Module, lr: float, decay_steps: int | None = None) -> None:
        """With `decay_steps`, the rate falls to 0 along a half cosine."""
        super().__init__()
        self.lr, self.decay_steps = lr, decay_steps
        self.weights: list[Tensor] = [weight for module in modules for weight in module.parameters()]
        self.means = self._buffers_like("mean", self.weights)
        self.squares = self._buffers_like("square", self.weights)
        self.counts = self._buffers_like("count", [weight.new_zeros(()) for weight in self.weights])

    def minimise(self, loss: Tensor) -> Tensor:
        """Takes one step down `loss` in this optimiser's weights alone, and returns the loss."""
        gradients = [gradient.contiguous() for gradient in torch.autograd.grad(loss, self.weights)]
        # One fused kernel when run directly. Under tracing, plain operations that the compiler fuses with the rest.
        traced = get_proxy_mode() is not None
        lr: float | Tensor = self.lr
        if self.decay_steps:
            lr = self.lr / 2 * (1 + (self.counts[0] * (math.pi / self.decay_steps)).cos())
        with torch.no_grad():
            adam(
                *(self.weights, gradients, self.means, self.squares, [], self.counts),
                foreach=False,
                fused=not traced,
                differentiable=traced,
                lr=lr,
                beta1=0.9,
                beta2=0.999,
                eps=1e-8,
                weight_decay=0.0,
                amsgrad=False,
                maximize=False,
            )
        return loss.detach()

    def _buffers_like(self, name: str, tensors: list[Tensor]) -> list[Tensor]:
        buffers = [torch.zeros_like(tensor) for tensor in tensors]
        for index, buffer in enumerate(buffers):
            self.register_buffer(f"{name}{index}", buffer)
        return buffers
