"""Runs the manual's examples."""

import re
import shlex
import sys
from pathlib import Path

import pytest

import offrl_torch as offrl
from offrl_torch.cli import config, main

ROOT = Path(__file__).parents[1]
every_page = pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@every_page
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks(page, "python"):
        exec(block, names)
    for line in "".join(blocks(page, "sh")).splitlines():
        monkeypatch.setattr(sys, "argv", shlex.split(line, comments=True))
        assert main() == 0, line
    for command, line in re.findall(r"(?:offrl |scripts/)(train|evaluate)\S* (.*)", "".join(blocks(page, "bash"))):
        chosen = config.compose(command, shlex.split(line, comments=True))
        if command == "train":
            getattr(offrl, chosen["algo"]["trainer"]).schema.parse(config.settings(chosen, "algo"))


@every_page
def test_links(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target
