"""What the attacks did, and how well a prediction foresaw it: section 4."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import entr

from harness import Results
from harness.reporting import WORST_CASE, Trial
from harness_susceptibility.prediction import Prediction, shares

# This much of a guess is spread evenly, so that an unforeseen flip has a finite cross-entropy.
DOUBT = 0.01

Figures = dict[str, float]


@dataclass(frozen=True)
class Outcome:
    """The flips of one attack at one eps: images correct at the start, then in another class."""

    trial: Trial
    classes: int
    sources: NDArray[np.int64]
    targets: NDArray[np.int64]
    # The flipped images that the same attack leaves correct at a larger eps.
    recovered: pd.DataFrame


def outcomes(results: Results) -> Iterator[Outcome]:
    samples = results.samples
    untargeted = samples[samples["target"].isna() & (samples["attack"] != WORST_CASE)]
    for names, rows in untargeted.groupby(["model", "threat", "attack"], sort=False):
        correct_at = np.full(results.record["data"]["samples"], np.nan)
        found = []
        for eps, block in reversed(list(rows.groupby("eps"))):
            block = block.reset_index(drop=True).assign(correct_at=correct_at)
            flipped = block["success"] & (block["prediction"] >= 0)
            flips = block[flipped & (block["prediction"] != block["label"])]
            found.append(
                Outcome(
                    Trial(names[0], names[1], names[2], eps),
                    len(results.class_names),
                    flips["label"].to_numpy(),
                    flips["prediction"].to_numpy(),
                    flips[["index", "label", "prediction", "correct_at"]].dropna(),
                )
            )
            correct_at = np.where(block["success"], correct_at, eps)
        yield from reversed(found)


def of_chance(outcome: Outcome, ks: Sequence[int]) -> Iterator[Figures]:
    classes = outcome.classes
    uniform = dict.fromkeys(("entropy", "cross_entropy"), math.log(classes - 1))
    return (_accuracies(k / classes, k / (classes - 1)) | uniform for k in ks)


def of_oracle(outcome: Outcome, ks: Sequence[int]) -> Iterator[Figures]:
    """The best k classes, and the best probabilities, in hindsight."""
    counts = np.zeros((outcome.classes, outcome.classes))
    np.add.at(counts, (outcome.sources, outcome.targets), 1)
    overall, by_source = np.sort(counts.sum(0)), np.sort(counts).sum(0)
    entropies = _entropies(outcome, shares(counts), doubt=0)
    flips = len(outcome.sources)
    for k in ks:
        yield _accuracies(overall[-k:].sum() / flips, by_source[-k:].sum() / flips) | entropies


def of_prediction(outcome: Outcome, ks: Sequence[int], guess: Prediction) -> Iterator[Figures]:
    pairs = outcome.sources, outcome.targets
    farthest = guess.distances.max(where=np.isfinite(guess.distances), initial=0)
    figures = _entropies(outcome, guess.probabilities, DOUBT) | {
        "displacement": np.minimum(guess.distances[pairs], farthest).mean(),
        "crossing_share": 1 - guess.edges[pairs].mean(),
    }
    for k in ks:
        overall = np.isin(outcome.targets, guess.ranking[:k])
        by_source = guess.ranking_by_source[outcome.sources, :k] == outcome.targets[:, None]
        yield _accuracies(overall.mean(), by_source.any(1).mean()) | figures


def _accuracies(overall: float, by_source: float) -> Figures:
    return {"top_k_accuracy": overall, "top_k_accuracy_per_source": by_source}


def _entropies(outcome: Outcome, probabilities: NDArray[Any], doubt: float) -> Figures:
    """In nats per flip. A source from which no flip was foreseen gets an even guess."""
    even, foreseen = 1 / (outcome.classes - 1), probabilities.sum(1)[outcome.sources] > 0
    spreads = np.where(foreseen, entr(probabilities).sum(1)[outcome.sources], -np.log(even))
    granted = np.where(foreseen, probabilities[outcome.sources, outcome.targets], even)
    surprises = -np.log((1 - doubt) * granted + doubt * even)
    return {"entropy": spreads.mean(), "cross_entropy": surprises.mean()}
