"""Runs the manual's examples."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import offrl_torch as offrl
from offrl_torch.cli import composing, config, main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
WITH_EXAMPLES = [page for page in PAGES if re.search(r"^```(python|sh)$|^offrl ", page.read_text("utf-8"), re.M)]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks(page, "python"):
        exec(block, names)
    for line in "".join(blocks(page, "sh")).splitlines():
        monkeypatch.setattr(sys, "argv", shlex.split(line, comments=True))
        assert main() == 0, line
    for command, line in re.findall(
        r"(?:offrl |scripts/)(train|evaluate|tune)\S* (?!-m )(.*)", "".join(blocks(page, "bash"))
    ):
        chosen = composing.compose(command, shlex.split(line, comments=True))
        if command == "train":
            getattr(offrl, chosen["algo"]["trainer"]).parse(config.settings(chosen, "algo"))


def test_links():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            linked = page.parent / target if target else page
            assert linked.exists(), target
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.M) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], anchor


def test_the_guide_adds_a_method_in_one_trainer_file_and_one_config(tmp_path):
    page, package = ROOT / "docs/adding-a-method.md", tmp_path / "offrl_torch"
    shutil.copytree(ROOT / "offrl_torch", package)
    shutil.copytree(ROOT / "configs", package / "configs")
    (package / "trainers/rwr.py").write_text(blocks(page, "python")[0], "utf-8")
    (package / "configs/algo/rwr.yaml").write_text(blocks(page, "yaml")[0])
    (tmp_path / "logs.csv").write_text("action,reward\n" + "0,0\n0,0\n0,0\n1,1\n" * 50)
    line = "algo=rwr algo.temperature=0.5 steps=300 out=run dataset=file dataset.path=logs.csv dataset.ends=terminated"
    script = "from offrl_torch.cli import main; raise SystemExit(main('train'))"
    subprocess.run([sys.executable, "-c", script, *line.split()], cwd=tmp_path, check=True)
    assert offrl.load_policy(tmp_path / "run").act({}) == 1  # a clone takes 0


def test_the_reference_has_every_public_name_and_the_present_settings(capsys):
    assert not [name for name in offrl.__all__ if f"`{name}" not in (ROOT / "docs/api.md").read_text("utf-8")]
    runpy.run_path(str(ROOT / "scripts/settings_page.py"), run_name="__main__")
    assert (ROOT / "docs/settings.md").read_text("utf-8") == capsys.readouterr().out, (
        "rewrite it: see docs/development.md"
    )
