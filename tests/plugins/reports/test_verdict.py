"""No combination of figures may give a sentence that they do not support."""

import itertools
import math
from types import SimpleNamespace

import pytest

from harness.reporting import Board, BoardRow, Score, ThreatTerms
from harness_reports import sentences
from harness_reports.verdict import Outcome, verdict_at

NAN = math.nan
RECORD = {"failures": [], "missed": [], "suite": {"expect": []}}


def score(value, floor=NAN, alpha=0.0, *, status="ok", strong=True, doubts=""):
    figures = {"robust_accuracy": value, "ci_low": value - 0.1, "ci_high": value + 0.1}
    proof = {"certified_accuracy": floor, "certified_alpha": NAN if math.isnan(floor) else alpha}
    rest = {"eps": 0.1, "status": status, "upper_bound": NAN, "strong": strong, "doubts": doubts}
    return Score.of(SimpleNamespace(**figures, **proof, **rest))


def verdict(*scores, p_value=0.001, targeted=False, **terms):
    rows = [
        BoardRow(name, 0.9, [each], [], 0, []) for name, each in zip("ABC", scores, strict=False)
    ]
    board = Board(ThreatTerms("t", "L∞", **terms), targeted, [0.1], rows, [], False)
    test = SimpleNamespace(
        **{
            "p_value": p_value,
            "significant": p_value < 0.05,
            "difference": 0.1,
            "verdict": "close",
        },
        **{"ci_low": 0.05, "ci_high": 0.15, "samples": 100},
    )
    return verdict_at(board, 0, {("t", 0.1, frozenset("AB")): test})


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
    score(0.6, 0.4, strong=False, doubts="gradient-masking"),
]


def test_every_sentence_is_supported_by_the_figures():
    seen = set()
    fields = [*([each] for each in SCORES), *itertools.product(SCORES, repeat=2)]
    fields.append([score(0.6), score(0.3), score(NAN, status="failed")])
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
        assert not (targeted and "correct" in text)
    assert seen == set(Outcome)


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
