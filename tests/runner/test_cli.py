"""The command line: its exit statuses, its messages and its output folder."""

import io
import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pandas as pd
import pytest
from ruamel.yaml import YAML
from typer.testing import CliRunner

from harness.cli import app
from harness.components.progress import Progress
from harness.components.shipped import shipped_suites

SUITE = """\
plugins: [mine.py]
data: {use: digits, samples: 30}
models:
  =m: {use: mlp, hidden: 16, train: {epochs: 2}}
threats:
  t: {norm: linf, eps: 0.1}
attacks: [fgsm]
"""
PLUGIN = """
import harness

def crash(task):
    raise ValueError("no luck")

def interrupt(task):
    raise KeyboardInterrupt

@harness.hookimpl
def harness_attacks():
    return {"crash": crash, "interrupt": interrupt}
"""
MISS = "expect=[{model: =m, threat: t, eps: 0.1, robust_accuracy_at_least: 0.99}]"


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "small.yaml").write_text(SUITE)
    (tmp_path / "mine.py").write_text(PLUGIN)
    return lambda *words: CliRunner().invoke(app, words, catch_exceptions=False)


def contents(folder):
    return {f.relative_to(folder): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


def test_a_run_writes_its_files_and_says_where(command, tmp_path):
    result, folder = command("run", "small.yaml"), tmp_path / "reports" / "small"
    assert result.exit_code == 0
    assert str(folder / "report.html") in result.stdout
    summary = pd.read_csv(folder / "summary.csv")
    assert f"{summary['robust_accuracy'].iloc[-1]:.1%}" in result.stdout
    assert list(summary["attack"]) == ["fgsm", "worst-case"]
    assert set(summary["model"]) == {"'=m"}
    assert len(pd.read_csv(folder / "samples.csv")) == 60
    assert {"model", "attack", "code", "severity", "message"} <= set(
        pd.read_csv(folder / "findings.csv")
    )
    record = json.loads((folder / "run.json").read_text())
    assert record["suite"]["models"]["=m"]["train"]["learning_rate"] == 0.005
    assert record["units"].keys() == {"computed", "cached", "failed"}
    assert (
        f"of which {sum(record['units'].values())} are cached"
        in command("check", "small.yaml").stdout
    )


def test_exit_statuses(command):
    assert command("run", "small.yaml", "--set", MISS).exit_code == 1
    assert command("run", "smal.yaml").exit_code == command("report", ".").exit_code == 2
    assert command("run").exit_code == command("diff", ".").exit_code == 2
    assert command("run", "small.yaml", "--device", "tpu").exit_code == 2
    failed = command("run", "small.yaml", "--set", MISS, "--set", "attacks=[crash]")
    assert failed.exit_code == 3
    assert "ValueError: no luck" in failed.stdout


def test_check_lists_every_problem_at_once(command, tmp_path, empty_cache):
    broken = SUITE.replace("0.1", "8").replace("[fgsm]", "[fsgm]")
    wide = "{use: python, factory: 'torch.nn:Linear', args: {in_features: 3, out_features: 10}}"
    broken = broken.replace("models:", f"models:\n  wide: {wide}")
    (tmp_path / "small.yaml").write_text(broken)
    result = command("check", "small.yaml")
    assert result.exit_code == 2
    assert sorted(line.split(": ")[0] for line in result.stderr.splitlines()) == [
        f"small.yaml:{line}" for line in (4, 7, 8)
    ]
    assert command("run", "small.yaml").exit_code == 2
    assert not (empty_cache / "models").exists()


def test_an_attack_that_applies_nowhere_is_an_error(command):
    assert "applies nowhere" in command("check", "small.yaml", "--set", "attacks=[art.cw]").stderr


def test_an_earlier_output_folder_is_never_damaged(command, tmp_path, monkeypatch):
    folder, run = tmp_path / "out", ("run", "small.yaml", "--out", "out")
    command(*run)
    written = contents(folder)
    (folder / "notes.txt").write_text("mine")
    earlier = contents(folder)
    assert command(*run, "--set", "attacks=[interrupt]").exit_code == 130
    assert command(*run, "--set", "attacks=[unknown]").exit_code == 2
    with monkeypatch.context() as patch:
        patch.setattr("harness.runner.render", lambda *_: 1 / 0)
        assert command(*run, "--set", "seed=1").exit_code == 3
    assert contents(folder) == earlier
    assert command(*run, "--set", "attacks=[crash]").exit_code == 3
    assert contents(folder / "previous") == written
    assert (folder / "notes.txt").read_text() == "mine"


def test_exports_never_delete_the_users_files(command, tmp_path):
    (tmp_path / "paper/npz").mkdir(parents=True)
    for name in ("npz/mine.npz", "tables.tex"):
        (tmp_path / "paper" / name).write_text("mine")
    for reports in ("[npz, latex]", "[]"):
        command("run", "small.yaml", "--out", "paper", "--set", f"reports={reports}")
    assert contents(tmp_path / "paper/npz") == {Path("mine.npz"): b"mine"}
    assert [each.read_text() for each in tmp_path.rglob("tables.tex")] == ["mine"]


def test_help_and_list_import_nothing_heavy():
    program = """
import sys
from harness.cli import app
from harness.components.progress import Progress
app(["--help"], standalone_mode=False), app(["list"], standalone_mode=False)
assert not {"torch", "art", "numpy", "pandas"} & set(sys.modules)
"""
    listing = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (listing.returncode, listing.stderr) == (0, "")
    assert "Projected gradient descent" in listing.stdout
    assert "quickstart" in listing.stdout


NARROW = """
import sys
from harness.cli import app

for words, status in [
    ("run small.yaml --out 猫", 0),
    ("check small.yaml", 0),
    ("report 猫", 0),
    ("diff 猫 猫", 0),
    ("list", 0),
    ("list min-l2", 0),
    ("--help", 0),
    ("run --help", 0),
    ("new suite 犬.yaml", 0),
    ("new plugin mine", 0),
    ("check 鳥.yaml", 2),
]:
    try:
        app(words.split())
    except SystemExit as end:
        assert end.code == status, words
    assert sys.stdout.errors == "strict"
"""


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_no_command_depends_on_an_encoding(command, tmp_path, monkeypatch, encoding):
    (tmp_path / "small.yaml").write_text(SUITE.replace("=m", "模型"), encoding="utf-8")
    monkeypatch.setenv("PYTHONIOENCODING", encoding)
    # It names each place that opens a text file in the locale's encoding.
    warning = "-X", "warn_default_encoding", "-W", "always::EncodingWarning"
    done = subprocess.run([sys.executable, *warning, "-c", NARROW], capture_output=True)
    output, errors = done.stdout.decode(encoding), done.stderr.decode(encoding)
    assert done.returncode == 0, errors
    assert "Linf" in output and r"\u6a21\u578b" in output
    assert not re.findall(r".*harness\w*/[\w/]+\.py:\d+: EncodingWarning", errors)


def test_progress_reaches_a_narrow_stream_and_leaves_it_as_it_was(monkeypatch):
    stream = io.TextIOWrapper(io.BytesIO(), "ascii")
    monkeypatch.setattr(sys, "stderr", stream)
    assert list(Progress(shown=True, subject="L∞ é").track([1], "Training")) == [1]
    assert stream.buffer.getvalue().strip() == rb"Training Linf \xe9: 1/1, done"
    assert stream.errors == "strict"


def test_list_shows_a_components_options(command):
    assert "steps: integer, default 40" in command("list", "pgd").stdout
    assert "    epochs: number, default 5" in command("list", "cnn").stdout
    assert "Did you mean 'pgd'" in command("list", "pdg").stderr


def test_the_schema_accepts_the_shipped_suites_and_no_misspelling(command, tmp_path):
    assert command("new", "suite").exit_code == 0
    assert command("new", "suite").exit_code == 2
    assert command("check", "suite.yaml").exit_code == 0
    validator = jsonschema.Draft202012Validator(
        json.loads((tmp_path / "harness.schema.json").read_text())
    )
    for path in (tmp_path / "suite.yaml", *shipped_suites().values()):
        validator.validate(YAML(typ="safe").load(path))
    for wrong in ("epochs", "epoch"), ("samples", "sample"), ("linf", "l7"):
        assert not validator.is_valid(YAML(typ="safe").load(SUITE.replace(*wrong)))
