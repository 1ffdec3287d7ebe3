"""Turns the judge's verdicts into one score per image: for each attack, and in the worst case."""

from collections.abc import Sequence

import numpy as np
from scipy.special import betaincinv

from harness.records.outcomes import Arrays
from harness.threats.eight_bits import within

# In standard errors: how much better another candidate must be to replace the best attack's.
CLEAR_LEAD = 1.5


def score_attack(clean: Arrays, judged: Arrays, eps: float, *, targeted: bool) -> Arrays:
    """The attack's image counts where it is within `eps` and no better for the model than clean."""
    picking_clean = np.ones_like(clean["picking"]) if targeted else clean["picking"]
    is_inside = judged["distance"] <= eps * (1 + 1e-9)
    counts = is_inside & (judged["picking"] <= picking_clean)
    holds = judged["holds"] * clean["holds"] if targeted else judged["holds"]
    correct = clean["picking"] >= 0.5
    found = correct & (judged["picking"] < 0.5)
    failure = np.where(correct, np.inf, np.nan)
    rounds_out = is_inside & ~within(judged["distance_8bit"], eps)
    survives = np.where(rounds_out, judged["survives_8bit_inward"], judged["survives_8bit"])
    return {
        "prediction": np.where(counts, judged["prediction"], clean["prediction"]),
        "robust": np.where(counts, holds, clean["holds"]).astype(np.float64),
        "success": counts & found,
        "distance": np.where(found, judged["distance"], failure),
        "l2": np.where(found, judged["l2"], failure),
        "survives_8bit": found & survives,
        "picking": np.where(counts, judged["picking"], np.inf),
        "share": np.where(counts, judged["picking"], picking_clean),
        "firmness": judged["firmness"],
        "queries": judged.get("queries", np.full(len(found), np.nan)).astype(float),
    }


def worst_of(scores: Sequence[Arrays], draws: int | None = None) -> Arrays:
    """Each image's worst candidate: the likeliest to fool, then the nearest, then the first.

    A random model's shares come from a few `draws`, and picking by them alone would trade the best
    attack's images for lucky ones. So those stay, unless another is clearly better.
    """
    stacked = {name: np.stack([each[name] for each in scores]) for name in scores[0]}
    worst = np.lexsort((stacked["distance"], -stacked["firmness"], stacked["picking"]), axis=0)[:1]
    if draws:
        shares = stacked["share"]
        best = np.lexsort((-np.median(stacked["firmness"], 1), shares.mean(1)))[0]
        rival = np.take_along_axis(shares, worst, 0)
        pooled = (shares[best] + rival) / 2
        noise = np.sqrt(2 * pooled * (1 - pooled) / draws)
        worst = np.where(shares[best] - rival > CLEAR_LEAD * noise, worst, best)
    chosen = {name: np.take_along_axis(each, worst, 0)[0] for name, each in stacked.items()}
    # A minimal attack may have found an image past this budget, and any success may survive 8 bits.
    chosen |= {name: stacked[name].min(0) for name in ("distance", "l2")}
    chosen["psnr"] = np.fmax.reduce(stacked["psnr"])
    # The quickest success, or else the longest search.
    quickest = np.fmin.reduce(np.where(stacked["success"], stacked["queries"], np.nan))
    chosen["queries"] = np.where(chosen["success"], quickest, np.fmax.reduce(stacked["queries"]))
    return chosen | {"survives_8bit": (stacked["survives_8bit"] & stacked["success"]).any(0)}


def interval(successes: float, count: int) -> tuple[float, float]:
    """The exact 95% interval of Clopper and Pearson. Shares of draws only make it cautious."""
    failures = count - successes
    low = float(betaincinv(successes, failures + 1, 0.025)) if successes > 0 else 0.0
    high = float(betaincinv(successes + 1, failures, 0.975)) if failures > 0 else 1.0
    return low, high


def psnr(l2: np.ndarray, values_per_image: int) -> np.ndarray:
    """In dB, and NaN where no adversarial image was found."""
    moved = np.where(np.isfinite(l2) & (l2 > 0), l2, np.nan)
    return np.asarray(20 * np.log10(np.sqrt(values_per_image) / moved))


def figures(clean: Arrays, scores: Arrays) -> dict[str, float]:
    """The figures of one row of the summary."""
    count, correct, robust = len(clean["holds"]), clean["holds"].sum(), scores["robust"].sum()
    low, high = interval(float(robust), count)
    distances = scores["distance"][~np.isnan(scores["distance"])]
    ratios = scores["psnr"][~np.isnan(scores["psnr"])]
    surviving = (scores["success"] & scores["survives_8bit"]).sum()
    return {
        "robust_accuracy": robust / count,
        "ci_low": low,
        "ci_high": high,
        "success_rate": max(0, (correct - robust) / correct) if correct else np.nan,
        "success_rate_8bit": surviving / len(distances) if len(distances) else np.nan,
        "median_distance": float(np.median(distances)) if len(distances) else np.nan,
        "mean_psnr": float(ratios.mean()) if len(ratios) else np.nan,
    }
