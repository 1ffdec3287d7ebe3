"""Projections and steps under L1 and L0, against SciPy and brute force."""

import itertools

import numpy as np
import pytest
import torch
from scipy import optimize

from harness.judging.judge import admit
from harness.search import NORMS


def case(shape, seed=0, spread=1.0):
    """Clean images with some pixels at the ends of [0, 1], and noise."""
    generator = torch.Generator().manual_seed(seed)
    clean = (torch.rand(shape, generator=generator) * 1.4 - 0.2).clamp(0, 1)
    return clean, spread * torch.randn(shape, generator=generator)


@pytest.mark.parametrize("eps", [0.05, 1, 3, 50])
def test_the_l1_projection_within_the_box_solves_the_quadratic_program(eps):
    clean, noise = case((4, 2, 2, 3))
    found = NORMS["l1"].around(clean, eps).project(clean + noise) - clean
    for ours, origin, wanted in zip(
        *(each.flatten(1).double().numpy() for each in (found, clean, noise)), strict=True
    ):
        # A change is a rise less a fall, which makes the budget linear.
        both = np.hstack([np.eye(12), -np.eye(12)])
        best = optimize.minimize(
            lambda parts, wanted=wanted, both=both: np.square(both @ parts - wanted).sum(),
            np.zeros(24),
            bounds=[(0, room) for room in (*(1 - origin), *origin)],
            constraints=optimize.LinearConstraint(np.ones(24), ub=eps),
            method="SLSQP",
            tol=1e-13,
        )
        np.testing.assert_allclose(ours, both @ best.x, atol=1e-4)


@pytest.mark.parametrize("norm", ["l1", "l0"])
@pytest.mark.parametrize(("side", "eps", "spread"), [(5, 2, 1), (32, 12, 30), (224, 60, 0.2)])
def test_the_budget_is_spent_and_the_judge_takes_nothing_back(norm, side, eps, spread):
    clean, noise = case((3, 3, side, side), spread=spread)
    found = NORMS[norm].around(clean, eps).project(clean + noise)
    assert NORMS[norm].distance(found, clean).min() > eps * (1 - 1e-4)
    assert admit(found, clean, NORMS[norm], eps).equal(found)


def test_the_l0_projection_within_the_box_is_the_nearest_of_all_choices_of_pixels():
    clean, noise = case((20, 3, 2, 3))
    wanted = clean + noise
    errors = []
    for pixels in itertools.combinations(range(6), 2):
        chosen = torch.isin(torch.arange(6), torch.tensor(pixels)).view(2, 3)
        errors.append((wanted.clamp(0, 1).where(chosen, clean) - wanted).square().sum((1, 2, 3)))
    found = NORMS["l0"].around(clean, 2).project(wanted)
    torch.testing.assert_close(
        (found - wanted).square().sum((1, 2, 3)), torch.stack(errors).amin(0)
    )


def test_an_l0_step_takes_in_as_many_pixels_as_its_size():
    clean, gradient = case((3, 3, 5, 4))
    region, sizes = NORMS["l0"].around(clean, 4), torch.tensor([0.5, 2, 9])
    once = region.step(clean, gradient, sizes)
    assert NORMS["l0"].distance(once, clean).tolist() == [1, 2, 4]
    assert NORMS["l0"].distance(region.step(once, gradient, sizes), clean).tolist() == [2, 4, 4]


@pytest.mark.parametrize("norm", ["l1", "l0"])
@pytest.mark.parametrize("slope", [0, torch.nan, torch.inf])
def test_a_useless_gradient_moves_nothing(norm, slope):
    clean, _ = case((2, 3, 4, 4))
    assert NORMS[norm].around(clean, 3).step(clean, torch.full_like(clean, slope), 3).equal(clean)


@pytest.mark.parametrize("norm", ["l1", "l0"])
def test_budgets_of_nothing_and_of_everything(norm):
    clean, noise = case((2, 3, 4, 4))
    nothing, everything = (NORMS[norm].around(clean, eps) for eps in (0, torch.inf))
    for found in nothing.project(clean + noise), nothing.random(), nothing.step(clean, noise, 1):
        assert found.equal(clean)
    torch.testing.assert_close(everything.project(clean + noise), (clean + noise).clamp(0, 1))
