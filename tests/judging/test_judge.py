"""Seeded property tests of the projections, the judge and the intervals."""

import math

import numpy as np
import pytest
import torch
from scipy import optimize, stats

from harness.judging.judge import admit, confirm
from harness.records.errors import Rejected
from harness.reporting import interval
from harness.search import NORMS, Classifier, Misclassification, decide

ORDERS = {"linf": np.inf, "l2": 2, "l1": 1}


def random_case(seed):
    generator = torch.Generator().manual_seed(seed)
    shape = torch.randint(1, 7, (4,), generator=generator).tolist()
    images = (torch.rand(shape, generator=generator) * 1.4 - 0.2).clamp(0, 1)
    eps = float(10 ** (torch.rand((), generator=generator) * 3 - 3))
    return images, torch.randn(shape, generator=generator), eps, generator


@pytest.mark.parametrize("name", ORDERS)
def test_geometry_agrees_with_numpy(name):
    norm = NORMS[name]
    for seed in range(50):
        _, delta, eps, generator = random_case(seed)
        flat = delta.flatten(1).numpy()
        np.testing.assert_allclose(norm.size(delta), np.linalg.norm(flat, ORDERS[name], 1), 1e-5)
        assert norm.size(norm.random(delta, eps, generator)).max() <= eps * (1 + 1e-5)
        dual = np.linalg.norm(flat, {"linf": 1, "l2": 2, "l1": np.inf}[name], 1)
        np.testing.assert_allclose((norm.steepest(delta) * delta).sum((1, 2, 3)), dual, 1e-5)
        inside = delta.double() * eps / 2 / norm.size(delta).max()
        torch.testing.assert_close(norm.project(inside, eps), inside)
        # A projection onto a convex set makes an obtuse angle with every point of the set.
        projected = norm.project(delta.double(), eps)
        assert norm.size(projected).max() <= eps * (1 + 1e-9)
        corner = eps * norm.steepest(delta - projected)
        assert ((delta - projected) * (corner - projected)).sum((1, 2, 3)).max() < 1e-9


def test_the_l1_projection_agrees_with_a_root_finder():
    delta = torch.randn(1, 2, 3, 3, generator=torch.Generator().manual_seed(0)).double()
    shrink = optimize.brentq(lambda t: float((delta.abs() - t).clamp(min=0).sum()) - 2, 0, 10)
    torch.testing.assert_close(
        NORMS["l1"].project(delta, 2), torch.nn.functional.softshrink(delta, shrink)
    )


def test_l0_counts_pixels_and_forgives_rounding():
    images = torch.full((1, 3, 4, 4), 0.5)
    proposed = images + 6e-8
    proposed[0, :, 0, 0], proposed[0, 1, 2, 2] = 1, 0
    assert (admit(proposed, images, NORMS["l0"], 2) != images).any(1).sum() == 2
    with pytest.raises(Rejected):
        admit(proposed, images, NORMS["l0"], 1)


@pytest.mark.parametrize("name", ORDERS)
def test_rounding_is_projected_back_and_anything_more_is_rejected(name):
    norm, overshot = NORMS[name], 0
    for seed in range(100):
        images, gradient, eps, _ = random_case(seed)
        proposed = (images + eps * norm.steepest(gradient)).clamp(0, 1)
        admitted = admit(proposed, images, norm, eps)
        sizes = [
            np.linalg.norm((each.double() - images).flatten(1), ORDERS[name], 1).max()
            for each in (proposed, admitted)
        ]
        overshot += sizes[0] > eps
        assert sizes[1] <= eps * (1 + 1e-12)
        assert 0 <= admitted.min() <= admitted.max() <= 1
        assert (admitted - proposed).abs().max() < 1e-6
        if sizes[0] > 1e-2:
            with pytest.raises(Rejected, match="budget"):
                admit(proposed, images, norm, sizes[0] * 0.99)
    assert overshot > 10


def test_pixels_outside_the_box_are_rejected():
    with pytest.raises(Rejected, match=r"outside \[0, 1\]"):
        admit(torch.full((1, 1, 2, 2), 1.01), torch.ones(1, 1, 2, 2), NORMS["linf"], 0.1)


def test_the_decision_is_the_first_largest_output():
    outputs = [[1, 3, 3], [-math.inf] * 3, [-math.inf, -5, -9], [9, math.nan, 0]]
    assert decide(torch.tensor(outputs)).tolist() == [1, 0, 1, -1]


def test_an_image_is_confirmed_only_with_a_margin():
    images = torch.tensor([[0.5, 0.5000001], [0.5, 0.501], [0.6, 0.5]]).view(3, 1, 1, 2)
    model = Classifier.of(torch.nn.Flatten(), images)
    labels = torch.zeros(3, dtype=torch.long)
    assert confirm(model, images, Misclassification(labels)).tolist() == [False, True, False]


@pytest.mark.parametrize(("successes", "count"), [(0, 10), (10, 10), (1, 1), (137, 500)])
def test_intervals_agree_with_scipy(successes, count):
    assert interval(successes, count) == pytest.approx(
        stats.binomtest(successes, count).proportion_ci()
    )
