"""Van der Maaten and Hinton's t-SNE, and the distance between class centroids in its plane.

Attraction runs over the shared nearest neighbours. Repulsion is a convolution on a grid, as in
Linderman et al.'s FIt-SNE. A place in the plane is one complex number.
"""

import math
from functools import lru_cache
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt
from scipy import fft, sparse
from sklearn.utils.extmath import randomized_svd

from harness_susceptibility.centroids import apart
from harness_susceptibility.contract import Distances, measure
from harness_susceptibility.neighbours import Floats, Neighbours
from harness_susceptibility.survey import Survey

Places = NDArray[np.complex64]

EXAGGERATION = 12
LONGEST_STEP = 5
WIDEST_SPACING = 0.5
FEWEST_NODES, MOST_NODES = 32, 1024
# Row p holds the coefficients of t^p in the cubic Lagrange weights of the nodes −1, 0, 1 and 2.
LAGRANGE = np.linalg.inv(np.vander([-1, 0, 1, 2], increasing=True)).astype(np.float32)


@measure(size=10_000)
def tsne(
    survey: Survey, *, perplexity: Annotated[float, Field(ge=1)] = 30, steps: PositiveInt = 750
) -> Distances:
    """The distance between class centroids in a two-dimensional t-SNE embedding."""
    perplexity = max(1, min(perplexity, (len(survey) - 1) / 3))
    similar = affinities(survey.neighbours(int(3 * perplexity)), perplexity)
    embedding = embed(similar, principal_plane(survey.points, survey.seed), steps)
    return Distances(apart(survey.class_means(embedding)), embedding=embedding)


def affinities(neighbours: Neighbours, perplexity: float) -> sparse.csr_array:
    """The joint probabilities p_ij, which sum to 1."""
    gaps = neighbours.squared_distances - neighbours.squared_distances[:, :1]
    gaps /= np.maximum(gaps.mean(1, keepdims=True), 1e-30)
    log_precisions = np.zeros((len(gaps), 1), np.float32)
    for halving in range(20):
        energies = gaps * np.exp(log_precisions)
        weights = np.exp(-np.minimum(energies, 60))
        totals = weights.sum(1, keepdims=True)
        entropies = np.log(totals) + (weights * energies).sum(1, keepdims=True) / totals
        log_precisions += np.sign(entropies - math.log(perplexity)) * 8 / 2**halving
    count, width = gaps.shape
    rows = np.arange(count).repeat(width)
    conditional = sparse.csr_array(
        ((weights / totals).ravel(), (rows, neighbours.indices.ravel())), shape=(count, count)
    )
    return sparse.csr_array((conditional + conditional.T) / (2 * count))


def principal_plane(points: Floats, seed: int) -> Places:
    """A tiny start that keeps the data's overall shape, with a jitter that parts duplicates."""
    plane = np.random.default_rng(seed).normal(0, 1e-7, (len(points), 2))
    left, lengths, _ = randomized_svd(points - points.mean(0), 2, n_iter=3, random_state=0)
    if lengths[0] > 0:
        plane[:, : len(lengths)] += 1e-4 * math.sqrt(len(points)) * left * lengths / lengths[0]
    return plane.astype(np.float32).view(np.complex64)[:, 0]


def embed(similar: sparse.csr_array, places: Places, steps: int) -> Floats:
    """Descends the Kullback–Leibler divergence, with attraction exaggerated for the first third."""
    pairs = sparse.csr_array(sparse.triu(similar), dtype=np.float32)
    plane = places.copy().view(np.float32).reshape(-1, 2)
    places = plane.view(np.complex64)[:, 0]
    early = steps // 3
    for exaggeration, momentum, length in ((EXAGGERATION, 0.5, early), (1, 0.8, steps - early)):
        velocity, gains = np.zeros_like(plane), np.ones_like(plane)
        for _ in range(length):
            gradient = exaggeration * attraction(pairs, places) - repulsion(places)
            gains = np.where(gradient * velocity < 0, gains + 0.2, np.maximum(gains * 0.8, 0.01))
            velocity = momentum * velocity - len(plane) / exaggeration * gains * gradient
            velocity *= LONGEST_STEP / np.maximum(np.hypot(*velocity.T), LONGEST_STEP)[:, None]
            plane += velocity
            plane -= plane.mean(0)
    return plane


