"""The figures of one run that `diff` can test, image by image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.records.schemas import WORST_CASE
from harness.records.wording import ThreatTerms, measure_name, some
from harness.reporting.boards import Score
from harness.reporting.matching import families
from harness.reporting.recipe_means import by_recipe
from harness.reporting.results import Results

CLEAN = "clean"
LISTED = 8


@dataclass(frozen=True)
class Figure:
    """Of one model, or of each seed of a recipe.

    `images` has a row of scores for each, unless the run stored only the `shares`.
    """

    threat: str | None
    shares: tuple[float, ...]
    images: NDArray[np.float64] | None
    doubts: str = ""
    # Follows its name in the table.
    basis: str = ""

    @classmethod
    def pooled(cls, seeds: Sequence["Figure"]) -> "Figure":
        rows = [each.images for each in seeds if each.images is not None]
        doubts = dict.fromkeys(code for each in seeds for code in each.doubts.split(", ") if code)
        return replace(
            seeds[0],
            shares=tuple(share for each in seeds for share in each.shares),
            images=np.concatenate(rows) if len(rows) == len(seeds) else None,
            doubts=", ".join(doubts),
        )


class RunFigures:
    """Each model's figures by name, at these `places` of the sample. A floor is one of its own."""

    def __init__(
        self, results: Results, terms: Mapping[str, ThreatTerms], places: NDArray[np.int64]
    ) -> None:
        self.results, self._terms, self._places = results, terms, places
        models = results.record["models"]
        self._figures: dict[str, dict[str, Figure]] = {name: {} for name in models}
        # Why a figure that was asked for is missing.
        self._missing: dict[str, dict[str, str]] = {name: {} for name in models}
        worst = results.samples[results.samples["attack"] == WORST_CASE]
        blocks = dict(iter(worst.groupby(["model", "threat", "eps"], sort=False)))
        # Of the images in the source, if any figure has images.
        self.indices = next((each["index"].to_numpy()[places] for each in blocks.values()), places)
        for row in results.headline.itertuples():
            self._add(row, blocks.get((row.model, row.threat, row.eps)))
        self._rows: dict[str, dict[str, Any]] = {}
        for run in (results, by_recipe(results)):
            for row in run.headline.itertuples():
                self._rows.setdefault(row.model, {})[self._name(row)] = row

    def figures(self, models: Sequence[str]) -> dict[str, Figure]:
        """Those that all these models have, since the rest may be the lucky ones."""
        own = [self._figures[model] for model in models]
        names = [name for name in own[0] if all(name in each for each in own)]
        return {name: Figure.pooled([each[name] for each in own]) for name in names}

    def missing(self, models: Sequence[str]) -> dict[str, str]:
        return {name: why for model in models for name, why in self._missing[model].items()}

    def rows(self, models: Sequence[str]) -> dict[str, Any]:
        """The worst-case rows of one model, or of the recipe that has these seeds."""
        first = self.results.record["models"][models[0]]
        return self._rows.get(first["recipe"] if len(models) > 1 else models[0], {})

    @property
    def contents(self) -> str:
        names = [name for own in self._figures.values() for name in own if name != CLEAN]
        models = [
            f"{family} ({some([each['checkpoint'] for each in own.values()])})"
            if all("curve" in each for each in own.values())
            else family
            for family, own in families(self.results).items()
            if any(self._figures[model] for model in own)
        ]
        found = f"{some(models, LISTED)} at {some([*dict.fromkeys(names)], LISTED)}"
        return f"{self.results.folder} has {found if names else 'none'}"

    def _name(self, row: Any) -> str:
        label = self._terms[row.threat].label(row.eps)
        return f"{label} ({measure_name(True)})" if row.targeted else label

    def _add(self, row: Any, images: pd.DataFrame | None) -> None:
        name, figures, missing = self._name(row), self._figures[row.model], self._missing[row.model]

        def figure(threat: str | None, share: float, column: str, **words: str) -> Figure:
            if images is None:
                return Figure(threat, (share,), None, **words)
            scores = images[column].to_numpy(np.float64)[None, self._places]
            is_whole = scores.size == len(images)
            return Figure(threat, (share if is_whole else scores.mean(),), scores, **words)

        score = Score.of(row)
        if images is not None or (score.proved and CLEAN not in figures):
            figures[CLEAN] = figure(None, row.clean_accuracy, "clean_correct")
        if images is None:
            missing[name] = row.reason
        else:
            figures[name] = figure(row.threat, row.robust_accuracy, "robust", doubts=row.doubts)
        for is_statistical, kind in enumerate((" proved", ", the smoothed classifier's floor")):
            if score.proved and score.statistical == is_statistical:
                basis = f" (statistical, alpha {score.alpha:.3g})" * score.statistical
                figures[name + kind] = figure(row.threat, score.floor, "certified", basis=basis)
            elif not score.proved and "certificates" in self.results.tables:
                missing[name + kind] = "no certificate gave a floor: see certificates.csv"
