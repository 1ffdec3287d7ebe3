import math

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist, squareform
from sklearn.datasets import load_digits
from sklearn.manifold import TSNE, trustworthiness
from sklearn.manifold._t_sne import _joint_probabilities
from surveys import survey_of

from harness_susceptibility import tsne
from harness_susceptibility.centroids import euclidean, euclidean_cosine
from harness_susceptibility.hopping import hopping
from harness_susceptibility.neighbours import nearest_neighbours
from harness_susceptibility.prediction import Prediction

# The centroids are (0.3, 0), (0, 0.4) and (0.6, 0). The last class has one image.
TRIANGLE = [[0.2, 0], [0.4, 0], [0, 0.3], [0, 0.5], [0.6, 0]], [0, 0, 1, 1, 2]


def test_euclidean_by_hand():
    far = math.sqrt(0.52)
    expected = [[0, 0.5, 0.3], [0.5, 0, far], [0.3, far, 0]]
    np.testing.assert_allclose(euclidean(survey_of(*TRIANGLE)), expected, atol=1e-6)


def test_euclidean_cosine_by_hand():
    found = euclidean_cosine(survey_of(*TRIANGLE))
    assert found[0, 1] == pytest.approx(0.5 * math.cos(0))  # At right angles.
    assert found[0, 2] == pytest.approx(0.3 * math.cos(1))  # In line.


def test_a_black_centroid_has_similarity_zero():
    assert euclidean_cosine(survey_of([[0, 0], [0.3, 0.4]], [0, 1]))[0, 1] == pytest.approx(0.5)


def literal_hops(graph, labels, start, target):
    frontier, seen, hops = {start}, {start}, 0
    while frontier:
        if any(labels[point] == target for point in frontier):
            return hops
        frontier = {near for point in frontier for near in graph[point]} - seen
        seen |= frontier
        hops += 1
    return math.inf


@pytest.mark.parametrize(("neighbours", "connected"), [(10, True), (3, False)])
def test_hopping_equals_a_search_from_every_point(neighbours, connected):
    points = np.random.default_rng(1).random((150, 2)).astype(np.float32)
    labels = (points[:, 0] * 4).astype(int)
    graph = cdist(points, points).argsort()[:, :neighbours]
    hops = np.array([[literal_hops(graph, labels, p, c) for c in range(4)] for p in range(150)])
    lost = np.isinf(hops)
    assert lost.any() != connected
    hops[lost] = hops[~lost].max() + 1
    found = hopping(survey_of(points, labels), neighbours=neighbours)
    np.testing.assert_allclose(found.matrix, [hops[labels == c].mean(0) for c in range(4)])
    assert found.unreachable == pytest.approx(lost.sum() / (150 * 3))


def test_islands_are_a_finite_way_apart():
    found = hopping(survey_of([[0], [0.1], [0.9], [1]], [0, 0, 1, 1]), neighbours=2)
    assert found.matrix.tolist() == [[0, 2], [2, 0]]
    assert found.unreachable == 1


@pytest.mark.parametrize("measure", [euclidean, euclidean_cosine, hopping, tsne.tsne])
def test_duplicates_a_lone_image_and_an_empty_class(measure):
    survey = survey_of([[0.1, 0.2]] * 30 + [[0.9, 0.9]], [0] * 30 + [2], classes=3)
    answer = measure(survey, **{"steps": 60} if measure is tsne.tsne else {})
    guess = Prediction.of(getattr(answer, "matrix", answer))
    assert 0 < guess.distances[0, 2] < math.inf
    assert np.isinf(guess.distances[1]).all() and np.isinf(guess.distances[:, 1]).all()
    assert guess.ranking[-1] == 1
    assert guess.scores.sum() == pytest.approx(1)


def test_affinities_equal_scikit_learns():
    points = np.random.default_rng(0).random((60, 5)).astype(np.float32)
    expected = _joint_probabilities(cdist(points, points, "sqeuclidean"), 8, 0)
    found = tsne.affinities(nearest_neighbours(points, 59), 8).toarray()
    np.testing.assert_allclose(found, squareform(expected), atol=2e-6)


@pytest.mark.parametrize(("spread", "error"), [(1e-4, 1e-3), (1, 2e-3), (15, 0.1)])
def test_forces_equal_the_sums_over_all_pairs(spread, error):
    generator = np.random.default_rng(0)
    plane = generator.normal(0, spread, (400, 2)).astype(np.float32)
    places, offsets = plane.view(np.complex64)[:, 0], plane[:, None] - plane.astype(float)
    closeness = 1 / (1 + np.square(offsets).sum(2)) - np.eye(400)
    similar = np.triu(generator.random((400, 400)), 1).astype(np.float32)
    pull = np.einsum("ij,ijd->id", (similar + similar.T) * closeness, offsets)
    push = np.einsum("ij,ijd->id", closeness**2, offsets) / closeness.sum()
    found_pull = tsne.attraction(sparse.csr_array(similar), places)
    assert np.linalg.norm(found_pull - pull) < 1e-4 * np.linalg.norm(pull)
    assert np.linalg.norm(tsne.repulsion(places) - push) < error * np.linalg.norm(push)


def test_tsne_keeps_neighbours_as_well_as_scikit_learn():
    digits = load_digits()
    points, labels = digits.data[:250] / 16, digits.target[:250]
    found = tsne.tsne(survey_of(points, labels))
    peer = TSNE(random_state=0).fit_transform(points)
    assert trustworthiness(points, found.embedding) > trustworthiness(points, peer) - 0.005
    centroids = [found.embedding[labels == digit].mean(0) for digit in range(10)]
    np.testing.assert_allclose(found.matrix, cdist(centroids, centroids), atol=1e-3)


def test_map_and_ranking_by_hand():
    guess = Prediction.of(np.array([[0, 1, 3, 8], [2, 0, 2, 8], [9, 4, 0, 8], [9, 9, 9, 0.0]]))
    assert guess.forbidden_distance == 6
    assert np.argwhere(guess.edges).tolist() == [[0, 1], [0, 2], [1, 0], [1, 2], [2, 1]]
    np.testing.assert_allclose(guess.probabilities[0], [0, 0.75, 0.25, 0])
    np.testing.assert_allclose(guess.scores, np.array([0.5, 1.75, 0.75, 0]) / 3)
    assert guess.ranking.tolist() == [1, 2, 0, 3]
    assert guess.ranking_by_source[2].tolist() == [1, 3, 0]


@pytest.mark.parametrize("distance", [0, 0.1, 0.7])
def test_equal_distances_give_an_even_guess(distance):
    np.testing.assert_allclose(Prediction.of(np.full((7, 7), distance, float)).scores, 1 / 7)
