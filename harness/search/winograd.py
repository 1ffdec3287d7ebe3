"""3×3 convolutions in a quarter of the multiplications, by Winograd's minimal filtering.

As in Lavin and Gray, a tile of the output is Aᵀ[(G w Gᵀ) ⊙ (Bᵀ d B)]A for the kernel w and the
patch d. Summed over channels, each entry of the bracket is one matrix product.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from harness.models.inspection import watching

TILE = 4
# With 0 and ∞, where the polynomials are evaluated. These round less than the usual ±1 and ±2.
POINTS = (2 / 3, -2 / 3, 3 / 2, -3 / 2)
# The transforms and their copies take as long as a product with this many more channels.
TRANSFORM_CHANNELS = 170
LEAST_GAIN = 1.3
# Work goes in blocks of output channels and of tiles, so that its parts stay in cache.
BLOCK_CHANNELS, BLOCK_TILES = 640, 128

# The height and width of the map that each layer meets.
Sizes = dict[nn.Conv2d, tuple[int, ...]]


def use_winograd(module: nn.Module, run: Callable[[], object]) -> bool:
    """Converts each convolution that gains on the maps that it meets during `run`."""
    return _converted(_gaining(module, run))


def use_rounded_winograd(
    module: nn.Module, run: Callable[[], object], multiplications: int
) -> bool:
    """For a module in bfloat16, where it rounds five times as much as a plain convolution.

    So it is kept for maps of one tile, which gain most, and only if they are most of the work.
    """
    chosen = {
        layer: size
        for layer, size in _gaining(module, run).items()
        if max(size) <= TILE and layer.weight.dtype == torch.bfloat16
    }
    work = sum(layer.weight.numel() * math.prod(size) for layer, size in chosen.items())
    return 2 * work > multiplications and _converted(chosen)


def _gaining(module: nn.Module, run: Callable[[], object]) -> Sizes:
    sizes: dict[Any, set[tuple[int, ...]]] = {}

    def note(_: str, layer: nn.Module, __: Any, output: Any) -> None:
        if is_wide(layer):
            sizes.setdefault(layer, set()).add(tuple(output.shape[2:]))

    with watching(module, note):
        run()
    return {
        layer: size for layer, (size, *more) in sizes.items() if not more and _gains(layer, *size)
    }


def _converted(chosen: Sizes) -> bool:
    for layer, size in chosen.items():
        WinogradConv.convert(layer, *size)
    return bool(chosen)


def is_wide(layer: nn.Module) -> bool:
    """Whether it is a convolution of the right kind, which gains at least on whole tiles."""
    if type(layer) is not nn.Conv2d or not layer.weight.is_cpu:
        return False
    form = layer.kernel_size, layer.stride, layer.dilation, layer.padding_mode
    is_plain = form == ((3, 3), (1, 1), (1, 1), "zeros") and layer.padding in ((1, 1), "same")
    return is_plain and _gains(layer, TILE, TILE)


def _gains(layer: Any, height: int, width: int) -> bool:
    products = len(filtering(height, width).kernel) * _tiles(height) * _tiles(width)
    channels = 2 / (1 / layer.in_channels + 1 / layer.out_channels) / layer.groups
    return bool(9 * height * width >= LEAST_GAIN * products * (1 + TRANSFORM_CHANNELS / channels))


@dataclass(frozen=True)
class Filtering:
    """The paper's G, Bᵀ and Aᵀ, for both axes at once."""

    kernel: Tensor
    data: Tensor
    output: Tensor


@cache
def filtering(height: int, width: int) -> Filtering:
    both = zip(_along(height), _along(width), strict=True)
    return Filtering(
        *(torch.kron(down.contiguous(), across.contiguous()).float() for down, across in both)
    )


