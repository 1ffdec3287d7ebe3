"""Floors, query limits, unions, transformations and rejections, in the terminal and the exports."""

import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import torch

import harness
import toys
from harness.reporting import leaderboards
from harness.reporting.terminal import show_results
from harness_reports.charts import charts
from harness_reports.gallery import gallery
from harness_reports.page import html
from harness_reports.plot import BOTTOM, LEFT, RIGHT, TOP
from harness_reports.query_charts import query_charts
from harness_reports.typeset import markdown
from toy_proofs import proved_share


@pytest.fixture
def printed(capsys):
    def of(results):
        show_results(results)
        return re.sub(" +", " ", capsys.readouterr().out)

    return of


def read(results, name):
    return (results.folder / name).read_text()


def junit_cases(results):
    suite = ElementTree.parse(results.folder / "junit.xml").find("testsuite")
    return [(case.get("classname"), case.get("name"), case[0].tag, case[0].text) for case in suite]


def figures(maker, results):
    (section,) = maker(results)
    return {each.title: each.draw for each in section.blocks[1:]}


def shares(shape):
    return [round((BOTTOM - y) / (BOTTOM - TOP), 9) for _, y in shape.points]


def test_both_ends_show_in_the_terminal_and_every_export(wide, printed):
    floor, row = proved_share(0.015), toys.row(wide, model="plain", threat="linf", eps=0.01)
    bounds = f"at least {floor:.1%} (proved), at most {row.robust_accuracy:.1%} (attacked)"
    text = printed(wide)
    assert f"plain, linf 0.01: {bounds}" in text
    assert f"plain 100.0% proved {proved_share(0.0075):.1%} {floor:.1%}" in text
    assert "closed-form was skipped for wrapped: it has no rule for Through" in text
    pair = [f"{100 * floor:.1f}", f"{100 * row.robust_accuracy:.1f} ({100 * row.ci_low:.1f}"]
    assert " | ".join(pair) in read(wide, "tables.md")
    assert " & ".join(pair) in (tex := read(wide, "tables.tex")) and tex.isascii()
    met, missed, *cases = junit_cases(wide)
    assert met[2:] == ("system-out", f"met: robust accuracy {bounds}")
    assert missed[2] == "failure" and "certified_accuracy of at least 0.9" in missed[3]
    assert ("wrapped", "l2 0.05, closed-form", "skipped", "it has no rule for Through") in cases


def test_the_band_reaches_from_the_floor_to_the_attacked_figure(wide):
    sketch = figures(charts, wide)["Robust accuracy against budget, linf"]
    bands = {each.model: each for each in sketch.shapes if 0 < each.opacity < 1}
    attacked = wide.headline.query("model == 'plain' and threat == 'linf'")["robust_accuracy"]
    assert set(bands) == {"plain", "nudged"}
    floors = [proved_share(1.5 * eps) for eps in (0.005, 0.01)]
    assert shares(bands["plain"]) == pytest.approx([1, *floors, *attacked[::-1]])


def test_a_curve_starts_at_the_clean_accuracy_only_if_eps_0_changes_nothing(wide):
    sketch = figures(charts, wide)["Robust accuracy against budget, pose (lift 3 px)"]
    curve = next(each for each in sketch.shapes if each.model == "plain" and each.width == 1.6)
    assert curve.points[0][0] == pytest.approx(LEFT + (RIGHT - LEFT) / 3)


def test_a_figure_that_meets_its_floor_is_exact_whatever_found_it(exact, printed):
    share = f"{proved_share(0.01):.1%}"
    assert toys.row(exact, "pgd").robust_accuracy > proved_share(0.01)
    for text in (printed(exact), read(exact, "report.html"), read(exact, "junit.xml")):
        assert f"exactly {share} (proved and attacked)" in re.sub("</?span>", "", text)
        assert "strong attack" not in text and "no-strong-attack</" not in text


def test_a_certificates_counterexamples_are_shown_and_exported(exact):
    assert "closed-form, 0.01" in read(exact, "report.html")
    files = {str(each["attack"]): each for each in map(np.load, exact.folder.glob("npz/*.npz"))}
    images, labels = toys.labelled()
    breakable = (toys.boundary_distances(toys.linear(), images) < 0.01).nonzero()[:, 0].tolist()
    assert sorted([*files["pgd"]["index"], *files["closed-form"]["index"]]) == breakable
    found = files["closed-form"]
    decisions = toys.linear()(torch.from_numpy(found["adversarial"])).argmax(1)
    assert len(decisions) and (decisions != labels[found["index"]]).all()
    assert "closed-form" in set(pd.read_csv(exact.folder / "png/images.csv")["attack"])


