"""Smooth images that are not square, a network for them, and SciPy's rendering of a pose."""

import numpy as np
import torch
from scipy import ndimage
from torch import nn

from harness.search import seeded

SHAPE = (1, 10, 14)


def _smooth(count):
    coarse = torch.rand(count, 1, 3, 4, generator=torch.Generator().manual_seed(0))
    images = nn.functional.interpolate(coarse, SHAPE[1:], mode="bilinear")
    # Dark at the edges, so that the black fill does not decide alone.
    window = torch.hann_window(12, False)[1:-1, None] * torch.hann_window(16, False)[1:-1]
    return (images * window * 255).round() / 255


def network(blur=0.0):
    """Its four classes are about equally common. `blur` makes a similar network."""
    with seeded(0):
        layers = nn.Conv2d(1, 4, 3, stride=2), nn.Tanh(), nn.Flatten(), nn.Linear(96, 4)
        module = nn.Sequential(*layers).requires_grad_(False)
        module[0].weight.mul_(4)
        module[3].weight.mul_(1 + blur * torch.randn(4, 96))
    module[3].bias.sub_(module(_smooth(200)).mean(0))
    return module


def blobs(count):
    """The quarter of which the network is surest, so that some hold."""
    images = _smooth(4 * count)
    top = network()(images).topk(2)
    chosen = top.values.diff()[:, 0].argsort()[:count].sort().values
    return images[chosen], top.indices[chosen, 0]


def posed_by_scipy(images, poses):
    def one(plane, angle, right, down):
        cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
        back, centre = np.array([[cos, sin], [-sin, cos]]), (np.array(plane.shape) - 1) / 2
        offset = centre - back @ (centre + np.array([down, right]))
        return ndimage.affine_transform(plane, back, offset, order=1, mode="grid-constant")

    pairs = zip(images.numpy(), poses, strict=True)
    return torch.tensor(np.array([[one(plane, *pose) for plane in each] for each, pose in pairs]))
