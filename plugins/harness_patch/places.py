"""Where a square can lie in an image, and how to cut it out and paste it in."""

import torch
from torch import Tensor


class Places:
    """The places of a square of `side` in images `like` these, numbered row by row."""

    def __init__(self, like: Tensor, side: float) -> None:
        channels, height, width = like.shape[1:]
        self.side = int(min(side, height, width))
        self.down, self.across = height - self.side + 1, width - self.side + 1
        values = torch.arange(channels * height * width, device=like.device)
        self._first = values.view(channels, height, width)[:, : self.side, : self.side].flatten()
        self.patch_shape = (channels, self.side, self.side)

    def __len__(self) -> int:
        return self.down * self.across

    def corners(self, places: Tensor) -> Tensor:
        """The top row and the left column of each, along a new last axis."""
        return torch.stack([places // self.across, places % self.across], -1)

    def at(self, corners: Tensor) -> Tensor:
        """The nearest places to these corners."""
        top, left = corners.unbind(-1)
        return top.clamp(0, self.down - 1) * self.across + left.clamp(0, self.across - 1)

    def totals(self, values: Tensor) -> Tensor:
        """For each image and place, the sum of the values that the square covers."""
        rows = values.sum(1).unfold(1, self.side, 1).sum(3)
        return rows.mT.contiguous().unfold(1, self.side, 1).sum(3).mT.flatten(1)

    def covered(self, places: Tensor) -> Tensor:
        """The indices, in a flattened image, of the values under each square."""
        return (places + places // self.across * (self.side - 1))[:, None] + self._first

    def cut(self, images: Tensor, places: Tensor) -> Tensor:
        return images.flatten(1).gather(1, self.covered(places)).view(-1, *self.patch_shape)

    def pasted(self, images: Tensor, places: Tensor, patches: Tensor) -> Tensor:
        flat = images.flatten(1).scatter(1, self.covered(places), patches.flatten(1))
        return flat.view(images.shape)

    def located(self, images: Tensor, clean: Tensor) -> tuple[Tensor, Tensor]:
        """The places and the patches that make these images of the clean ones."""
        places = self.totals((images != clean).float()).argmax(1)
        return places, self.cut(images, places)

    def best_of(self, images: Tensor, clean: Tensor, gains: Tensor) -> Tensor:
        """The clean images, but for the square of `images` in which the `gains` sum highest."""
        if not self.side:
            return clean.clone()
        places = self.totals(gains).argmax(1)
        return self.pasted(clean, places, self.cut(images, places))
