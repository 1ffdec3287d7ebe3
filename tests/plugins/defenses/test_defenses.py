import io

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage, stats
from torch import nn
from torch.nn import functional

import harness
from harness_defenses import art_preprocessors as art
from harness_defenses.jpeg_codec import round_trip
from harness_defenses.randomized import noise, resize_pad
from harness_defenses.smoothing import gaussian_blur, median
from harness_defenses.squeezing import bit_depth, jpeg

SHAPES = [(5, 1, 28, 28), (4, 3, 32, 32), (3, 3, 17, 30), (2, 4, 9, 5), (1, 1, 2, 2)]


def pictures(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


def applied(defense, images, **options):
    return defense(nn.Identity(), **options)(images)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("ours", "option", "theirs", "their_option", "values"),
    [
        (jpeg, "quality", art.jpeg_compression, "quality", (10, 75, 100)),
        (bit_depth, "bits", art.feature_squeezing, "bit_depth", (1, 3, 8)),
        (median, "size", art.spatial_smoothing, "window_size", (1, 2, 3, 4, 5)),
    ],
)
def test_same_output_as_art(shape, ours, option, theirs, their_option, values):
    images = pictures(*shape)
    for value in values:
        expected = applied(theirs, images, **{their_option: value})
        assert torch.equal(applied(ours, images, **{option: value}), expected)


def test_art_filters_within_channels_and_not_across_them():
    images = pictures(2, 3, 8, 8)
    expected = ndimage.median_filter(images.numpy(), (1, 1, 3, 3))
    assert np.array_equal(applied(art.spatial_smoothing, images), expected)


def test_jpeg_of_more_grey_images_than_fit_in_one_file():
    images = pictures(2100, 1, 28, 4)
    assert torch.equal(applied(jpeg, images)[-3:], applied(jpeg, images[-3:]))


@pytest.mark.parametrize("shape", SHAPES)
def test_blur_equals_scipy(shape):
    images = pictures(*shape)
    expected = ndimage.gaussian_filter(images.numpy(), (0, 0, 1.3, 1.3))
    assert np.allclose(applied(gaussian_blur, images, sigma=1.3), expected, atol=1e-6)


@pytest.mark.parametrize("size", [2, 3, 5])
def test_median_gradient_equals_finite_differences(size):
    images = pictures(1, 2, 5, 4).double().requires_grad_()
    assert torch.autograd.gradcheck(median(nn.Identity(), size=size), images)


@pytest.mark.parametrize("defense", [jpeg, bit_depth, art.jpeg_compression, art.total_var_min])
def test_a_defense_without_a_gradient_says_so_and_gives_zero(defense):
    images = pictures(2, 3, 8, 8).requires_grad_()
    (gradient,) = torch.autograd.grad(applied(defense, images).sum(), images)
    assert not defense.traits.gradient and not gradient.any()


def test_noise_has_the_distribution_of_arts():
    images = torch.full((20, 1, 16, 16), 0.9)
    with harness.search.seeded(0):
        ours = applied(noise, images, sigma=0.2)
        theirs = applied(art.gaussian_augmentation, images, sigma=0.2)
    assert stats.ks_2samp(ours.flatten(), theirs.flatten()).pvalue > 0.01
    assert ours.max() == 1


def test_voting_decides_as_the_majority_even_against_the_mean():
    class Scripted(nn.Module):
        draws = iter([[0.1, 0, 0], [0.1, 0, 0], [0, 50.0, 0]])

        def forward(self, images):
            return {
                "logits": torch.tensor([next(self.draws)]) + images.mean() * torch.arange(3) / 99
            }

    images = pictures(1, 1, 4, 4).requires_grad_()
    outputs = noise(Scripted(), votes=3)(images)
    assert outputs.argmax() == 0
    assert outputs.detach().exp().sum() == pytest.approx(1)
    assert torch.autograd.grad(outputs[0, 2], images)[0].any()


def test_resize_pad_equals_interpolating_and_padding_each_image_its_own_way():
    images, placements = 0.1 + pictures(40, 3, 20, 12), set()
    with harness.search.seeded(0):
        changed = applied(resize_pad, images, smallest=0.5)
    for image, result in zip(images, changed, strict=True):
        rows, columns = (result[0].any(axis).nonzero()[:, 0].tolist() for axis in (1, 0))
        small = functional.interpolate(image[None], (len(rows), len(columns)), mode="bilinear")
        expected = functional.pad(small, (columns[0], 11 - columns[-1], rows[0], 19 - rows[-1]))
        assert len(rows) >= 10 and torch.allclose(result, expected[0], atol=1e-5)
        placements.add((rows[0], columns[0], len(rows)))
    assert len(placements) > 20


def test_defenses_stack_in_a_suite_and_are_recorded(run):
    results = run(
        {
            "data": {"use": "digits", "samples": 20},
            "models": {
                "plain": {"use": "mlp", "train": {"epochs": 3}},
                "squeezed": {"from": "plain", "defenses": ["jpeg", {"use": "median", "size": 2}]},
                "both": {"from": "squeezed", "defenses": [{"use": "noise", "votes": 2}]},
                "moved": {"from": "plain", "defenses": ["resize-pad", "gaussian-blur"]},
                "cut": {"from": "plain", "defenses": [{"use": "art.cutout", "length": 2}]},
            },
            "threats": {"linf": {"norm": "linf", "eps": 0.3}},
            "attacks": ["fgsm"],
        }
    )
    assert results.exit_status == 0
    models = results.record["models"]
    assert [name for name in models if models[name]["random"]] == ["both", "moved", "cut"]
    declared = [(each["use"], each["gradient"]) for each in models["both"]["defenses"]]
    assert declared == [("noise", True), ("jpeg", False), ("median", True)]
    success = results.summary.query("attack == 'fgsm'").set_index("model")["success_rate"]
    assert success["squeezed"] == 0 and success["plain"] > 0.9


@pytest.mark.parametrize("seed", range(40))
def test_a_batch_of_jpegs_is_exactly_a_file_for_each_image(seed):
    generator = np.random.default_rng(seed)
    size, quality = generator.integers(1, 72, 2), int(generator.integers(1, 101))
    images = generator.integers(0, 256, (5, *size, (1, 3)[seed % 2]), np.uint8)
    images[0], images[1] = (images[0] > 127) * 255, np.sort(images[1], axis=0)

    def saved(image):
        file = io.BytesIO()
        Image.fromarray(image if seed % 2 else image[..., 0]).save(file, "jpeg", quality=quality)
        return np.atleast_3d(Image.open(file))

    found = round_trip(images.transpose(0, 3, 1, 2), quality)
    assert np.array_equal(found.transpose(0, 2, 3, 1), list(map(saved, images)))
