"""Exact nearest neighbours, without most of the arithmetic.

A point's sketch is its first principal components and the length of what they leave out. Two
sketches are never farther apart than their points, so a pair whose sketches are too far apart need
not be measured. The sketch decides only the time taken, and never the answer.
"""

import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import euclidean_distances
from sklearn.utils.extmath import randomized_svd
from threadpoolctl import threadpool_limits

Floats = NDArray[np.float32]
Indices = NDArray[np.intp]

SKETCH_SIZES = (32, 64, 96, 128, 192, 256, 384, 512)
FEWEST_WORTH_SKETCHING = 3000
TRIAL_POINTS = 64
# Fetching and subtracting one value takes as long as this many steps of a matrix product.
MEASURING_COST = 60
GROUP = 16
BLOCK_PAIRS = 2**24
CACHED_VALUES = 2**17
MOST_THREADS = 8
# Covers float32 rounding in a sketch and in its products, as a share of the squared lengths.
SLACK = 2e-5


class Neighbours(NamedTuple):
    """A row for each point, nearest first."""

    indices: Indices
    squared_distances: Floats


def nearest_neighbours(points: Floats, count: int, threads: int = 1) -> Neighbours:
    """Each point's `count` nearest other points. The same on any number of threads."""
    search = _Search(points, _sketches(points, count), count)
    blocks = np.array_split(np.arange(len(points)), 1 + len(points) ** 2 // BLOCK_PAIRS)
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(min(threads, MOST_THREADS)) as pool:
        indices, distances = zip(*pool.map(search, blocks), strict=True)
    return Neighbours(np.concatenate(indices), np.concatenate(distances))


def _sketches(points: Floats, count: int) -> Floats:
    centre = points.mean(0, dtype=np.float64).astype(np.float32)
    basis = _cheapest_basis(points, centre, count)
    if basis is None:
        return np.asarray(points - centre)
    blocks = np.array_split(points, 1 + points.size // BLOCK_PAIRS * 4)
    return np.concatenate([_sketch(block - centre, basis) for block in blocks])


def _sketch(centred: Floats, basis: Floats) -> Floats:
    kept = centred @ basis.T
    return np.column_stack([kept, np.linalg.norm(centred - kept @ basis, axis=1)])


def _cheapest_basis(points: Floats, centre: Floats, count: int) -> Floats | None:
    """Counts the work of each sketch size on a sample. None if the whole points are cheapest."""
    total, width = points.shape
    sizes = [size for size in SKETCH_SIZES if 2 * size <= width]
    if total < FEWEST_WORTH_SKETCHING or not sizes:
        return None
    generator = np.random.default_rng(0)
    sample = points[generator.choice(total, FEWEST_WORTH_SKETCHING, replace=False)] - centre
    basis: Floats = randomized_svd(sample, sizes[-1], n_iter=1, random_state=0)[2]
    # As many sample points stand for as large a share of the data as `count` points of the whole.
    rank = 1 + count * len(sample) // total

    def distances(rows: Floats) -> Any:
        return euclidean_distances(rows[:TRIAL_POINTS], rows[TRIAL_POINTS:])

    radii = np.sort(distances(sample))[:, :rank][:, -1:]

    def work(size: int) -> float:
        measured = np.mean(distances(_sketch(sample, basis[:size])) <= radii)
        return float(size + MEASURING_COST * measured * width)

    cost, size = min((work(size), size) for size in sizes)
    return basis[:size] if cost < width else None


class _Search:
    def __init__(self, points: Floats, sketches: Floats, count: int) -> None:
        self.points, self.sketches, self.count = points, sketches, count
        self.local = threading.local()
        self.lengths = (1 - SLACK) * np.einsum("ij,ij->i", sketches, sketches)
        # Columns c, c + groups, c + 2·groups … form a group, which is first judged by its minimum.
        self.group = GROUP if len(points) > 8 * GROUP * count else 1
        self.groups = -(-len(points) // self.group)
        self.columns = np.zeros((self.group * self.groups, sketches.shape[1] + 1), np.float32)
        self.columns[: len(points), :-1] = sketches
        self.columns[:, -1] = np.finfo(np.float32).max
        self.columns[: len(points), -1] = self.lengths

    def __call__(self, rows: Indices) -> Neighbours:
        own = np.arange(len(rows))
        # Lower bounds of the squared distances, less each row's own squared length.
        factors = np.pad(-2 * self.sketches[rows], ((0, 0), (0, 1)), constant_values=1)
        bounds = np.matmul(factors, self.columns.T, out=self._scratch(len(rows)))
        bounds[own, rows] = np.inf
        bounds = bounds.reshape(len(rows), self.group, self.groups)
        lowest = bounds.min(1)

        # The likeliest points give each row a radius that its neighbours cannot exceed.
        tried = min(self.count + 8, len(self.points) - 1)
        groups = np.argpartition(lowest, tried - 1)[:, :tried].ravel()
        sources = own.repeat(tried)
        members = bounds[sources, :, groups].argmin(1)
        targets = members * self.groups + groups
        distances = self._measure(rows[sources], targets)
        radii = np.sort(distances.reshape(-1, tried))[:, self.count - 1]
        bounds[sources, members, groups] = np.inf

        # Nothing is nearer than a duplicate, however many more of them there are.
        limits = np.where(radii > 0, radii - self.lengths[rows], -np.inf)[:, None]
        more_sources, groups = np.nonzero(lowest <= limits)
        places, members = np.nonzero(bounds[more_sources, :, groups] <= limits[more_sources])
        more_sources, more_targets = more_sources[places], members * self.groups + groups[places]

        distances = np.concatenate([distances, self._measure(rows[more_sources], more_targets)])
        sources, targets = np.append(sources, more_sources), np.append(targets, more_targets)
        order = np.lexsort((targets, distances, sources))
        nearest = order[np.searchsorted(sources[order], own)[:, None] + np.arange(self.count)]
        return Neighbours(targets[nearest], distances[nearest])

    def _scratch(self, rows: int) -> Floats:
        """Each thread reuses its memory, since fresh pages cost more than the product does."""
        if len(getattr(self.local, "scratch", ())) < rows:
            self.local.scratch = np.empty((rows, len(self.columns)), np.float32)
        return np.asarray(self.local.scratch[:rows])

    def _measure(self, sources: Indices, targets: Indices) -> Floats:
        distances = np.empty(len(sources), np.float32)
        step = max(1, CACHED_VALUES // self.points.shape[1])
        for start in range(0, len(sources), step):
            pairs = slice(start, start + step)
            differences = self.points[sources[pairs]]
            differences -= self.points[targets[pairs]]
            distances[pairs] = np.einsum("ij,ij->i", differences, differences)
        return distances
