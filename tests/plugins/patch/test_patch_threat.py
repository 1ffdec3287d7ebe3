"""The threat: its distance and projection against brute force, and what it refuses."""

import pytest
import torch
from patch_cases import COLOUR, GREY, windows

import harness
from harness.judging.judge import admit
from harness.records.errors import OutsideBudget
from harness_patch.api import Patch
from toys import suite

PATCH = Patch(eps=3)


def noise(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize(
    ("pixels", "side"),
    [([], 0), ([(0, 6, 9)], 1), ([(0, 1, 1), (2, 2, 4)], 4), ([(1, 0, 3), (1, 6, 3)], 7)],
)
def test_the_distance_is_the_side_of_the_covering_square(pixels, side):
    clean = noise(1, *COLOUR)
    images = clean.clone()
    for pixel in pixels:
        images[0][pixel] += 1e-6
    assert PATCH.distance(images, clean).item() == side


@pytest.mark.parametrize("shape", [COLOUR, GREY])
@pytest.mark.parametrize("side", [0, 1, 3, 6])
def test_the_projection_is_the_nearest_of_all_places(shape, side):
    clean, images = noise(8, *shape), 3 * noise(8, *shape, seed=1) - 1
    errors = []
    for window in windows(shape, side):
        pasted = clean.clone()
        pasted[window] = images[window].clamp(0, 1)
        errors.append((pasted - images).square().sum((1, 2, 3)))
    nearest = PATCH.nearest(images, clean, side)
    assert PATCH.allows(nearest, clean, side).all()
    assert torch.allclose((nearest - images).square().sum((1, 2, 3)), torch.stack(errors).amin(0))
    assert torch.equal(PATCH.nearest(nearest, clean, side), nearest)


def test_random_starts_reach_every_corner():
    clean = torch.full((600, *GREY), 0.5)
    starts = PATCH.around(clean, 3).random(torch.Generator().manual_seed(0))
    assert (PATCH.distance(starts, clean) == 3).all()
    assert (starts != clean).any(0).all()


def test_the_judge_refuses_a_faint_change_beside_the_patch():
    clean = noise(1, *GREY) / 2
    images = clean.clone()
    images[..., :3, :3] = 1
    assert torch.equal(admit(images, clean, PATCH, 3), images)
    images[..., 3, 0] += 1e-6
    with pytest.raises(OutsideBudget):
        admit(images, clean, PATCH, 3)


def test_a_patch_on_a_resized_image_survives_saving():
    clean = noise(2, *COLOUR)
    images = clean.clone()
    images[..., 2:5, 4:7] = 1
    rounded, distances, fits = PATCH.in_8_bits(images, clean, 3)
    assert torch.equal(rounded, (images * 255).round() / 255)
    assert distances.tolist() == [3, 3] and fits.all()


@pytest.mark.parametrize(
    ("eps", "message"),
    [
        (2.5, "expected whole numbers"),
        ("8/255", "expected whole numbers"),
        ([2, 7], "side 7 is larger than the images, which are 6×6"),
    ],
)
def test_bad_sides_are_refused_before_any_work(eps, message):
    with pytest.raises(harness.InputError, match=message):
        harness.check(suite() | {"threats": {"t": {"use": "patch", "eps": eps}}})


def test_a_patch_must_fit_the_shorter_edge():
    Patch(eps=7).check(COLOUR)
    with pytest.raises(harness.InputError, match="at most 7"):
        Patch(eps=8).check(COLOUR)


def test_it_passes_the_authors_kit(threat_contract):
    threat_contract(Patch(eps=3))
