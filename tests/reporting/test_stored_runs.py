"""An output folder of each released format must open in every later release. Never edit them."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import harness
import toys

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


def test_format_2_opens_with_report_and_diff(tmp_path, caplog):
    folder = shutil.copytree(FORMATS / "format-2", tmp_path / "run")
    results = harness.Results.open(folder)
    assert results.headline["robust_accuracy"].tolist() == [4 / 12, 0, 1 / 12, 1 / 12]
    assert results.adversarial_images(results.trials[0]).shape == (12, 1, 6, 6)
    (page,) = harness.report(folder)
    assert "33.3%" in page.read_text()
    assert not caplog.text
    assert harness.diff(folder, FORMATS / "format-2").exit_status == 0


def test_format_2_opens_with_seeds_curves_proofs_poses_and_metrics(tmp_path, caplog):
    folder = shutil.copytree(FORMATS / "format-2-every-table", tmp_path / "run")
    results = harness.Results.open(folder)
    assert set(results.tables) >= {"certificates", "parameters", "recipe_comparisons", "_metrics"}
    assert results["recipes"].query("threat == 'pose'")["mean"].tolist() == [9 / 16] * 2
    proved = results.headline.query("threat == 'linf'")["certified_accuracy"]
    assert proved.tolist() == [2 / 8, 0, 1 / 8, 2 / 8]
    (page,) = harness.report(folder)
    assert "Training curves" in page.read_text() and "12.5% ± 17.7" in page.read_text()
    assert not caplog.text
    assert harness.diff(folder, FORMATS / "format-2-every-table").exit_status == 0


def test_keys_that_format_1_lacked_are_a_change_only_if_they_are_set(folder, run):
    def changes(**overrides):
        models = {"a": toys.linear(), "b": toys.linear(seed=1)}
        images, labels = toys.labelled(12)
        suite = toys.suite(["fgsm"], models, (images, labels), eps=[0.01, 0.02])
        new = run(suite, overrides=overrides)
        both = harness.diff(folder, new).changes + harness.diff(new, folder).changes
        return {each for each in both if each.startswith(("data", "models", "threats", "attacks"))}

    assert changes() == changes(**{"data.first_label": 0}) == set()
    assert changes(**{"models.a.check_setup": False}) == {
        "models.a.check_setup: added",
        "models.a.check_setup: removed",
    }


@pytest.mark.parametrize(("written", "same"), [("../sets/d.npz", True), ("other/d.npz", False)])
def test_a_path_that_format_1_made_absolute_is_no_change(written, same):
    old = harness.Results.open(FORMATS / "format-1")

    def with_path(path):
        suite = old.record["suite"] | {"data": old.record["suite"]["data"] | {"path": path}}
        return replace(old, record=old.record | {"suite": suite})

    assert (not harness.diff(with_path("/home/sets/d.npz"), with_path(written)).changes) == same


def test_a_newer_format_gets_a_clear_message(folder):
    record = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps(record | {"format_version": 99}))
    with pytest.raises(harness.InputError, match=r"format 99.*Upgrade"):
        harness.report(folder)
    with pytest.raises(harness.InputError, match=r"format 99.*Upgrade"):
        harness.run("quickstart", out=folder)
