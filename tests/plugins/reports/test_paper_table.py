from dataclasses import replace
from xml.etree import ElementTree

import pytest
from hostile import MASKED, NOISY, PLAIN
from markdown_it import MarkdownIt

import harness
import toys
from harness_reports.typeset import latex, markdown


@pytest.fixture
def table(tmp_path):
    """The caption and the cells of a rendered table, with stars for bold."""

    def starting(results, start):
        markdown(results, [], tmp_path, columns="attacks")
        html = MarkdownIt().enable("table").render((tmp_path / "tables.md").read_text())
        parts = list(ElementTree.fromstring(f"<page>{html}</page>"))
        (place,) = (n for n, each in enumerate(parts) if each.text.startswith(f"Table: {start}:"))
        head, *lines = (
            ["*" * len(cell) + "".join(cell.itertext()) for cell in line]
            for line in parts[place + 1].iter("tr")
        )
        return parts[place].text, {
            line[0]: dict(zip(head[1:], line[1:], strict=True)) for line in lines
        }

    return starting


def figure(results, attack="worst-case", column="robust_accuracy", **where):
    return f"{100 * toys.row(results, attack, **where)[column]:.1f}"


def test_a_row_for_each_model_and_a_column_for_each_attack(wide, table):
    caption, rows = table(wide, "linf at L∞ 0.01")
    assert list(rows) == ["plain", "nudged", "wrapped"]
    assert list(rows["plain"]) == [
        *("clean", "pgd", "corner", "late", "later", "worst case", "certified")
    ]
    for model, row in rows.items():
        where = {"model": model, "threat": "linf", "eps": 0.01}
        assert row["pgd"].lstrip("*") == figure(wide, "pgd", **where)
        assert row["worst case"] == figure(wide, **where) + "‡"
        assert row["corner"] == "skipped"
    assert [row["clean"].startswith("*") for row in rows.values()] == [True, False, True]
    low, high = (
        figure(wide, column="certified_accuracy", model=model, threat="linf", eps=0.01)
        for model in ("plain", "nudged")
    )
    assert float(low) < float(high)
    assert [row["certified"] for row in rows.values()] == [low, f"*{high}", "skipped"]
    assert "‡ Not trusted" in caption and "no rule for Through" in caption and "†" not in caption


def test_a_union_has_its_threats_for_columns(wide, table):
    _, rows = table(wide, "any at linf 0.01 and l2 0.05")
    assert list(rows["plain"])[:4] == ["clean", "linf 0.01", "l2 0.05", "worst case"]
    assert rows["plain"]["l2 0.05"] == figure(wide, model="plain", threat="l2") + "‡"


@pytest.mark.parametrize(
    ("shares", "strong", "doubts", "expected"),
    [
        ([0.5, 0.6, 0.4], True, "", ["50.0", "*60.0", "40.0"]),
        ([0.5, 0.6, 0.4], [True, False, True], "", ["*50.0", "60.0‡", "40.0"]),
        ([0.5, 0.6, 0.4], True, ["", "masking", ""], ["*50.0", "60.0†", "40.0"]),
        ([0.6001, 0.6, 0.6], True, ["", "", "masking"], ["*60.0", "*60.0", "60.0†"]),
        ([0.0, 0.0, 0.0], True, "", ["0.0", "0.0", "0.0"]),
    ],
)
def test_only_a_trusted_figure_is_the_best(wide, table, shares, strong, doubts, expected):
    summary = wide.summary.copy()
    own = summary.query("attack == 'worst-case' and threat == 'l2'").index
    for name, values in {"robust_accuracy": shares, "strong": strong, "doubts": doubts}.items():
        summary.loc[own, name] = values
    summary.loc[own, "certified_accuracy"] = 0.0 if max(shares) else float("nan")
    caption, rows = table(replace(wide, tables=wide.tables | {"summary": summary}), "l2 at L2 0.05")
    assert [row["worst case"] for row in rows.values()] == expected
    assert ("† Not trusted: doubted by masking." in caption) == any(doubts)


def test_failures_and_doubts_are_plain_to_see(rich, table, tmp_path):
    _, rows = table(rich, "linf at L∞ 0.1")
    bound = figure(rich, column="upper_bound", model=NOISY, eps=0.1)
    assert rows[NOISY]["brittle"] == "failed"
    assert rows[NOISY]["worst case"] == f"failed (at most {bound})"
    assert rows[MASKED]["worst case"] == "0.0" and "certified" not in rows[PLAIN]
    caption, rows = table(rich, "linf at L∞ 0.01")
    assert rows[MASKED]["worst case"].endswith("†‡") and "gradient-masking" in caption
    latex(rich, [], tmp_path, columns="attacks")
    text = (tmp_path / "tables.tex").read_text()
    assert text.isascii() and r"model & clean & fgsm & brittle & worst case \\" in text
    assert r"{lrrrr}" in text and r"\textbf{100.0}" in text
    assert r"\rlap{\textsuperscript{\dag{}\ddag{}}}" in text


def test_proofs(exact, unattacked, table):
    _, rows = table(exact, "t at L∞ 0.01")
    assert rows["m"]["worst case"] == rows["m"]["certified"] == figure(exact)
    caption, rows = table(unattacked, "t at L∞ 0.01")
    assert list(rows["m"]) == ["clean", "certified"] and rows["m"]["certified"].endswith("§")
    assert "§ For m the floor is statistical" in caption


def test_other_columns_are_refused():
    with pytest.raises(harness.InputError, match="'attacks'"):
        harness.check(toys.suite(reports={"latex": {"columns": "attack"}}))
