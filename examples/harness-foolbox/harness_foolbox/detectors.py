"""A detector for the toy images, whose pixels are dark or bright."""

from torch import Tensor, nn


def greyness(images: Tensor, model: nn.Module) -> Tensor:
    """How far the pixels are from black or white."""
    return images.minimum(1 - images).mean((1, 2, 3))