def test_a_statistical_floor_says_so_everywhere_and_needs_no_attack(unattacked, printed):
    texts = [read(unattacked, name) for name in ("report.html", "tables.md", "tables.tex")]
    for text in (printed(unattacked), read(unattacked, "junit.xml"), *texts):
        assert f"{100 * proved_share(0.01):.1f}" in text
        assert all(each in text for each in ("statistical", "alpha 0.001", "smoothed classifier"))
    for sketch in figures(charts, unattacked).values():
        assert "alpha 0.001" in " ".join(label.text for label in sketch.labels)
    assert {tag for _, _, tag, _ in junit_cases(unattacked)} == {"system-out"}


def test_accuracy_against_queries_falls_as_the_attack_was_written_to(wide):
    """`late` breaks image i at query i + 1, and `later` nine queries after that."""
    breakable = (toys.boundary_distances(toys.linear(), toys.labelled()[0]) < 0.02).numpy()
    drawn, where = figures(query_charts, wide), "api at 0.02 (labels only, 40 queries)"
    assert next(iter(drawn)) == f"Robust accuracy against queries, {where}" and len(drawn) == 4
    lines = [s for s in drawn[f"Each attack on plain, {where}"].shapes if len(s.points) > 20]
    for line, wait in zip(lines, (0, 9, 0), strict=True):  # The worst case lies beneath.
        spent = [round(40 ** ((x - LEFT) / (RIGHT - LEFT))) for x, _ in line.points]
        for queries, share in dict(zip(spent, shares(line), strict=True)).items():
            assert share == pytest.approx(1 - breakable[: max(0, queries - wait)].sum() / 60)
        assert spent[-1] == 40


def test_a_union_has_a_column_for_each_member(wide, printed):
    assert "linf 0.01 l2 0.05 union" in (text := printed(wide)) and "eps 1" not in text
    assert "api (L∞, labels only, 40 queries): robust accuracy" in text
    *_, head, _, _, wrapped, _ = read(wide, "tables.md").splitlines()
    cells = dict(zip(head.split(" | "), wrapped.split(" | "), strict=True))
    worst = wide.samples.query("model == 'wrapped' and attack == 'worst-case'")
    api, pose = (worst.query(f"eps == {eps}")["robust"].to_numpy() for eps in (0.02, 10))
    for heading, held in (("api 0.02", api), ("pose 10°", pose), ("union", api * pose)):
        cell = cells.get(f"{heading} attacked") or cells[f"{heading} attacked |"]
        assert cell.startswith(f"{100 * held.mean():.1f} (")
    assert len(wide["comparisons"].query("threat == 'all' and status == 'ok'")) == 3


def test_a_union_has_the_cautions_of_its_members(wide):
    finding = harness.reporting.Finding("plain", "", "odd", "serious", "", "api")
    tables = wide.tables | {"findings": harness.reporting.findings_table([finding])}
    boards = leaderboards(replace(wide, tables=tables))
    marked = [each.threat for each in boards if any("odd" in row.cautions for row in each.rows)]
    assert marked == ["api", "all"]


def test_npz_has_the_parameters_that_give_its_images(wide):
    found = np.load(next(wide.folder.glob("npz/*plain-pose-corner-10.npz")))
    assert found["parameter_names"].tolist() == ["left", "top"]
    corner = (found["adversarial"] - found["clean"])[:, 0, 0, 0]
    assert corner == pytest.approx(found["parameters"].sum(1) / 255, abs=1e-6)


def test_rejections_show_beside_clean_accuracy(exact, printed, tmp_path):
    assert "rejected" not in printed(exact) + read(exact, "report.html")
    changed = {
        "summary": exact.summary.assign(clean_rejected=0.05),
        "samples": exact.samples.assign(prediction=-2),
    }
    results = replace(exact, tables=exact.tables | changed, folder=tmp_path)
    assert "clean rejected" in (text := printed(results)) and "m 100.0% 5.0%" in text
    markdown(results, [], tmp_path)
    assert "| m | 100.0 | 5.0 |" in read(results, "tables.md")
    html(results, list(gallery(results)), tmp_path)
    for words in ("clean rejected", "<td>5.0%</td>", "<figcaption>rejected<"):
        assert words in read(results, "report.html")
