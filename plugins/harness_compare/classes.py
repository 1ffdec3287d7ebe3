"""classes.csv: the headline figures for each true class."""

from functools import cache
from typing import ClassVar

import numpy as np
import pandas as pd

from harness import Analysis, Measured, Results
from harness.reporting import WORST_CASE, interval

ROW = ["model", "threat", "eps"]


class Classes(Analysis):
    """Clean and worst-case robust accuracy for each class, and each model's worst class."""

    table_columns: ClassVar = {
        "classes": (
            *(*ROW, "class", "class_name", "samples", "clean_accuracy", "robust_accuracy"),
            *("ci_low", "ci_high", "worst", "measure", "doubted"),
        )
    }
    table_keys: ClassVar = {"classes": ("class",)}

    def tables(self, results: Results, measured: Measured) -> dict[str, pd.DataFrame]:
        worst = results.samples[results.samples["attack"] == WORST_CASE]
        table = worst.groupby([*ROW, "label"], sort=False, as_index=False).agg(
            samples=("robust", "size"),
            clean_accuracy=("clean_correct", "mean"),
            robust_accuracy=("robust", "mean"),
            holding=("robust", "sum"),
        )
        table = table.iloc[np.lexsort((table["label"], table.groupby(ROW, sort=False).ngroup()))]
        limits = list(map(cache(interval), table.pop("holding"), table["samples"]))
        table["ci_low"], table["ci_high"] = np.reshape(limits, (-1, 2)).T
        table["worst"] = table["robust_accuracy"] == table.groupby(ROW)[
            "robust_accuracy"
        ].transform("min")
        table.insert(4, "class_name", np.array(results.class_names)[table["label"]])
        table = table.merge(results.headline[[*ROW, "measure", "doubted"]], "left", ROW)
        return {"classes": table.rename(columns={"label": "class"}).reset_index(drop=True)}
