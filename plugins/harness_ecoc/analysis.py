"""The numbers behind the paper's Tables 1 to 4 and Figures 2 to 4."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from pydantic import PositiveInt
from sklearn.metrics import roc_auc_score

from harness import Analysis, InputError, Measured, Probe, Results, Study
from harness.reporting import Trial
from harness_ecoc.probe import before_and_after

Row = dict[str, Any]
NAMES = ("model", "threat", "attack")
PROBABILITIES = ("true_before", "true_after", "target_before", "target_after")
SETTINGS = ("rounds", "steps", "confidence")
OUTCOMES = (
    *("images", "success_rate", "success_rate_8bit", "mean_psnr", "median_l2"),
    *("bits_flipped", "bits_off_target"),
)
EXAMPLE_COLUMNS = (*NAMES, "position", "index", "label", "reached", "psnr")


class EcocAnalysis(Analysis):
    """Success against PSNR, probabilities, detection and flipped bits, for each minimal attack."""

    table_columns: ClassVar = {
        "ecoc_attacks": (*NAMES, "use", *SETTINGS, *OUTCOMES, "drawn"),
        "ecoc_probabilities": (
            *(*NAMES, "use", *SETTINGS, "success_rate", "mean_psnr", *PROBABILITIES, "auroc"),
        ),
        "ecoc_psnr": (*NAMES, "psnr_at_least", "success_rate"),
        "ecoc_histogram": (*NAMES, "low", "high", "clean", "adversarial"),
        "ecoc_examples": EXAMPLE_COLUMNS,
    }

    bins: PositiveInt = 10
    examples: PositiveInt = 4

    def probes(self, study: Study) -> Iterator[Probe]:
        if study.attacks and all(study.traits(each).kind != "minimal" for each in study.attacks):
            raise InputError("this analysis needs a minimal attack, such as cw, ecoc-bit or min-l2")
        for trial in study.trials:
            if trial.eps is None:
                yield Probe(trial, trial.model, before_and_after, trial=trial)

    def tables(self, results: Results, measured: Measured) -> dict[str, pd.DataFrame]:
        images = {
            trial: _images(results, trial).assign(**measured[trial])
            for trial in results.trials
            if trial in measured
        }
        # Like every success rate, these are over the images that were classified correctly.
        images = {trial: rows[rows["l2"].notna()] for trial, rows in images.items()}
        images = {trial: rows for trial, rows in images.items() if len(rows)}
        if not images:
            return {}
        listed: dict[str, list[Row]] = {}
        for trial, rows in images.items():
            entry = results.record["suite"]["attacks"][trial.attack]
            names = dict(zip(NAMES, trial, strict=False))
            settings = names | {name: entry.get(name) for name in ("use", *SETTINGS)}
            for table, found in {
                "ecoc_attacks": [settings | _outcome(rows)],
                "ecoc_probabilities": [settings | _probabilities(rows)],
                "ecoc_psnr": [names | each for each in _psnr_curve(rows)],
                "ecoc_histogram": [names | each for each in _histogram(rows, self.bins)],
            }.items():
                listed.setdefault(table, []).extend(found)
        tables = {name: pd.DataFrame(rows) for name, rows in listed.items() if rows}
        for name in ("ecoc_attacks", "ecoc_probabilities"):
            tables[name] = tables[name].astype({"rounds": "Int64", "steps": "Int64"})
        tables["ecoc_attacks"]["drawn"] = _best_of_each_kind(tables["ecoc_attacks"])
        coded = [trial.model for trial, rows in images.items() if rows["coded"].any()]
        tables["_ecoc_coded"] = pd.DataFrame({"model": coded}, dtype=str)
        examples = self._examples(tables["ecoc_attacks"], images, results)
        return tables | ({"ecoc_examples": pd.concat(examples)} if examples else {})

    def _examples(
        self, attacks: pd.DataFrame, images: dict[Trial, pd.DataFrame], results: Results
    ) -> list[pd.DataFrame]:
        """For each model and threat, the first images that the most of the drawn attacks broke."""
        columns = list(EXAMPLE_COLUMNS)
        found = []
        for _, drawn in attacks[attacks["drawn"]].groupby(["model", "threat"], sort=False):
            trials = [Trial(row.model, row.threat, row.attack, None) for row in drawn.itertuples()]
            rows = pd.concat([_broken(images[trial]) for trial in trials])
            rows = rows[rows["position"] < results.record["data"]["kept_images"]]
            counts = rows.groupby("position").size().sort_values(ascending=False, kind="stable")
            if len(rows):
                found.append(rows[rows["position"].isin(counts.index[: self.examples])][columns])
        return found


def _images(results: Results, trial: Trial) -> pd.DataFrame:
    """A minimal attack's rows at its largest budget. Its distances do not depend on the budget."""
    rows = results.samples
    rows = rows[(rows["trial"] == results.trials.index(trial)) & (rows["attack"] == trial.attack)]
    rows = rows[rows["eps"] == rows["eps"].max()]
    return rows.assign(position=np.arange(len(rows)))


def _broken(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[np.isfinite(rows["l2"])]


def _outcome(rows: pd.DataFrame) -> Row:
    broken = _broken(rows)
    return {
        "images": len(rows),
        "success_rate": len(broken) / len(rows),
        "success_rate_8bit": rows["survives_8bit"].mean(),
        "mean_psnr": broken["psnr"].mean(),
        "median_l2": rows["l2"].median(),
        **broken.reindex(columns=["bits_flipped", "bits_off_target"]).mean(),
    }


def _probabilities(rows: pd.DataFrame) -> Row:
    """The AUROC is that of a detector that flags an image whose top probability is low."""
    broken, auroc = _broken(rows), np.nan
    if len(broken):
        is_clean = np.repeat([True, False], [len(rows), len(broken)])
        auroc = roc_auc_score(is_clean, np.concatenate([rows["top_before"], broken["top_after"]]))
    return {
        "success_rate": len(broken) / len(rows),
        "mean_psnr": broken["psnr"].mean(),
        **broken[list(PROBABILITIES)].mean(),
        "auroc": auroc,
    }


def _psnr_curve(rows: pd.DataFrame) -> Iterator[Row]:
    ratios = rows["psnr"].dropna()
    if len(ratios):
        for level in range(int(ratios.min()), int(ratios.max()) + 2):
            yield {"psnr_at_least": level, "success_rate": (ratios >= level).sum() / len(rows)}


def _histogram(rows: pd.DataFrame, bins: int) -> Iterator[Row]:
    edges = np.arange(bins + 1) / bins
    clean, adversarial = (
        np.histogram(top.clip(0, 1), edges)[0]
        for top in (rows["top_before"], _broken(rows)["top_after"])
    )
    for values in zip(edges, edges[1:], clean, adversarial, strict=False):
        yield dict(zip(("low", "high", "clean", "adversarial"), values, strict=True))


def _best_of_each_kind(attacks: pd.DataFrame) -> pd.Series:
    """Of a sweep, the figures show the setting with most success and then least distortion."""
    ranked = attacks.fillna({"confidence": 0}).sort_values(
        ["confidence", "success_rate", "median_l2"], ascending=[True, False, True], kind="stable"
    )
    return ~ranked.duplicated(["model", "threat", "use"])
