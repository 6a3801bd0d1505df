"""The machine's limit: the product of one hidden layer, again and again, by the library that OPTION names."""

import race
import torch

_, _, option = race.arguments()
x, weight = torch.randn(2, race.BATCH, race.HIDDEN), torch.randn(2, race.HIDDEN, race.HIDDEN)
if option == "bf16":
    x, weight = x.bfloat16(), weight.bfloat16()
operations = 2.0 * x.numel() * race.HIDDEN
if option == "onednn":
    rows = x.flatten(0, 1)
    race.serve(lambda: torch.ops.mkldnn._linear_pointwise(rows, weight[0], None, "none", [], ""), 1, operations)
else:
    out = torch.empty_like(x)
    race.serve(lambda: torch.bmm(x, weight, out=out), 1, operations)
