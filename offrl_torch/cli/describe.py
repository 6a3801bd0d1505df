"""offrl describe"""

from offrl_torch.cli import composing
from offrl_torch.cli import config as configs
from offrl_torch.evaluation.description import describe
from offrl_torch.report import terminal


def run(arguments: list[str]) -> None:
    terminal.show_description(describe(configs.dataset(composing.compose("describe", arguments))))
