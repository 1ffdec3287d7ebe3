"""An output folder of each released format must open in every later release. Never edit them."""

import json
import shutil
from pathlib import Path

import pytest

import harness

FORMATS = Path(__file__).with_name("stored_runs")


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FORMATS / "format-1", tmp_path / "run")


def test_format_1_opens_with_report_and_diff(folder, caplog):
    results = harness.Results.open(folder)
    assert results.headline["robust_accuracy"].tolist() == [4 / 12, 0, 5 / 12, 1 / 12]
    assert results.adversarial_images(results.trials[0]).shape == (12, 1, 6, 6)
    (page,) = harness.report(folder)
    assert harness.reporting.percent(results.headline["robust_accuracy"].max()) in page.read_text()
    assert not caplog.text
    assert harness.diff(folder, FORMATS / "format-1").exit_status == 0


def test_a_newer_format_gets_a_clear_message(folder):
    record = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps(record | {"format_version": 99}))
    with pytest.raises(harness.InputError, match=r"format 99.*Upgrade"):
        harness.report(folder)
    with pytest.raises(harness.InputError, match=r"format 99.*Upgrade"):
        harness.run("quickstart", out=folder)
