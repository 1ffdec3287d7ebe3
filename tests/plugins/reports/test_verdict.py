"""No combination of figures may give a sentence that they do not support."""

import itertools
import math
import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from harness.reporting import Board, BoardRow, Score, ThreatTerms, percent, points
from harness_reports import curve_sentences, sentences
from harness_reports.cells import cell_text
from harness_reports.verdict import Course, Outcome, verdict_at

NAN = math.nan
CLEAN = 0.9, 0.9, 0.95
RECORD = {"failures": [], "missed": [], "suite": {"expect": []}}


def score(value, floor=NAN, alpha=0.0, *, status="ok", strong=True, doubts=""):
    figures = {"robust_accuracy": value, "ci_low": value - 0.1, "ci_high": value + 0.1}
    proof = {"certified_accuracy": floor, "certified_alpha": NAN if math.isnan(floor) else alpha}
    rest = {"eps": 0.1, "status": status, "upper_bound": NAN, "strong": strong, "doubts": doubts}
    return Score.of(SimpleNamespace(**figures, **proof, **rest))


def verdict(*scores, places=({}, {}, {}), p_value=0.001, alone=None, targeted=False, **terms):
    rows = [
        BoardRow(name, clean, [each], [], 0, [], **place)
        for name, clean, each, place in zip("ABC", CLEAN, scores, places, strict=False)
    ]
    board = Board(ThreatTerms("t", "L∞", **terms), targeted, [0.1], rows, [], False)
    tests = {}
    for a, b in itertools.combinations(rows, 2):
        lead = max(a.scores[0], b.scores[0], key=lambda each: each.value)
        tests["t", 0.1, frozenset((a.model, b.model))] = SimpleNamespace(
            **{"p_value": p_value, "p_uncorrected": alone or p_value, "difference": 0.1},
            **{"ci_low": 0.05, "ci_high": 0.15, "samples": 100, "verdict": "close"},
            significant=p_value < 0.05 and lead.strong and not lead.doubts,
        )
    return verdict_at(board, 0, tests)


def checkpoints(count, is_ordered=True):
    """The first `count` of A, B and C are one run, in that order."""
    numbered = [{"number": step, "is_last": step == count - 1} for step in range(count)]
    places = numbered if is_ordered else [{"order_notice": "No order."}] * count
    named = [{"curve": "run", "step": n, "checkpoint": f"e{n}"} for n in range(count)]
    return [*map(dict.__or__, places, named), {}]


def words(found):
    checks = (f"{each.title} {each.text}" for each in sentences.checks(found, RECORD))
    parts = (sentences.headline, sentences.bounds, sentences.detail)
    return " | ".join([*(each(found) for each in parts), *checks])


SCORES = [
    *(score(value) for value in (0, 0.3, 0.6)),
    *(score(0.6, floor, strong=strong) for floor in (NAN, 0.4) for strong in (True, False)),
    *(score(0.6, floor, 0.001) for floor in (0.4, 0.6, 0.62)),
    *(score(NAN, floor, status=status) for floor in (NAN, 0.4) for status in ("failed", "skipped")),
    score(NAN, 0.4, 0.001, status="skipped"),
    score(0.6, 0.6),
    score(0, strong=False),
    score(0.6, 0.4, strong=False, doubts="gradient-masking"),
    score(0.3, doubts="gradient-masking"),
]


def test_every_sentence_is_supported_by_the_figures():
    seen = set()
    fields = [*([each] for each in SCORES), *itertools.product(SCORES, repeat=2)]
    thirds = [score(NAN, status="failed"), score(NAN, status="skipped"), score(0)]
    fields += itertools.product(SCORES, SCORES[:4], thirds)
    for scores, p_value, targeted in itertools.product(fields, (0.001, 0.5), (False, True)):
        found = verdict(*scores, p_value=p_value, targeted=targeted, access="labels", queries=5000)
        text, best = words(found), found.leader.score
        seen.add(found.outcome)
        assert "nan" not in text and "–" not in text and "[]" not in text
        if " wins " in text:
            assert all(each.status == "ok" for each in scores) and p_value < 0.05 and not targeted
            assert best.strong and not best.doubts and best.value > min(s.value for s in scores)
        assert ("exact" in text) == any(s.floor == s.value and not s.alpha for s in scores)
        if best.proved:
            assert best.bounds in text
            assert ("(proved" in text) != ("statistical, alpha 0.001" in text) == bool(best.alpha)
        else:
            assert "at least" not in text
        if best.value > 0 or best.proved:
            assert "(labels only, 5,000 queries)" in sentences.detail(found)
        statuses = {each.status for each in scores}
        of_all = ("No model withstands", "No image is left at")
        if statuses != {"ok"}:
            assert not any(each in text for each in of_all)
            assert ("among the models with" in text) == bool(re.search(r"(leads?|best,) by", text))
        assert (
            ("Some work failed" in text) == ("in the work that" in text) == ("failed" in statuses)
        )
        assert ("Not attacked" in text) == ("skipped" in statuses and len(statuses) > 1)
        assert "no model beats" not in text or len(scores) < 3
        assert "too high" not in text or any(s.value and (s.doubts or not s.strong) for s in scores)
        assert not (targeted and "correct" in text)
        if "too close" in text:
            assert not any(place.score.doubts for place in found.rivals[:2])
    assert seen == set(Outcome) - {Outcome.ONE_CURVE, Outcome.UNCONFIRMED}