def attraction(pairs: sparse.csr_array, places: Places) -> Floats:
    """Σ_j p_ij (y_i − y_j) / (1 + |y_i − y_j|²), where `pairs` holds each p_ij once."""
    offsets = places.repeat(np.diff(pairs.indptr))
    offsets -= places.take(pairs.indices)
    squares = np.square(offsets.view(np.float32))
    strengths = pairs.data / (1 + squares[::2] + squares[1::2])
    springs = sparse.csr_array((strengths, pairs.indices, pairs.indptr), shape=pairs.shape)
    charges = np.column_stack([places.real, places.imag, np.ones(len(places), np.float32)])
    sums = springs @ charges + springs.T @ charges
    return np.asarray(charges[:, :2] * sums[:, 2:] - sums[:, :2])


def repulsion(places: Places) -> Floats:
    """Σ_j (y_i − y_j) / (1 + |y_i − y_j|²)², over Z = Σ_(k≠l) 1 / (1 + |y_k − y_l|²)."""
    plane = np.stack([places.real - places.real.min(), places.imag - places.imag.min()])
    span = max(float(plane.max()), 1e-12)
    spacing = min(WIDEST_SPACING, 2.0 ** math.floor(math.log2(span / FEWEST_NODES)))
    spacing = max(spacing, 2.0 ** math.ceil(math.log2(span / MOST_NODES)))
    nodes = fft.next_fast_len(int(span / spacing) + 5, real=True)

    within, corners = np.modf(plane / spacing)
    down, across = (
        np.vander(within.ravel(), 4, increasing=True).astype(np.float32).reshape(2, -1, 4)
        @ LAGRANGE
    )
    weights = (down[:, :, None] * across[:, None]).reshape(-1, 16)
    stencil = (np.arange(4)[:, None] * nodes + np.arange(4)).ravel()
    cells = (corners[0] * nodes + corners[1]).astype(np.intp)[:, None] + stencil
    density = np.bincount(cells.ravel(), weights.ravel(), nodes**2).astype(np.float32)

    # Padded to twice the size, so that nothing wraps around. One axis at a time skips the zeros.
    spectrum = fft.fft(fft.rfft(density.reshape(nodes, nodes), 2 * nodes), 2 * nodes, axis=0)
    closeness, push, own_closeness = _kernels(nodes, spacing)
    fields = fft.irfft(fft.ifft(push * spectrum, axis=1, overwrite_x=True)[:, :nodes])[..., :nodes]
    forces = np.einsum("dnc,nc->nd", fields.reshape(2, -1).take(cells, axis=1), weights)
    with_self = np.sum(closeness * (spectrum.real**2 + spectrum.imag**2), dtype=np.float64)
    total = float(with_self - np.sum(weights @ own_closeness * weights, dtype=np.float64))
    return np.asarray(forces / max(total, 1e-4))


@lru_cache(maxsize=2)
def _kernels(nodes: int, spacing: float) -> tuple[Any, Any, Any]:
    """The spectra of the two kernels, and the first kernel between the 16 nodes of one point."""
    offsets = (fft.fftfreq(2 * nodes) * 2 * nodes * spacing).astype(np.float32)
    down, across = np.meshgrid(offsets, offsets, indexing="ij")
    closeness = 1 / (1 + down**2 + across**2)
    # By Parseval's theorem. A real transform leaves out the mirror image of the inner columns.
    energy = fft.rfft2(closeness).real / closeness.size
    energy[:, 1:-1] *= 2
    rows, columns = np.divmod(np.arange(16), 4)
    own = closeness[rows[:, None] - rows, columns[:, None] - columns]
    return energy, fft.rfft2(np.stack([down, across]) * closeness**2), own
