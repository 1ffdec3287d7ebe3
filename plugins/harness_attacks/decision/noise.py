"""The noise that probes a boundary. It learns which pixels and frequencies the model heeds."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from harness_attacks.decision.rays import Space

# A larger image is searched in square cells, since a query tells at most one bit.
MOST_CELLS = 2**12
# The first guess: amplitudes fall with this power of the frequency, and colour counts for less.
SMOOTHNESS, COLOUR = 0.8, 0.6
# How far the noise follows what was learned of frequencies and of pixels, as powers. The share of
# the latter that comes from an image's own answers, and not from those of all images.
SPECTRUM_TRUST, PIXEL_TRUST, OWN_SHARE = 0.5, 0.7, 0.1


class Grid:
    """The cells of an image. For a small image they are its values."""

    def __init__(self, shape: torch.Size) -> None:
        channels, height, width = shape
        side = math.ceil(math.sqrt(shape.numel() / MOST_CELLS))
        self.shape = (channels, math.ceil(height / side), math.ceil(width / side))
        self.cells = math.prod(self.shape)
        self._size, self.is_fine = (height, width), side == 1

    def to_pixels(self, values: Tensor) -> Tensor:
        if self.is_fine:
            return values
        pixels: Tensor = functional.interpolate(values.flatten(0, -4), self._size)
        return pixels.view(*values.shape[:-2], *self._size)

    def to_cells(self, images: Tensor) -> Tensor:
        return images if self.is_fine else functional.adaptive_avg_pool2d(images, self.shape[1:])

    def smooth_spectrum(self, device: torch.device) -> Tensor:
        down = torch.fft.fftfreq(self.shape[1], device=device)
        across = torch.fft.rfftfreq(self.shape[2], device=device)
        spectrum: Tensor = (down[:, None].hypot(across) + 0.1) ** -SMOOTHNESS
        return spectrum

    def noise(self, count: int, spectrum: Tensor, generator: torch.Generator | None) -> Tensor:
        white = spectrum.new_empty(count, *self.shape).normal_(generator=generator)
        white = white.mean(1, keepdim=True).lerp(white, COLOUR)
        return _unit(torch.fft.irfft2(torch.fft.rfft2(white) * spectrum, self.shape[1:]))


class Noise:
    """Gaussian, with a spectrum and a size for each cell that follow the `evidence` so far."""

    def __init__(self, space: Space) -> None:
        self.grid, self._task = Grid(space.shape), space.task
        images = space.task.images
        self._spectrum = self._guess = self.grid.smooth_spectrum(images.device)
        # For each image, the sum of its probes, signed by their answers.
        self.evidence = images.new_zeros(len(images), *self.grid.shape)
        self.sizes = torch.ones_like(self.evidence)
        # How much the model heeds each cell, over all images. The mean is about 1.
        self.heed = torch.ones_like(self.evidence[0])

    def draw(self, count: int) -> Tensor:
        """Probes for all images to share, each after multiplying them by its `sizes`."""
        return self.grid.noise(count, self._spectrum, self._task.generator)

    def learn(self) -> None:
        normals = _unit(self.evidence)
        # An image that fell after a few answers has little to tell.
        weights = self.evidence.square().mean((1, 2, 3), keepdim=True)
        weights = weights / weights.max().clamp(min=1e-20)
        power = torch.fft.rfft2(_unit(normals / self.sizes), norm="ortho").abs().square()
        # The 1 is the word of one more image, with a flat spectrum and equal cells.
        self._spectrum = self._guess ** (1 - SPECTRUM_TRUST) * (
            (weights * power).sum(0).mean(0) + 1
        ) ** (SPECTRUM_TRUST / 2)
        energy = normals.square()
        self.heed = ((weights * energy).sum(0) + 1) / (weights.sum() + 1)
        self.sizes = _unit(
            self.heed.lerp(energy.mean(1, keepdim=True), OWN_SHARE) ** (PIXEL_TRUST / 2)
        )


def _unit(values: Tensor) -> Tensor:
    """With a root mean square of 1 in each row."""
    return values / values.square().mean((1, 2, 3), keepdim=True).sqrt().clamp(min=1e-20)
