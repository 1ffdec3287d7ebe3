"""The names and columns of the tables that every run has."""

from typing import NamedTuple

FORMAT_VERSION = 2
WORST_CASE = "worst-case"

NAMES = ("model", "threat", "attack")
COSTS = ("forward", "backward", "seconds")
FIGURES = (
    *("status", "samples", "clean_accuracy", "robust_accuracy", "ci_low", "ci_high"),
    *("success_rate", "success_rate_8bit", "median_distance", "mean_psnr"),
)
CERTIFIED = ("certified_accuracy", "certified_alpha")
SUMMARY_COLUMNS = (
    *(*NAMES, "eps", *FIGURES, *COSTS),
    *("norm", "targeted", "strong", "upper_bound", "reason"),
    *("clean_rejected", *CERTIFIED),
)
CERTIFICATE_COLUMNS = (
    *("model", "threat", "certificate", "eps", "status"),
    *(*CERTIFIED, "broken", *COSTS, "reason"),
)
RECIPE_COLUMNS = (
    *("recipe", "threat", "attack", "eps", "status", "seeds", "samples"),
    *("mean", "sd", "ci_low", "ci_high", "clean_mean", "clean_sd"),
    *("certified_mean", "certified_sd", "certified_alpha", "clean_rejected", "upper_bound"),
    *("targeted", "measure", "strong", "doubted", "doubts"),
)
SAMPLE_TYPES = {
    **{"eps": float, "index": int, "label": int, "target": int, "clean_prediction": int},
    **{"prediction": int, "clean_correct": float, "robust": float, "success": bool},
    **{"distance": float, "l2": float, "psnr": float, "survives_8bit": bool, "trial": int},
}
# Empty without a certificate, and without a query limit.
OPTIONAL_SAMPLE_TYPES = {"certified": "boolean", "queries": "Int64"}


class Trial(NamedTuple):
    """One attack on one model under one threat and budget. A minimal attack's eps is None."""

    model: str
    threat: str
    attack: str
    eps: float | None
