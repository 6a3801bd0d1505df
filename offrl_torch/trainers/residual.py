"""Minimax Bellman residual minimisation with networks, for control and for evaluation (survey, section 3.2)."""

from typing import Annotated, Literal

from pydantic import Field
from torch import Tensor

from offrl_torch.engine.acceleration import Metrics
from offrl_torch.engine.settings import Checked
from offrl_torch.objectives.bellman import minimax_bellman_loss, regression_loss


class ResidualSettings(Checked):
    form: Literal["fenchel", "helper"] = "fenchel"
    """The second network fits the Bellman error (the Fenchel dual), or the backup (the helper of Eq 13)."""
    correction: Annotated[float, Field(ge=0, le=1)] = 0.8
    """The weight of the minimax gradient's term at the next state: 1 is exact but slow, 0 is TD learning."""


def residual_loss(
    settings: ResidualSettings, values: Tensor, helped: Tensor, targets: Tensor, backups: Tensor
) -> tuple[Tensor, Metrics]:
    """Both players' losses in one, from the critic's `values` and the second network's answers, `helped`."""
    fenchel = settings.form == "fenchel"
    helper_loss = regression_loss(helped, values - targets if fenchel else targets)
    bellman = minimax_bellman_loss(
        values, targets, backups, settings.correction * (helped if fenchel else values - helped)
    )
    return bellman / 2 + helper_loss, {"loss/critic": bellman.detach(), "loss/helper": helper_loss.detach()}
