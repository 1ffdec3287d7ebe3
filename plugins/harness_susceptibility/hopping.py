"""The nearest-neighbour hopping distance: Algorithm 1 and equation 5 of Pan et al."""

from typing import Annotated

import numpy as np
from pydantic import Field
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from harness_susceptibility.contract import Distances
from harness_susceptibility.survey import Survey


def hopping(survey: Survey, *, neighbours: Annotated[int, Field(ge=2)] = 10) -> Distances:
    """The mean number of hops along nearest neighbours from a class's images to another class.

    `neighbours` counts the image itself. A class that cannot be reached from an image counts as
    one hop farther than the farthest that can be reached from any.
    """
    nearest = survey.neighbours(neighbours - 1).indices
    sources = np.arange(len(survey)).repeat(nearest.shape[1])
    # With the edges reversed, one search from a whole class finds every image's way to it.
    reversed_graph = sparse.csr_matrix(
        (np.ones(nearest.size), (nearest.ravel(), sources)), shape=(len(survey), len(survey))
    )
    hops, lost = np.full((2, survey.classes, survey.classes), np.nan)
    present, farthest = np.flatnonzero(survey.counts), 0.0
    for target in present:
        way = dijkstra(
            reversed_graph, indices=np.flatnonzero(survey.labels == target), min_only=True
        )
        unreachable = np.isinf(way)
        way[unreachable] = 0
        farthest = max(farthest, way.max())
        hops[:, target], lost[:, target] = survey.class_means(np.column_stack([way, unreachable])).T
    searches = len(survey) * max(1, len(present) - 1)
    return Distances(
        # At least two, so that no way at all is farther than being next door.
        hops + lost * max(2, farthest + 1),
        unreachable=float(np.nansum(lost * survey.counts[:, None]) / searches),
    )
