import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import harness
import toy_proofs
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
        ({"model": {"renamed": toys.linear()}}, "share no robust figure"),
        ({"threat": {"norm": "l2"}}, "share no robust figure"),
        ({"eps": 0.03}, "has m at t 0.03"),
    ],
)
def test_runs_that_cannot_be_paired_are_refused(folder, other, words):
    found = diff(folder("a"), folder("b", **other))
    assert found.exit_code == 2 and words in found.output


NAMES = ["ant", "bee", "cat", "dog"]
IMAGES, LABELS = toys.labelled()
REACH = toys.boundary_distances(toys.linear(), IMAGES)
THREATS = {
    "t": {"norm": "linf", "eps": 0.02},
    "l2": {"norm": "l2", "eps": 0.05},
    "aim": {"norm": "linf", "eps": 0.02, "target": "next"},
    "any": {"use": "union", "of": {"t": 0.02, "l2": 0.05}},
}


@pytest.fixture(scope="module")
def on(tmp_path_factory):
    """Runs the linear model, or its `masked` twin, with these keys of `data`."""

    def run(images=IMAGES, labels=LABELS, masked=False, threats=("t", "aim"), **keys):
        model = toys.Through(before=harness.search.round_to_8_bits) if masked else toys.linear()
        suite = toys.suite(["fgsm"], model, (images, labels))
        suite["data"] |= {"class_names": NAMES} | keys
        suite["models"]["m"] |= {"size": 6, "check_setup": False}
        if set(suite["data"]["class_names"]) == set(NAMES):
            suite["models"]["m"]["class_names"] = NAMES
        suite["threats"] = {name: THREATS[name] for name in threats}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("harness.runner.render", lambda *_: None)
            return harness.run(suite, out=tmp_path_factory.mktemp("run"), progress=False)

    return run


@pytest.fixture(scope="module")
def unbroken(on):
    return on(masked=True, threats=THREATS)


@pytest.fixture(scope="module")
def whole(on):
    return on()


def fallen(found):
    return sorted(found.table.set_index("figure").loc["t 0.02", "fallen_images"])


def broken_in(results):
    rows = results.samples.query("attack == 'worst-case' and threat == 't' and robust == 0")
    return sorted(rows["index"])


def test_another_size_compares_only_budgets_that_keep_their_meaning(on, unbroken):
    found = harness.diff(unbroken, on(size=12, threats=THREATS))
    assert found.table["figure"].tolist() == ["clean", "t 0.02", "aim 0.02 (resisted target)"]
    assert "images: 1×6×6 → 1×12×12" in found.changes
    assert sum("l2 means something else at another size" in each for each in found.cautions) == 2


def test_another_order_of_classes_and_images_is_paired_but_not_its_targets(on, unbroken, whole):
    as_bytes = (IMAGES.flip(0) * 255).round().to(torch.uint8)
    after = on(as_bytes, 3 - LABELS.flip(0), class_names=NAMES[::-1])
    found = harness.diff(unbroken, after)
    assert found.table["figure"].tolist() == ["clean", "t 0.02"]
    assert fallen(found) == broken_in(after) and found.table["rose"].sum() == 0
    assert "classes: in another order" in found.changes and "aim has other targets" in found.text
    # Against itself in the first order, every image must meet its own score.
    assert harness.diff(whole, after).table[["fell", "rose"]].to_numpy().sum() == 0


@pytest.mark.parametrize(
    ("keys", "count"),
    [({"samples": 25, "select": "random"}, 25), ({"classes": ["cat", "dog"]}, (LABELS > 1).sum())],
)
def test_samples_that_overlap_are_compared_on_the_shared_images(on, unbroken, whole, keys, count):
    after = on(**keys)
    found, back = harness.diff(unbroken, after), harness.diff(after, unbroken)
    assert fallen(found) == broken_in(after) and all(REACH[fallen(found)] < 0.02)
    assert found.shared_images == count and f"over the {count} images that both" in found.text
    passing = replace(back, doubted=[])
    assert passing.text.endswith(f"No significant drop on the {count} shared images.")
    same = harness.diff(whole, after).table
    assert len(same) == 3 and same["before"].tolist() == same["after"].tolist()
    assert same["before"][1] == pytest.approx(1 - len(fallen(found)) / int(count))


@pytest.mark.parametrize("keys", [{"size": 12}, {"class_names": NAMES[::-1]}, {"samples": 25}])
def test_other_images_are_no_change_of_the_weights(on, whole, unbroken, keys):
    after = on(labels=3 - LABELS if "class_names" in keys else LABELS, **keys)
    assert "weights" not in harness.diff(whole, after).text
    assert "models.m.weights or code" in harness.diff(unbroken, after).text


def test_renamed_classes_keep_their_images_and_targets(on, unbroken):
    found = harness.diff(unbroken, on(samples=2, class_names=[*"wxyz"]))
    assert "classes renamed: ant → w, bee → x, cat → y, dog → z" in found.changes
    assert len(found.table) == 3 and "other classes" not in found.text


