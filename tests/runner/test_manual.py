"""Runs the manual's examples, page by page.

A block with `title="FILE"` is saved as that file. Other Python blocks and `sh` blocks are run.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from harness.cli import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUNNABLE = ("first-run", "your-model", "suites", "plugins", "long-runs", "defenses", "report")
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.M | re.S)


@pytest.mark.parametrize("name", RUNNABLE)
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    # The page has a nets.py of its own.
    monkeypatch.setitem(sys.modules, "nets", None)
    del sys.modules["nets"]
    ran = 0
    for language, title, text in BLOCK.findall((ROOT / "docs" / f"{name}.md").read_text()):
        if title:
            Path(title).write_text(text)
        elif language == "python":
            exec(text, {})
            ran += 1
        elif language == "sh":
            for program, *words in map(shlex.split, text.splitlines()):
                result = CliRunner().invoke(app, words)
                assert (program, result.exit_code) == ("harness", 0), result.output
                ran += 1
    assert ran >= 2
    for test in tmp_path.glob("test_*.py"):
        subprocess.run([sys.executable, "-m", "pytest", "-q", test], check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
