"""An update as one graph of tensor operations, with each matmul in the form that the CPU is quickest at."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import make_fx

ONEDNN_FROM = 128  # the smallest dimension at which oneDNN repays its cost per call
NARROW = 16  # a product with at most this many columns is quicker transposed


def trace(step: Callable[[], Any], device: torch.device) -> tuple[fx.GraphModule, list[Tensor]]:
    """Runs `step` once. Gives its graph, and as the graph's arguments the tensors that `step` reads and changes."""
    rules: dict[Any, Any] = {torch.ops.aten.bmm.default: _cpu_bmm} if device.type == "cpu" else {}
    module = make_fx(step, decomposition_table=rules)()
    graph, arguments = module.graph, dict[Tensor, fx.Node]()
    graph.eliminate_dead_code()
    first = next(node for node in graph.nodes if node.op != "get_attr")
    for node in graph.find_nodes(op="get_attr"):
        tensor = getattr(module, str(node.target))
        if tensor not in arguments:
            with graph.inserting_before(first):
                arguments[tensor] = graph.placeholder(f"state{len(arguments)}")
        node.replace_all_uses_with(arguments[tensor])
        graph.erase_node(node)
    return fx.GraphModule({}, graph), [tensor.detach() for tensor in arguments]


def prefers_onednn() -> bool:
    """MKL, PyTorch's default for fp32, does not use AVX-512 on AMD processors, which from Zen 5 on halves its speed."""
    cpu = torch.cpu.get_capabilities()
    zen5 = "AMD" in cpu.get("cpu_name", "") and cpu.get("avx512_vp2intersect")
    return bool(zen5) and torch.backends.mkldnn.is_available()


def _cpu_bmm(left: Tensor, right: Tensor) -> Any:
    (_, rows, inner), columns = left.shape, right.shape[2]
    if 1 < columns <= NARROW < min(rows, inner):
        return torch.bmm(right.mT, left.mT).mT.contiguous()
    if left.dtype == torch.float32 and min(rows, inner, columns) >= ONEDNN_FROM and prefers_onednn():
        # The compiler fuses the copies that oneDNN's layout needs, and the stacking, into their neighbours.
        return torch.stack([torch.ops.offrl_onednn.mm(x.contiguous(), w) for x, w in zip(left, right, strict=True)])
    return NotImplemented


def _onednn_mm(left: Tensor, right: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(left, right.T, None, "none", [], "")


_LIBRARY = torch.library.Library("offrl_onednn", "DEF")
_LIBRARY.define("mm(Tensor left, Tensor right) -> Tensor")
_LIBRARY.impl("mm", _onednn_mm, "CPU")
torch.library.register_fake("offrl_onednn::mm", lambda left, right: torch.mm(left, right), lib=_LIBRARY)
