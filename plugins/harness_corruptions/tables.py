"""The tables. An image's copies are not independent, so it counts once, with their mean."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.reporting import Arrays, Paired, holm, interval, paired_test
from harness_corruptions.names import MEAN, SEVERITIES

# Of each model: `correct` and `rejected`, by corruption, image and severity.
Scores = Mapping[str, Arrays]
ACCURACY_COLUMNS = (
    *("model", "corruption", "severity", "samples"),
    *("accuracy", "ci_low", "ci_high", "rejected"),
)


def accuracies(scores: Scores, names: Sequence[str]) -> pd.DataFrame:
    """A row without a severity is the mean over all five."""
    rows = []
    for model, own in scores.items():
        kinds = (_by_corruption(own[kind], names) for kind in ("correct", "rejected"))
        for (name, correct), (_, rejected) in zip(*kinds, strict=True):
            for place, severity in ((slice(None), None), *enumerate(SEVERITIES)):
                count, accuracy = len(correct), correct[:, place].mean()
                figures = accuracy, *interval(accuracy * count, count), rejected[:, place].mean()
                rows.append((model, name, severity, count, *figures))
    return pd.DataFrame(rows, columns=ACCURACY_COLUMNS).astype({"severity": "Int64"})


def comparisons(scores: Scores, names: Sequence[str]) -> pd.DataFrame:
    """The means are one family of tests, and the single corruptions another."""
    rows = []
    for pair in itertools.combinations(scores, 2):
        sides = (_by_corruption(scores[model]["correct"], names) for model in pair)
        for (name, a), (_, b) in zip(*sides, strict=True):
            rows.append((name, *pair, *paired_means(a.mean(1), b.mean(1))))
    table = pd.DataFrame(rows, columns=["corruption", "model_a", "model_b", *Paired._fields])
    corrected = table.groupby(table["corruption"] == MEAN)["p_value"].transform(holm)
    table = table.assign(p_value=corrected, p_uncorrected=table["p_value"])
    tests = table[list(Paired._fields)].itertuples(index=False)
    return table.assign(significant=[Paired(*test).significant for test in tests])


def paired_means(a: NDArray[Any], b: NDArray[Any]) -> Paired:
    """McNemar's test, in the unit in which the gaps vary as much as whole images would.

    Taken as shares of an image, many small gaps would get an interval several times too wide.
    """
    gaps = np.abs(a - b)
    unit = float(np.square(gaps).sum() / gaps.sum()) if gaps.any() else 1.0
    test = paired_test(a / unit, b / unit)
    in_units = ("difference", "ci_low", "ci_high", "only_a", "only_b")
    return test._replace(**{name: unit * getattr(test, name) for name in in_units})


def _by_corruption(
    values: NDArray[Any], names: Sequence[str]
) -> Iterator[tuple[str, NDArray[Any]]]:
    yield MEAN, values.mean(0)
    yield from zip(names, values, strict=True)
