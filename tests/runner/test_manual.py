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

import harness
import warm
from harness.cli import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
SOURCES = ("harness", "plugins", "suites", "benchmarks", "examples", "tests")
RUNNABLE = (
    "first-run",
    "your-model",
    "rejection",
    "suites",
    "findings",
    "plugins",
    "long-runs",
    "defenses",
    "report",
    "recipes",
    "access",
    "certificates",
    "smoothing",
)
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.M | re.S)


@pytest.mark.parametrize("name", RUNNABLE)
def test_the_examples_run(name, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    # The page has a nets.py of its own.
    monkeypatch.setitem(sys.modules, "nets", None)
    del sys.modules["nets"]
    ran, blocks = 0, BLOCK.findall((ROOT / "docs" / f"{name}.md").read_text())
    if any("corruptions" in text for _, title, text in blocks if title):
        request.getfixturevalue("imagecorruptions")
    for language, title, text in blocks:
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
        warm.output_of("-m", "pytest", "-q", test)


def test_the_readmes_suite_is_valid(tmp_path):
    (text,) = (text for _, title, text in BLOCK.findall(PAGES[0].read_text()) if title)
    (tmp_path / "demo.yaml").write_text(text)
    result = CliRunner().invoke(app, ["check", str(tmp_path / "demo.yaml")])
    assert result.exit_code == 0, result.output


def resolves(target, anchor):
    if not (anchor and target.exists()):
        return target.exists()
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", target.read_text()), re.M)
    return anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        assert resolves(page.parent / file if file else page, anchor), f"{file}#{anchor}"


def test_pages_that_the_source_names_exist():
    files = (file for folder in SOURCES for file in (ROOT / folder).rglob("*"))
    named = [
        (file, page, anchor)
        for file in files
        if file.suffix in (".py", ".yaml", ".template")
        for page, anchor in re.findall(r"\b(docs/[\w/-]+\.md)#?([\w-]*)", file.read_text("utf-8"))
    ]
    assert named
    assert [each for each in named if not resolves(ROOT / each[1], each[2])] == []


@pytest.mark.parametrize("package", [harness, harness.search, harness.reporting])
def test_every_public_name_exists_and_is_in_its_part_of_the_manual(package):
    parts = (ROOT / "docs/api.md").read_text().split("\n## ")
    (part,) = (each for each in parts if each.startswith(f"`{package.__name__}`"))
    assert all(getattr(package, name) is not None for name in package.__all__)
    assert set(package.__all__) - set(re.findall(r"`(\w+)[`(.]", part)) == set()


def test_the_part_for_reports_needs_no_torch():
    program = "import sys; sys.modules['torch'] = None; from harness.reporting import *"
    subprocess.run([sys.executable, "-c", program], check=True)