def _along(size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Along an axis that is one tile, the patch leaves out the padding."""
    if size == 2:  # A Toeplitz matrix of two rows takes three multiplications.
        kernel = torch.tensor([[1, -1, 0], [0, 1, 0], [0, -1, 1]]).double()
        data = torch.tensor([[1, 0], [1, 1], [0, 1]]).double()
        return kernel, data, data.T.flip(0)
    kernel, output, data = _values(3), _values(TILE).T, _values(TILE + 2).inverse().T
    return kernel, data if size > TILE else data[:, 1 : size + 1], output[:size]


def _values(coefficients: int) -> Tensor:
    """Takes a polynomial to its values at the points."""
    finite = torch.tensor([0, *POINTS]).double()[:, None] ** torch.arange(coefficients)
    return torch.cat([finite, torch.eye(coefficients)[-1:]])


def _tiles(size: int) -> int:
    return math.ceil(size / TILE)


class WinogradConv(nn.Conv2d):
    """Its `weight` is the transformed one, which is four times as large. The old one is let go."""

    made_for: Filtering
    # The input channels, the output channels and the weights of each block.
    blocks: list[tuple[slice, slice, Tensor]]

    @classmethod
    def convert(cls, layer: Any, height: int, width: int) -> None:
        layer.__class__, layer.made_for = cls, filtering(height, width)
        layer.transform(layer.weight.detach())

    def transform(self, kernels: Tensor) -> None:
        inputs, outputs = self.in_channels // self.groups, self.out_channels // self.groups
        parts = next(
            n for n in range(math.ceil(outputs / BLOCK_CHANNELS), outputs + 1) if outputs % n == 0
        )
        size, transform = outputs // parts, self.made_for.kernel
        weight = kernels.new_empty(self.groups * parts, len(transform), size, inputs)
        self.blocks = []
        for place, block in enumerate(kernels.split(size)):
            taps = block.permute(2, 3, 0, 1).reshape(9, -1)
            weight[place].flatten(1).copy_(transform @ taps.float())
            first = place // parts * inputs
            self.blocks.append(
                (
                    slice(first, first + inputs),
                    slice(place * size, (place + 1) * size),
                    weight[place],
                )
            )
        self.weight = nn.Parameter(weight, requires_grad=False)

    def forward(self, input: Tensor) -> Tensor:
        input, wanted = input.to(self.weight.dtype), filtering(*input.shape[2:])
        if not wanted.kernel.equal(self.made_for.kernel):  # The model varies its sizes.
            taps = torch.linalg.pinv(self.made_for.kernel) @ self.weight.flatten(2).float()
            kernels = taps.mT.reshape(self.out_channels, -1, 3, 3).to(input.dtype)
            return functional.conv2d(input, kernels, self.bias, padding=1, groups=self.groups)
        outputs: Tensor = _Convolution.apply(input, self)
        return outputs


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, images: Tensor, layer: WinogradConv) -> Tensor:
        context.layer, rule = layer, filtering(*images.shape[2:])
        outputs = _like(images, layer.out_channels)
        for read, written, weight in layer.blocks:
            _filter(images[:, read], weight.mT, rule.data, rule.output, outputs[:, written])
        return outputs if layer.bias is None else outputs.add_(layer.bias.view(-1, 1, 1))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        """A convolution with the kernel turned round. Turning each tile spares a second weight."""
        layer, rule = context.layer, filtering(*gradient.shape[2:])
        turned, result = (
            (rule.data.flip(1), rule.output.flip(0)),
            _like(gradient, layer.in_channels),
        )
        if len(layer.blocks) == 1:
            _filter(gradient, layer.blocks[0][2], *turned, result)
            return result, None
        # A loss on few of an ensemble's branches sends nothing back through the others.
        reached = (gradient.amax((2, 3)) != 0) | (gradient.amin((2, 3)) != 0)
        result.zero_()
        for written, read, weight in layer.blocks:
            rows = reached[:, read].any(1).nonzero()[:, 0]
            taken = slice(None) if len(rows) == len(gradient) else rows
            if len(rows):
                part = gradient[taken, read]
                found = _like(part, weight.shape[2])
                _filter(part, weight, *turned, found)
                result[taken, written] += found
        return result, None


def _like(maps: Tensor, channels: int) -> Tensor:
    shape = len(maps), channels, *maps.shape[2:]
    return torch.empty(
        shape, dtype=maps.dtype, device=maps.device, memory_format=torch.channels_last
    )


def _filter(maps: Tensor, weight: Tensor, data: Tensor, output: Tensor, results: Tensor) -> None:
    data, output, (height, width) = data.to(weight.dtype), output.to(weight.dtype), maps.shape[2:]
    down, across = _tiles(height), _tiles(width)
    parts = max(1, len(maps) * down * across // BLOCK_TILES)
    for some, result in zip(maps.chunk(parts), results.chunk(parts), strict=True):
        patches = _patches(some.permute(0, 2, 3, 1)).reshape(data.shape[1], -1)
        products = torch.bmm((data @ patches).view(len(data), -1, maps.shape[1]), weight)
        tiles = (output @ products.flatten(1)).view(
            min(height, TILE), min(width, TILE), len(some), down, across, -1
        )
        tiles = tiles.permute(2, 5, 3, 0, 4, 1)
        if tiles[0, 0].numel() == height * width:
            result.view(tiles.shape).copy_(tiles)
        else:
            whole = tiles.permute(0, 2, 3, 4, 5, 1).flatten(3, 4).flatten(1, 2)
            result.copy_(whole[:, :height, :width].permute(0, 3, 1, 2))


def _patches(maps: Tensor) -> Tensor:
    """From NHWC to the place within the patch, then the image, the tile and the channel."""
    height, width = sizes = maps.shape[1:3]
    padding = [
        side
        for size in (width, height)
        for side in ((1, 1 + -size % TILE) if size > TILE else (0, 0))
    ]
    if any(padding):
        maps = functional.pad(maps, [0, 0, *padding])
    for axis, size in enumerate(sizes, 1):
        maps = maps.unfold(axis, TILE + 2 if size > TILE else size, TILE)
    return maps.permute(4, 5, 0, 1, 2, 3)