def test_every_sentence_about_a_curve_is_supported_by_its_figures():
    seen, few = set(), [*SCORES[:3], SCORES[4], SCORES[-1], score(NAN, status="failed")]
    fields = itertools.product(few, repeat=3)
    for scores, count, is_ordered in itertools.product(fields, (1, 2, 3), (True, False)):
        found = verdict(*scores[: count + 1], places=checkpoints(count, is_ordered))
        curve, own = found.curves["run"], scores[:count]
        section, headline = curve_sentences.summary(curve, found.board), sentences.headline(found)
        text, values = f"{words(found)} {section}", [s.value for s in own if s.status == "ok"]
        top = max(values, default=NAN)
        seen.add(curve.course)
        assert "nan" not in text and "None" not in text and " 0.0 points" not in text
        # A run is not compared with itself, and all places name the same best checkpoint.
        assert sum(bool(re.search(rf"\b{name}\b", headline)) for name in "ABC"[:count]) <= 1
        listed = [row for row in found.board.featured(0) if row.curve]
        assert set(re.findall(r"(?:peaks? at|is|be) (e\d)", text)) <= {listed[0].checkpoint}
        assert is_ordered or not re.search(r"\b(last|peak|end)", text)
        assert ("No order." in section) == ("No order." in words(found)) == (not is_ordered)
        assert ("level" in section) == (values.count(top) > 1 and top > 0)
        assert ("was picked" in section) == ("was picked" in words(found)) == (len({*values}) > 1)
        falls = is_ordered and own[-1].value < top
        assert ("points lower" in section) == falls
        if falls:
            assert f"is {100 * (top - own[-1].value):.1f} points lower" in section
        if re.search(r"run (peaks|ends)", text):
            assert curve.best.score.strong and not curve.best.score.doubts
        if found.outcome is Outcome.ONE_CURVE:
            assert section.startswith(headline) and found.test is None
    assert seen == set(Course)


def test_the_best_of_a_run_meets_the_next_model():
    found = verdict(score(0.6), score(0.6), score(0.3), places=checkpoints(2))
    assert sentences.headline(found) == "B wins by 30.0 points"


def test_a_checkpoint_that_is_not_listed_raises_no_alarm():
    found = verdict(score(0.1, doubts="near-chance"), score(0.5), score(0.6), places=checkpoints(3))
    checks = sentences.checks(found, RECORD)
    assert "bad" not in {each.state for each in checks} and "No serious" not in words(found)
    assert "not listed here: A." in words(found)


def test_a_mean_over_seeds_ties_despite_its_last_bits():
    mean = replace(score(math.nextafter(0.7, 1)), seeds=3, sd=0.04)
    for pair in itertools.permutations([mean, score(0.7)]):
        text = words(verdict(*pair, p_value=1))
        assert "A and B are level" in text and "There is no lead" in text


def test_an_open_test_says_what_keeps_it_open():
    lead = verdict(score(0.6), score(0.3), p_value=0.1, alone=0.01)
    assert sentences.headline(lead) == "A is 30.0 points ahead of B, but that may be chance"
    text = words(verdict(score(0.6, 0.58), score(0.55, doubts="masking"), p_value=0.2))
    assert "A is ahead of B, whose figure is doubted" in text
    assert "lead is proved" in text and "may be chance" not in text


@pytest.mark.parametrize(
    ("each", "expected"),
    [
        (score(0.956, 0.946), "A: at least 94.6% (proved), at most 95.6% (attacked)"),
        (score(0.5, 0.5), "A: exactly 50.0% (proved and attacked)"),
        (score(NAN, 0.5, status="failed"), "A: at least 50.0% (proved)"),
        (score(0.5, strong=False), "A: at most 50.0% robust accuracy"),
        (
            score(0.5, 0.52, 0.01),
            "A: at least 52.0% (smoothed classifier; statistical, alpha 0.01), "
            "and 50.0% for its finite vote (attacked)",
        ),
    ],
)
def test_the_headline_of_one_model(each, expected):
    assert sentences.headline(verdict(each)) == expected


@pytest.mark.parametrize(
    ("floor", "alpha", "proved"), [(0.4, 0, True), (0.3, 0, False), (0.4, 0.1, False)]
)
def test_a_floor_above_the_runner_up_proves_part_of_a_lead(floor, alpha, proved):
    text = words(verdict(score(0.6, floor, alpha, strong=False), score(0.3)))
    assert ("lead is proved" in text, "lead proves nothing" in text) == (proved, not proved)


@pytest.mark.parametrize("count", [80, 400, 2000])
def test_a_share_reads_the_same_however_it_was_computed(count):
    for held in range(count + 1):
        share = held / count
        ways = share, 1 - (count - held) / count, np.float32(share), 100 * share / 100
        texts = {text for each in ways for text in (percent(each), cell_text(each, ".1%"))}
        assert texts == {f"{share:.1%}"}
        assert len(set(map(points, ways))) == 1