def with_sources(results, **columns):
    table = results["_source_images"].assign(**columns)
    record = results.record | {"data": results.record["data"] | {"fingerprint": "other"}}
    return replace(results, record=record, tables=results.tables | {"_source_images": table})


def test_other_source_images_or_labels_are_refused(on, unbroken):
    touched = IMAGES.clone()
    touched[7, 0, 0, 0] += 1 / 255
    for other, words in (
        (on(touched, size=12, threats=["t"]), r"differ at 1 of the 60 indices .*\(7\)"),
        (
            with_sources(unbroken, label=toys.labelled(wrong=1)[1].numpy()),
            "different classes.*: 1 of",
        ),
        (with_sources(unbroken, label=(LABELS.numpy() + 1) % 4), "different classes"),
        (with_sources(unbroken, index=np.arange(60, 120), image=np.arange(60)), "no image is in"),
        (Path(__file__).with_name("stored_runs") / "format-2", "did not record its source images"),
    ):
        with pytest.raises(harness.InputError, match=words):
            harness.diff(unbroken, other)


@pytest.fixture
def proving(run, tmp_path):
    def of(name, suite):
        return run(suite, out=tmp_path / name, plugins=[toy_proofs.Plugin()])

    return of


def test_a_floor_is_tested_like_any_figure(proving):
    tight, loose = (proving(f"s{s}", toy_proofs.certified(slack=s)) for s in (1, 3))
    found = harness.diff(tight, loose)
    (drop,) = found.drops.itertuples()
    reach = toys.boundary_distances(toys.linear(), toys.labelled()[0])
    assert drop.figure == "t 0.01 proved" and found.exit_status == 1
    assert drop.fallen_images == ((reach > 0.01) & (reach <= 0.03)).nonzero()[:, 0].tolist()
    assert f"→ at least {toy_proofs.proved_share(0.03):.1%} (proved), at most" in found.text

    plain = proving("plain", toys.suite(["fgsm"], eps=0.01))
    gained, dropped = harness.diff(plain, tight), harness.diff(tight, plain)
    assert gained.exit_status == dropped.exit_status == 0
    assert (
        "(no proof) → at least" in gained.text and "certificates.closed-form: added" in gained.text
    )
    assert "Not compared: m, t 0.01 proved" in dropped.text
    skipped = harness.diff(tight, proving("skipped", toy_proofs.certified(model=toys.Through())))
    assert skipped.exit_status == 1 and "No figure any more: m, t 0.01 proved" in skipped.text


def test_statistical_floors_with_no_attack_are_compared_cautiously(proving):
    tight, loose = (proving(f"s{s}", toy_proofs.certified({}, slack=s, alpha=0.01)) for s in (1, 3))
    (drop,) = harness.diff(tight, loose).drops.itertuples()
    assert drop.figure == "t 0.01, the smoothed classifier's floor (statistical, alpha 0.01)"
    assert drop.difference == pytest.approx(drop.after - drop.before)
    assert harness.diff(tight, tight).exit_status == 0
    fewer = with_sources(tight)
    fewer.tables["_source_images"] = tight["_source_images"][:30]
    with pytest.raises(harness.InputError, match="stores only the share"):
        harness.diff(tight, fewer)


def test_a_floor_shows_beside_a_run_of_format_1(proving):
    models, eps = {"a": toys.linear(), "b": toys.linear(seed=1)}, [0.01, 0.02]
    suite = toys.suite(["fgsm"], models, toys.labelled(12), eps, certificates=["closed-form"])
    found = harness.diff(Path(__file__).with_name("stored_runs") / "format-1", proving("a", suite))
    assert "a, t 0.01: 33.3% (no proof) → " in found.text and "Not compared: a" not in found.text


def test_a_threat_that_asks_another_question_is_not_compared(proving):
    threats = {
        "t": {"norm": "linf", "eps": 0.02},
        "api": {"norm": "linf", "eps": 0.02, "access": "labels", "queries": 5},
        "pose": {"use": "tilt", "eps": 10},
        "any": {"use": "union", "of": {"api": 0.02, "pose": 10}},
    }
    before = proving("a", toys.suite(["fgsm", "late", "corner"]) | {"threats": threats})

    def compared(name, **changes):
        entries = before.record["suite"]["threats"]
        suite = before.record["suite"] | {"threats": entries | {name: entries[name] | changes}}
        found = harness.diff(before, replace(before, record=before.record | {"suite": suite}))
        return [each.split()[0].strip(",") for each in found.table["figure"]], found.text

    assert compared("t")[0] == ["clean", "t", "api", "pose", "any"]
    for changes, words in (({"queries": 9}, "5 → 9"), ({"access": "scores"}, "labels → scores")):
        names, text = compared("api", **changes)
        assert names == ["clean", "t", "pose"]
        assert f"5 queries), since the threat changed: api.{next(iter(changes))}: {words}" in text
    assert compared("pose", lift=1)[0] == ["clean", "t", "api"]
