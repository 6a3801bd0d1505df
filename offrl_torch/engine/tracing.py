"""An update as one graph of tensor operations, with each matmul sent to the faster library."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import make_fx

ONEDNN_FROM = 128  # the smallest dimension at which oneDNN repays its cost per call


def trace(step: Callable[[], Any], device: torch.device) -> fx.GraphModule:
    """Runs `step` once. The graph reads and changes the same tensors as `step` does."""
    rules: dict[Any, Any] = {}
    if device.type == "cpu" and prefers_onednn():
        rules[torch.ops.aten.bmm.default] = _onednn_bmm
    return make_fx(step, decomposition_table=rules)()


def prefers_onednn() -> bool:
    """MKL, PyTorch's default for fp32, does not use AVX-512 on AMD processors. oneDNN does."""
    cpu = torch.cpu.get_capabilities()
    return torch.backends.mkldnn.is_available() and "AMD" in cpu.get("cpu_name", "") and bool(cpu.get("avx512_f"))


def _onednn_bmm(left: Tensor, right: Tensor) -> Any:
    if left.dtype != torch.float32 or min(*left.shape[1:], right.shape[2]) < ONEDNN_FROM:
        return NotImplemented
    linear = torch.ops.mkldnn._linear_pointwise
    return torch.stack([linear(x.contiguous(), w.T, None, "none", [], "") for x, w in zip(left, right, strict=True)])
