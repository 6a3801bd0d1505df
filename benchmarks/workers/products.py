"""The product of one hidden layer, by which the machine's matrix-multiply limit is measured."""

from collections.abc import Callable

import torch


def product(option: str, batch: int, width: int) -> tuple[Callable[[], object], float]:
    """A call that makes it in fp32, in bf16 or through onednn, and the operations in that call."""
    x, weight = torch.randn(2, batch, width), torch.randn(2, width, width)
    if option == "bf16":
        x, weight = x.bfloat16(), weight.bfloat16()
    operations, rows, out = 2.0 * x.numel() * width, x.flatten(0, 1), torch.empty_like(x)
    if option == "onednn":
        return lambda: torch.ops.mkldnn._linear_pointwise(rows, weight[0], None, "none", [], ""), operations
    return lambda: torch.bmm(x, weight, out=out), operations
