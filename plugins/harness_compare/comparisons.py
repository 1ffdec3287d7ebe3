"""comparisons.csv: every pair of models, on the same images."""

import itertools
import math
from typing import Any, ClassVar

import pandas as pd

from harness import Analysis, Measured, Results
from harness.reporting import WORST_CASE, Paired, holm, paired_test

PAIR = ("threat", "eps", "model_a", "model_b")
COLUMNS = (
    *PAIR,
    "status",
    *Paired._fields,
    "p_uncorrected",
    "significant",
    "images_needed",
    "verdict",
    "measure",
    "doubted",
)

Pair = tuple[str, float, str, str]


class Comparisons(Analysis):
    """Tests each pair of models for a difference in worst-case robust accuracy."""

    table_columns: ClassVar = {"comparisons": COLUMNS}

    def tables(self, results: Results, measured: Measured) -> dict[str, pd.DataFrame]:
        worst = results.samples[results.samples["attack"] == WORST_CASE]
        scores = {
            key: each.to_numpy()
            for key, each in worst.groupby(["threat", "eps", "model"])["robust"]
        }
        statuses = _statuses(results)
        tests = {
            (threat, eps, a, b): paired_test(scores[threat, eps, a], scores[threat, eps, b])
            for (threat, eps, a, b), status in statuses.items()
            if status == "ok"
        }
        headline = {(row.threat, row.eps, row.model): row for row in results.headline.itertuples()}
        figures = _corrected(tests, headline)
        rows = [
            dict(zip(PAIR, pair, strict=True))
            | {"status": status, "significant": False, "verdict": f"no figure: {status}"}
            | figures.get(pair, {})
            | {
                "measure": headline[pair[:3]].measure,
                "doubted": any(headline[*pair[:2], model].doubted for model in pair[2:]),
            }
            for pair, status in statuses.items()
        ]
        counts = {"samples": "Int64", "images_needed": "Int64"}
        return {"comparisons": pd.DataFrame(rows, columns=COLUMNS).astype(counts)}


def _statuses(results: Results) -> dict[Pair, str]:
    found = {}
    for (threat, eps), rows in results.headline.groupby(["threat", "eps"], sort=False):
        for a, b in itertools.combinations(rows.itertuples(), 2):
            status = min(a.status, b.status, key=["failed", "skipped", "ok"].index)
            found[threat, eps, a.model, b.model] = status
    return found


def _corrected(
    tests: dict[Pair, Paired], headline: dict[Any, Any]
) -> dict[Pair, dict[str, object]]:
    """All rows are one family, so that a reader may pick any budget and still trust its test."""
    p_values = holm([test.p_value for test in tests.values()])
    corrected = [t._replace(p_value=p) for t, p in zip(tests.values(), p_values, strict=True)]
    unsettled = sum(not test.significant for test in corrected)
    figures: dict[Pair, dict[str, object]] = {}
    for pair, test in zip(tests, corrected, strict=True):
        needed, leader = None, headline[*pair[:2], pair[2] if test.difference > 0 else pair[3]]
        wins = test.significant and leader.strong and not leader.doubted
        if wins:
            verdict = f"{leader.model} is better"
        elif test.significant:
            why = "its figure is doubted" if leader.doubted else "no strong attack searched it"
            verdict = f"no winner: {leader.model} is ahead, but {why}"
        elif test.difference:
            needed = _rounded_up(test.images_needed(unsettled))
            verdict = f"not distinguishable at {test.samples:,} images; "
            verdict += f"about {needed:,} would settle it"
        else:
            verdict = f"not distinguishable at {test.samples:,} images; the scores are equal"
        figures[pair] = test._asdict() | {
            "p_uncorrected": tests[pair].p_value,
            "significant": wins,
            "images_needed": needed,
            "verdict": verdict,
        }
    return figures


def _rounded_up(count: float) -> int:
    """To two digits, which is all that the estimate is good for."""
    unit: int = 10 ** max(0, int(math.log10(count)) - 1)
    return math.ceil(count / unit) * unit
