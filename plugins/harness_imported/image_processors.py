"""Splits a Hugging Face image processor, by what it does, into geometry and a map of colours.

The geometry comes before the attack, and the colour map becomes the model's first layer.
"""

from importlib.metadata import version
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from harness import Data, InputError, Resize, describe
from harness_imported.library_resize import LibraryResize
from harness_imported.published import preprocessing

SQUARE = 256, 256
PROBES = SQUARE, (203, 301)
# Colours between the corners of the cube, on which any curve in the map shows.
CHECKS = ((37, 142, 211), (190, 71, 120))


class Processor:
    """Its output's channel `c` is `black[c] + slope[c] * pixels[order[c]]`."""

    def __init__(self, processor: Any, channels: int) -> None:
        self.processor, self.name = processor, type(processor).__name__
        self.mode, self.channels = ("L", 1) if channels == 1 else ("RGB", 3)
        self.black = self._colour((0,) * self.channels)
        primaries = (255 * torch.eye(self.channels, dtype=torch.int)).tolist()
        slopes = torch.stack([self._colour(tuple(each)) - self.black for each in primaries], 1)
        self.order = slopes.abs().argmax(1)
        self.slope = slopes[range(self.channels), self.order]
        for colour in (*primaries, *CHECKS):
            wanted = tuple(colour[: self.channels])
            found = self._levels(self._colour(wanted).view(-1, 1, 1)).flatten()
            if not (found - torch.tensor(wanted)).abs().max() < 0.05:
                raise self._refusal("it does more to colours than scale, shift and reorder them")

    def first_layer(self, data: Data) -> nn.Module:
        by_source = self.order.argsort()
        mean, std = (-self.black / self.slope)[by_source], 1 / self.slope[by_source]
        normalize = preprocessing(data, mean.tolist(), std.tolist())
        if self.order.tolist() == sorted(self.order.tolist()):
            return normalize
        return nn.Sequential(normalize, Reorder(self.order))

    def resize(self) -> Resize | None:
        sizes = [self._output(Image.new(self.mode, each[::-1])).shape[1:] for each in PROBES]
        if tuple(sizes) == PROBES:
            return None
        return LibraryResize(
            (sizes[0][0], sizes[0][1]),
            interpolation=self._interpolation(),
            by=self.name,
            settings=self.processor.to_json_string() + version("transformers"),
            mode=self.mode,
            transform=self.pixels,
        )

    def pixels(self, picture: Image.Image) -> Tensor:
        """The bytes that the processor has just before it maps the colours."""
        return self._levels(self._output(picture)).round().clamp(0, 255).byte()

    def _levels(self, output: Tensor) -> Tensor:
        levels = 255 * (output - self.black.view(-1, 1, 1)) / self.slope.view(-1, 1, 1)
        return levels[self.order.argsort()]

    def _colour(self, colour: tuple[int, ...]) -> Tensor:
        """Read at the centre, away from any padding."""
        output = self._output(Image.new(self.mode, SQUARE, colour))
        return output[:, output.shape[1] // 2, output.shape[2] // 2].double()

    def _output(self, picture: Image.Image) -> Tensor:
        try:
            batch = self.processor(picture, return_tensors="pt")
        except Exception as error:
            raise self._refusal(f"it fails on an image: {describe(error)}") from error
        output: Tensor | None = batch.get("pixel_values")
        if output is None or output.ndim != 4 or output.shape[:2] != (1, self.channels):
            found = ", ".join(f"{name} {tuple(each.shape)}" for name, each in batch.items())
            raise self._refusal(f"it gives {found}, not one image of {self.channels} channel(s)")
        return output[0]

    def _interpolation(self) -> str:
        if timm_config := getattr(self.processor, "data_config", None):
            return str(timm_config["interpolation"])
        method = getattr(self.processor, "resample", None)
        return Image.Resampling(method).name.lower() if isinstance(method, int) else "bilinear"

    def _refusal(self, reason: str) -> InputError:
        return InputError(
            f"the preprocessing of {self.name} cannot be reproduced, since {reason}. "
            "Put the model and its preprocessing in a module of your own, for `use: python`"
        )


class Reorder(nn.Module):
    order: Tensor

    def __init__(self, order: Tensor) -> None:
        super().__init__()
        self.register_buffer("order", order.clone())

    def forward(self, images: Tensor) -> Tensor:
        return images.index_select(1, self.order)
