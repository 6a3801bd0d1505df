import shlex
import sys

import pytest

from offrl_torch.cli import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `offrl ...` in an empty folder, and gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["offrl", *shlex.split(line)])
        return main(), *capsys.readouterr()

    return run
