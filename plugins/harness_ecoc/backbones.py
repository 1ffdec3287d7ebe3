"""Networks with a shared trunk and independent branches, all of which run in one call."""

import math
from collections import OrderedDict
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

Name = Literal["cnn", "vgg16"]
Layers = OrderedDict[str, nn.Module]
# Each convolution's channels at width 1, and whether pooling follows it.
Convolutions = list[tuple[int, bool]]

VGG_BLOCKS = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))
VGG16 = [(size, place == count - 1) for size, count in VGG_BLOCKS for place in range(count)]
VGG_SHARED_LAYERS = 6


class GroupedLinear(nn.Linear):
    """A linear layer for each branch, as one batched product. The branches lie side by side."""

    def __init__(self, inputs: int, outputs: int, groups: int) -> None:
        super().__init__(inputs, groups * outputs)
        self.groups = groups

    def forward(self, input: Tensor) -> Tensor:
        weights = self.weight.unflatten(0, (self.groups, -1))
        features = input.unflatten(1, (self.groups, -1))
        if weights.shape[1] == 1:  # Products of a matrix and a vector are slow in a batch.
            return torch.mul(features, weights[:, 0]).sum(2) + self.bias
        return torch.einsum("ngi,goi->ngo", features, weights).flatten(1) + self.bias


class Warp(nn.Module):
    """In training only: a random affine map, each entry within `amount` of the identity's."""

    def __init__(self, amount: float) -> None:
        super().__init__()
        self.amount = amount

    def forward(self, images: Tensor) -> Tensor:
        if not self.training:
            return images
        with torch.autocast(images.device.type, enabled=False):
            change = images.new_empty(len(images), 2, 3).uniform_(-self.amount, self.amount)
            maps = torch.eye(2, 3, device=images.device) + change
            grid = functional.affine_grid(maps, list(images.shape), align_corners=False)
            return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


class Branched(nn.Module):
    def __init__(self, trunk: nn.Sequential, branches: nn.Sequential, outputs: int) -> None:
        super().__init__()
        self.trunk, self.branches, self.outputs = trunk, branches, outputs

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.branches(self.trunk(images))
        return logits[:, : self.outputs]  # The last branch may have outputs to spare.

    def start_from(self, single: "Branched") -> None:
        """Takes the trunk of a network with one branch, and that branch for each of its own."""
        self.trunk.load_state_dict(single.trunk.state_dict())
        own = self.branches.state_dict()
        for name, values in single.branches[:-1].state_dict().items():
            own[name].view(-1, *values.shape).copy_(values)


@dataclass(frozen=True)
class Backbone:
    name: Name
    shape: tuple[int, ...]
    width: float = 1.0
    standardize: bool = False
    dropout: float = 0.0
    warp: float = 0.0

    def build(self, outputs: int, outputs_per_branch: int) -> Branched:
        shared, own, hidden = self._plan()
        branches = math.ceil(outputs / outputs_per_branch)
        trunk: Layers = OrderedDict()
        rest: Layers = OrderedDict()
        if self.warp:
            trunk["warp"] = Warp(self.warp)
        if self.standardize:
            trunk["standardize"] = nn.GroupNorm(1, self.shape[0], eps=1e-4, affine=False)
        channels = self._convolve(trunk, shared, self.shape[0], copies=1, first=1)
        channels = self._convolve(rest, own, channels, copies=branches, first=len(shared) + 1)
        shrink = 2 ** sum(pooled for _, pooled in shared + own)
        inputs = channels * math.prod(math.ceil(side / shrink) for side in self.shape[1:])
        rest |= {"flatten": nn.Flatten(), "dropout": nn.Dropout(self.dropout)}
        for number, size in enumerate(map(self._scaled, hidden), 1):
            # Branches that all read the trunk's output are together one ordinary layer.
            rest[f"linear{number}"] = _linear(
                inputs, size, branches, shared=number == 1 and not own
            )
            rest[f"hidden{number}"] = nn.ReLU()
            inputs = size
        rest["logits"] = _linear(inputs, outputs_per_branch, branches, shared=False)
        return Branched(nn.Sequential(trunk), nn.Sequential(rest), outputs)

    def _plan(self) -> tuple[Convolutions, Convolutions, list[int]]:
        """The trunk's convolutions, and each branch's convolutions and hidden layers."""
        if self.name == "vgg16":
            return VGG16[:VGG_SHARED_LAYERS], VGG16[VGG_SHARED_LAYERS:], [512, 512]
        stages = max(2, math.ceil(math.log2(max(self.shape[1:]) / 4)))
        return [(16 * 2 ** min(stage, 3), True) for stage in range(stages)], [], [64]

    def _scaled(self, size: int) -> int:
        return max(1, round(size * self.width))

    def _convolve(
        self, layers: Layers, plan: Convolutions, channels: int, *, copies: int, first: int
    ) -> int:
        """Adds the convolutions to `layers`. Returns the channels that each copy ends with."""
        for number, (size, pooled) in enumerate(plan, first):
            groups, outputs = 1 if number == first else copies, self._scaled(size)
            layers[f"conv{number}"] = nn.Conv2d(
                groups * channels, copies * outputs, 3, padding=1, groups=groups, bias=False
            )
            layers[f"norm{number}"] = nn.BatchNorm2d(copies * outputs)
            if pooled:
                layers[f"pool{number}"] = nn.MaxPool2d(2, ceil_mode=True)
            layers[f"relu{number}"] = nn.ReLU()
            channels = outputs
        return channels


def _linear(inputs: int, outputs: int, branches: int, *, shared: bool) -> nn.Linear:
    if shared or branches == 1:
        return nn.Linear(inputs, branches * outputs)
    return GroupedLinear(inputs, outputs, branches)
