"""transfer.csv: each model's adversarial images, judged on every other."""

from typing import ClassVar

import pandas as pd

from harness import Analysis, InputError, Measured, Results, Study, unknown
from harness.reporting import Replay


class Transfer(Analysis):
    """Tries each model's adversarial images on every other; successes count in the worst case.

    `attacks` and `sources` narrow it to the images of some attacks and of some models.
    """

    attacks: tuple[str, ...] | None = None
    sources: tuple[str, ...] | None = None

    table_columns: ClassVar = {
        "transfer": (
            *("source", "model", "threat", "attack", "eps", "status", "samples", "measure"),
            *("clean_accuracy", "robust_accuracy", "ci_low", "ci_high", "success_rate"),
            *("success_rate_8bit", "median_distance", "mean_psnr"),
        )
    }

    def replays(self, study: Study) -> list[Replay]:
        attacks = _chosen("attack", "attacks", self.attacks, list(study.attacks))
        sources = _chosen("model", "sources", self.sources, list(study.models))
        return [
            Replay(trial, model)
            for trial in study.trials
            if trial.attack in attacks and trial.model in sources
            for model in study.models
            if model != trial.model
        ]

    def tables(self, results: Results, measured: Measured) -> dict[str, pd.DataFrame]:
        measures = results.headline[["threat", "measure"]].drop_duplicates()
        return {
            "transfer": results.tables["_replays"]
            .astype({"threat": str})
            .merge(measures, "left", "threat")
        }


def _chosen(what: str, option: str, names: tuple[str, ...] | None, valid: list[str]) -> list[str]:
    for name in names or ():
        if name not in valid:
            raise InputError(unknown(what, name, valid), option=option)
    return valid if names is None else list(names)
