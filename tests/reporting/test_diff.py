import subprocess
import sys

import pytest
from typer.testing import CliRunner

import harness
import toys
from harness.cli import app


@pytest.fixture
def folder(run, tmp_path):
    def of(name, *arguments, overrides=(), plugins=(), **keywords):
        suite = toys.suite(*arguments, **keywords)
        return str(run(suite, out=tmp_path / name, overrides=overrides, plugins=plugins).folder)

    return of


def diff(*folders):
    return CliRunner().invoke(app, ["diff", *folders])


def test_a_significant_drop_exits_1_and_a_rise_does_not(folder):
    masked = toys.Through(before=harness.search.round_to_8_bits)
    before, after = folder("a", ["fgsm"], masked), folder("b", ["fgsm", "strongest"])
    found = diff(before, after)
    assert found.exit_code == 1 and "Significant drop: m, t 0.02" in found.output
    assert "attacks.strongest: added" in found.output
    assert "models.m.weights or code" in found.output
    fallen = toys.boundary_distances(toys.linear(), toys.labelled()[0]) < 0.02
    (drop,) = harness.diff(before, after).drops.itertuples()
    assert drop.fallen_images == fallen.nonzero()[:, 0].tolist() and drop.rose == 0
    weak = folder("c", {"pgd": {"steps": 1, "step_size": 0.001}})
    assert "rise" in diff(after, weak).output and diff(after, weak).exit_code == 0


def test_a_drop_within_chance_passes(folder):
    masked = toys.Through(before=harness.search.round_to_8_bits)
    found = harness.diff(folder("a", ["fgsm"], masked, eps=0.001), folder("b", ["fgsm"], eps=0.001))
    assert found.table["difference"].min() < 0 and found.exit_status == 0


def test_the_same_run_is_compared_without_torch(folder):
    code = "import harness, sys; print(harness.diff(*sys.argv[1:]).text, 'torch' in sys.modules)"
    words = [sys.executable, "-c", code, folder("a"), folder("b")]
    output = subprocess.run(words, capture_output=True, text=True, check=True).stdout
    assert output.startswith("The set-up is the same") and "No significant drop. False" in output


def test_a_figure_that_failed_or_vanished_never_passes(folder):
    before = folder("a")
    failing = folder("b", ["broken"], plugins=toys.plugin(broken=lambda task: 1 / 0))
    found = diff(before, failing)
    assert found.exit_code == 3 and "No figure any more: m, t 0.02" in found.output
    assert diff(before, folder("c", {})).exit_code == 1


def test_what_was_not_compared_and_new_doubts_are_said(folder):
    masked = toys.Through(before=harness.search.round_to_8_bits)
    before = folder("a", ["strongest"], eps=[0.01, 0.02])
    found = diff(before, folder("b", ["fgsm"], masked))
    assert found.exit_code == 1 and "Not compared: m, t 0.01" in found.output
    for code in ("gradient-masking", "no-strong-attack"):
        assert f"New caution: m: {code}" in found.output


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (
            {"overrides": {"data.samples": 30}},
            "different images, so they cannot be paired: data.samples",
        ),
        ({"data": toys.labelled(wrong=1)}, "other pixels or labels"),
        ({"model": {"renamed": toys.linear()}}, "share no robust figure"),
        ({"threat": {"norm": "l2"}}, "share no robust figure"),
        ({"eps": 0.03}, "has m at t 0.03"),
    ],
)
def test_runs_that_cannot_be_paired_are_refused(folder, other, words):
    found = diff(folder("a"), folder("b", **other))
    assert found.exit_code == 2 and words in found.output
