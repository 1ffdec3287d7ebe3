import numpy as np
import pytest
from scipy.spatial.distance import cdist

from harness_susceptibility import neighbours
from harness_susceptibility.neighbours import nearest_neighbours


def cloud(kind):
    generator = np.random.default_rng(0)
    noise = generator.normal(size=(3100, 96))
    flat = generator.normal(size=(3100, 6)) @ generator.normal(size=(6, 96)) + 0.02 * noise
    return {
        "flat": flat,
        "isotropic": noise,
        "far and tight": 1e-2 * flat[:600] + 100 * (np.arange(600) % 3)[:, None],
        "whole numbers": generator.integers(0, 3, (2000, 6)) + np.eye(2000, 6),
        "ten points": noise[:10],
    }[kind].astype(np.float32)


@pytest.mark.parametrize(
    "kind", ["flat", "isotropic", "far and tight", "whole numbers", "ten points"]
)
def test_the_search_equals_brute_force(kind):
    points = cloud(kind)
    truth = cdist(points, points, "sqeuclidean")
    np.fill_diagonal(truth, np.inf)
    found = nearest_neighbours(points, 9)
    expected = np.sort(truth)[:, :9]
    np.testing.assert_allclose(np.take_along_axis(truth, found.indices, 1), expected, rtol=1e-5)
    np.testing.assert_allclose(found.squared_distances, expected, rtol=1e-5)
    assert np.diff(np.sort(found.indices)).all()


def test_only_data_with_structure_is_sketched():
    assert neighbours._sketches(cloud("flat"), 9).shape[1] == 33
    assert neighbours._sketches(cloud("isotropic"), 9).shape[1] == 96


def test_threads_and_blocks_do_not_change_the_answer(monkeypatch):
    points = cloud("whole numbers")
    alone = nearest_neighbours(points, 9)
    monkeypatch.setattr(neighbours, "BLOCK_PAIRS", 2**17)
    np.testing.assert_array_equal(nearest_neighbours(points, 9, threads=3).indices, alone.indices)


def test_duplicates_are_not_measured_pair_by_pair(monkeypatch):
    pairs, measure = [], neighbours._Search._measure

    def counted(search, sources, targets):
        pairs.append(len(sources))
        return measure(search, sources, targets)

    monkeypatch.setattr(neighbours._Search, "_measure", counted)
    found = nearest_neighbours(np.ones((4000, 80), np.float32), 9)
    assert not found.squared_distances.any()
    assert (found.indices != np.arange(4000)[:, None]).all()
    assert sum(pairs) < 4000 * 20
