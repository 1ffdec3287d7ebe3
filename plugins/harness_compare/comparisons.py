"""comparisons.csv: pairs of models, and recipe_comparisons.csv: pairs of recipes."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from harness import Analysis, Measured, Results
from harness.reporting import (
    WORST_CASE,
    Paired,
    RecipeTest,
    by_recipe,
    holm,
    leaderboards,
    paired_test,
    recipe_test,
)

PAIR = ("threat", "eps", "model_a", "model_b")
VERDICT = ("p_uncorrected", "significant", "images_needed", "verdict", "measure", "doubted")
COLUMNS = (*PAIR, "status", *Paired._fields, *VERDICT)
RECIPE_COLUMNS = (*PAIR, "status", *RecipeTest._fields, *VERDICT)

Pair = tuple[str, float, str, str]
Test = Paired | RecipeTest


class Comparisons(Analysis):
    """Tests each pair of models, and of recipes, for a difference in worst-case robust accuracy."""

    table_columns: ClassVar = {"comparisons": COLUMNS, "recipe_comparisons": RECIPE_COLUMNS}

    def tables(self, results: Results, measured: Measured) -> dict[str, pd.DataFrame]:
        models = results.record["models"]
        worst = results.samples[results.samples["attack"] == WORST_CASE]
        scores = {
            key: each.to_numpy()
            for key, each in worst.groupby(["threat", "eps", "model"])["robust"]
        }

        def of_models(threat: str, eps: float, a: str, b: str) -> Test:
            return paired_test(scores[threat, eps, a], scores[threat, eps, b])

        def of_recipes(threat: str, eps: float, *pair: str) -> Test:
            sides = [_seeds(name, models) for name in pair]
            a, b = (np.stack([scores[threat, eps, name] for name in each]) for each in sides)
            if len(a) == len(b) == 1:
                return paired_test(a[0], b[0])
            ours, theirs = ([models[name].get("network") for name in each] for each in sides)
            return recipe_test(a, b, same_networks=ours == theirs)

        tables = {"comparisons": _compared(results, of_models, COLUMNS)}
        if "recipes" in results.tables:
            tables["recipe_comparisons"] = _compared(by_recipe(results), of_recipes, RECIPE_COLUMNS)
        return tables


def _seeds(name: str, models: Mapping[str, Any]) -> list[str]:
    return [model for model, facts in models.items() if facts.get("recipe", model) == name]


def _compared(
    results: Results, test: Callable[..., Test], columns: tuple[str, ...]
) -> pd.DataFrame:
    statuses = dict(_statuses(results))
    tests = {pair: test(*pair) for pair, status in statuses.items() if status == "ok"}
    headline = {(row.threat, row.eps, row.model): row for row in results.headline.itertuples()}
    # The best checkpoints were picked from all, so the pairs that are left out count too.
    judged = (results.headline["status"] == "ok").groupby(
        [results.headline["threat"], results.headline["eps"]]
    )
    figures = _corrected(tests, headline, sum(math.comb(count, 2) for count in judged.sum()))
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
    return pd.DataFrame(rows, columns=columns).astype(counts)


def _statuses(results: Results) -> Iterator[tuple[Pair, str]]:
    featured = {
        (board.threat, eps): [row.model for row in board.featured(column)]
        for board in leaderboards(results, None)
        for column, eps in enumerate(board.eps)
    }
    for (threat, eps), rows in results.headline.groupby(["threat", "eps"], sort=False):
        kept = rows[rows["model"].isin(featured[threat, eps])]
        for a, b in itertools.combinations(kept.itertuples(), 2):
            status = min(a.status, b.status, key=["failed", "skipped", "ok"].index)
            yield (threat, eps, a.model, b.model), status


def _corrected(
    tests: dict[Pair, Test], headline: dict[Any, Any], count: int
) -> dict[Pair, dict[str, object]]:
    """All rows are one family, so that a reader may pick any budget and still trust its test."""
    p_values = holm([test.p_value for test in tests.values()] + [1] * (count - len(tests)))
    corrected = [t._replace(p_value=p) for t, p in zip(tests.values(), p_values, strict=False)]
    unsettled = count - sum(test.significant for test in corrected)
    figures: dict[Pair, dict[str, object]] = {}
    for pair, test in zip(tests, corrected, strict=True):
        sides = [headline[*pair[:2], model] for model in pair[2:]]
        leader, other = sides if test.difference > 0 else reversed(sides)
        wins = test.significant and leader.strong and not leader.doubted
        needed, verdict = None, f"{leader.model} is better"
        if not test.significant:
            if isinstance(test, Paired) and round(test.difference, 12):
                needed = _rounded_up(test.images_needed(unsettled))
            verdict = f"{_left_open(tests[pair], count)}; {_advice(test, leader, other, needed)}"
        elif not wins:
            why = "its figure is doubted" if leader.doubted else "no strong attack searched it"
            verdict = f"no winner: {leader.model} is ahead, but {why}"
        figures[pair] = test._asdict() | {
            "p_uncorrected": tests[pair].p_value,
            "significant": wins,
            "images_needed": needed,
            "verdict": verdict,
        }
    return figures


def _left_open(alone: Test, count: int) -> str:
    """`alone` is the test before its correction for `count` comparisons."""
    text = f"not distinguishable at {alone.samples:,} images"
    if isinstance(alone, RecipeTest):
        text += " and these seeds"
    if alone.significant:
        chance = "p < 0.001" if alone.p_value < 0.001 else f"p = {alone.p_value:.3f}"
        text += f" once p is corrected for {count:,} comparisons (alone, {chance})"
    return text


def _advice(test: Test, leader: Any, other: Any, needed: int | None) -> str:
    """More data cannot mend a figure that the attacks left too high."""
    if not round(test.difference, 12):
        return "the scores are equal"
    if doubted := [each.model for each in (leader, other) if each.doubted]:
        return f"first settle the doubt about {' and '.join(doubted)}"
    if not leader.strong:
        return f"first run a strong attack on {leader.model}"
    if isinstance(test, RecipeTest):
        return f"more {'seeds' if test.from_seeds > 0.5 else 'images'} would help most"
    return f"about {needed:,} would settle it"


def _rounded_up(count: float) -> int:
    """To two digits, which is all that the estimate is good for."""
    unit: int = 10 ** max(0, int(math.log10(count)) - 1)
    return math.ceil(count / unit) * unit
