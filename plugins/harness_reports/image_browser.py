"""What the page's image browser knows: each model's and attack's result on every image."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness import Results
from harness.reporting import WORST_CASE, ThreatTerms
from harness_reports.gallery import class_names
from harness_reports.image_pictures import pictures
from harness_reports.packing import Columns, three_digits
from harness_reports.views import View

HELD, BROKEN, WRONG, PROVED, UNKNOWN = range(5)
# Past this many bytes only worst cases are added, so that the page can still be mailed.
MOST_BYTES = 8e6
# The codes for a NaN output and for a rejection are below 0.
FIRST_CLASS = 2

Entry = dict[str, Any]
# A block, or one for each image.
Place = int | NDArray[np.intp]


def browser_data(results: Results, views: list[View], picture_bytes: float) -> Entry | None:
    if results.samples.empty:
        return None
    blocks, names = _Blocks(results), class_names(results)
    rows = dict(iter(results.summary.groupby(["threat", "eps"])))
    offered = [(view.board.threat, view.eps) for view in views]
    return {
        "count": blocks.count,
        "kept": results.record["data"]["kept_images"],
        "classes": [names[number] for number in sorted(names)],
        "labels": np.unique(blocks.column("label", 0)).tolist(),
        "models": list(results.record["models"]),
        "trials": [trial[:3] for trial in results.trials],
        "images": blocks.images(),
        "views": [
            blocks.view(view, rows[key].itertuples(), list(results.record["models"]))
            for view, key in zip(views, offered, strict=True)
        ],
        "pictures": pictures(results, offered, picture_bytes),
        "columns": list(blocks.columns.texts),
    }


class _Blocks:
    """`samples` has a block of rows for each row of the summary that has a figure."""

    def __init__(self, results: Results) -> None:
        self._samples, self.count = results.samples, results.record["data"]["samples"]
        heads = results.samples[["model", "threat", "eps", "attack"]].iloc[:: self.count]
        self._places = {key: at for at, key in enumerate(heads.itertuples(False, None))}
        self._of_model = defaultdict(list)
        for (model, threat, eps, _), place in self._places.items():
            self._of_model[model].append((threat, eps, place))
        self._arrays: dict[str, NDArray[Any]] = {}
        # Images that are alike in robustness lie side by side, so their results form runs.
        self._order = np.argsort(self._array("robust").sum(0), kind="stable")
        self.columns = Columns()

    def column(self, name: str, place: Place) -> NDArray[Any]:
        return np.asarray(self._array(name)[place, self._order])

    def images(self) -> Entry:
        return {name: self.columns.add(self.column(name, 0)) for name in ("index", "label")}

    def view(self, view: View, rows: Iterable[Any], models: list[str]) -> Entry:
        terms = view.board.terms
        scale, unit = 1, terms.units.get("eps", "")
        if terms.members:
            scale, unit = 100, "% of its budget"
        elif terms.budget(view.eps).endswith("/255"):
            scale, unit = 255, "/255"
        entries: dict[str, list[Entry]] = {model: [] for model in models}
        for row in rows:
            at = 0 if row.attack == WORST_CASE else len(entries[row.model])
            entries[row.model].insert(at, self._entry(row, terms, scale))
        return {
            "title": terms.at(view.eps),
            "held": view.board.measure if view.board.targeted else "not broken",
            "unit": unit,
            "models": list(entries.values()),
        }

    def _entry(self, row: Any, terms: ThreatTerms, scale: int) -> Entry:
        entry, is_worst = (
            {"attack": row.attack, "doubted": bool(row.doubted)},
            row.attack == WORST_CASE,
        )
        if (place := self._places.get((row.model, row.threat, row.eps, row.attack))) is not None:
            if not is_worst and self.columns.size > MOST_BYTES:
                return entry | {"missing": "left out", "reason": "it is in samples.csv"}
            columns = self._results(place, scale, is_worst)
        elif is_worst and row.status == "failed" and self._of_model[row.model]:
            entry |= {"failed": True, "reason": row.reason}
            columns = self._known_despite_failure(row, terms, scale)
        else:
            return entry | {"missing": row.status, "reason": row.reason}
        return entry | {"columns": {name: self.columns.add(each) for name, each in columns.items()}}

    def _known_despite_failure(
        self, row: Any, terms: ThreatTerms, scale: int
    ) -> dict[str, NDArray[Any]]:
        """What is wrong when clean, proved, or broken within the budget by another attack."""
        limits = {each.name: eps for each, eps in terms.members} or {row.threat: row.eps}
        own = self._of_model[row.model][::-1]  # Of equal results, that of the largest budget.
        within = [place for threat, eps, place in own if eps <= limits.get(threat, -1)]
        here = [place for threat, eps, place in own if (threat, eps) == (row.threat, row.eps)]
        places = np.array([*here, *within] or [own[0][2]])
        picked = places[np.argmin([self.column("robust", place) for place in places], axis=0)]
        columns = self._results(picked, scale, is_worst=bool(here))
        outcome = columns["outcome"]
        is_broken = (outcome == BROKEN) & bool(within)
        is_known = is_broken | np.isin(outcome, (WRONG, PROVED))
        return columns | {
            "outcome": np.where(is_known, outcome, UNKNOWN),
            **{name: columns[name] * is_broken for name in ("share", "changed", "queries")},
            # A union measures in shares of a budget, and its threats in their own units.
            "distance": columns["distance"] * (is_broken & (not terms.members)),
            "target": columns["target"] * bool(within),
        }

    def _results(self, place: Place, scale: int, is_worst: bool) -> dict[str, NDArray[Any]]:
        robust, clean = self.column("robust", place), self.column("clean_prediction", place)
        prediction = self.column("prediction", place)
        is_wrong, is_broken = self.column("clean_correct", place) < 0.5, robust < 0.5
        is_proved = is_worst & (self.column("certified", place) > 0)
        # A random model may hold against what was picked as a success.
        is_void = is_wrong | (self.column("success", place) & ~is_broken)
        distance = np.where(is_void, np.nan, scale * self.column("distance", place))
        return {
            "outcome": np.select([is_wrong, is_broken, is_proved], [WRONG, BROKEN, PROVED], HELD),
            "share": np.where(robust % 1 > 0, (100 * robust).round(), 0),
            "clean": clean + FIRST_CLASS,
            "changed": np.where(prediction == clean, 0, prediction + FIRST_CLASS + 1),
            "distance": three_digits(distance),
            "trial": self.column("trial", place),
            **{name: self.column(name, place) + 1 for name in ("target", "queries")},
        }

    def _array(self, name: str) -> NDArray[Any]:
        """With -1 where an optional column is empty."""
        if name not in self._arrays:
            values = self._samples[name]
            if pd.api.types.is_extension_array_dtype(values):
                values = values.astype("Int32").fillna(-1).astype(np.int32)
            self._arrays[name] = values.to_numpy().reshape(-1, self.count)
        return self._arrays[name]
