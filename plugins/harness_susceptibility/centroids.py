"""Distances between the classes' centres of mass: equations 2 and 3 of Pan et al."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import euclidean_distances
from sklearn.metrics.pairwise import cosine_similarity

from harness_susceptibility.survey import Survey


def euclidean(survey: Survey) -> NDArray[np.float64]:
    """The distance between class centroids."""
    return apart(survey.class_means(survey.points))


def euclidean_cosine(survey: Survey) -> NDArray[np.float64]:
    """The distance between class centroids, times the cosine of their cosine similarity."""
    centroids = survey.class_means(survey.points)
    return np.asarray(apart(centroids) * np.cos(cosine_similarity(np.nan_to_num(centroids))))


def apart(centroids: NDArray[Any]) -> NDArray[np.float64]:
    """The distance between each two rows; NaN where either is NaN."""
    empty = np.isnan(centroids[:, 0])
    distances = euclidean_distances(np.nan_to_num(centroids - centroids[~empty][0]))
    return np.where(empty | empty[:, None], np.nan, distances)
