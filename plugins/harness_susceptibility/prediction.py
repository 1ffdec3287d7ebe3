"""From class distances to the forbidden distance, the map and the ranking: sections 3.4 and 3.5."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Prediction:
    # Infinite on the diagonal, and where a class has no images to measure.
    distances: NDArray[Any]
    forbidden_distance: float
    edges: NDArray[np.bool_]
    # P(j given i). A row is all zeros where no flip is foreseen from that class.
    probabilities: NDArray[Any]
    # Each class's share of the foreseen flips.
    scores: NDArray[Any]
    # The classes, likeliest first: over all, and from each class.
    ranking: NDArray[np.intp]
    ranking_by_source: NDArray[np.intp]

    @classmethod
    def of(cls, distances: NDArray[Any], flips: NDArray[Any] | None = None) -> Self:
        itself = np.eye(len(distances), dtype=bool)
        distances = np.where(itself | np.isnan(distances), np.inf, distances)
        known = distances[np.isfinite(distances)]
        # The mean of equal numbers can round to just below them.
        forbidden = max(float(known.mean(dtype=np.float64)), float(known.min()))
        edges = distances <= forbidden
        if flips is None:
            # Classes at distance 0 share all of their row.
            nearness = edges / np.maximum(distances, 1e-12 * (forbidden or 1))
            flips = shares(nearness)
        flips = np.where(itself, 0, np.nan_to_num(flips))
        scores = shares(flips.sum(0, dtype=np.float64))
        return cls(
            distances,
            forbidden,
            edges,
            shares(flips),
            scores,
            ranking=np.lexsort((distances.min(0), -scores)),
            ranking_by_source=np.lexsort((itself, distances, -flips))[:, :-1],
        )


def shares(amounts: NDArray[Any]) -> NDArray[Any]:
    """Each row over its sum. A row of zeros stays so."""
    totals = amounts.sum(-1, keepdims=True)
    return np.asarray(amounts / np.where(totals > 0, totals, 1))
