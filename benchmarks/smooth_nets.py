"""A plugin with two small networks of the kind that leads the leaderboards: SiLU and attention."""

import torch
from torch import nn

from harness import Data, hookimpl
from harness_models.api import Training, trainable


class PreActivationBlock(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()
        self.residual = nn.Sequential(
            nn.BatchNorm2d(inputs),
            nn.SiLU(),
            nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.SiLU(),
            nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False),
        )

    def forward(self, x):
        return self.shortcut(x) + self.residual(x)


def silu(data: Data, *, train: Training):
    """A pre-activation ResNet with SiLU."""
    network = nn.Sequential(
        nn.Conv2d(data.test.shape[0], 16, 4, 2, 1),
        *map(PreActivationBlock, (16, 16, 32), (16, 32, 64)),
        nn.BatchNorm2d(64),
        nn.SiLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, data.classes),
    )
    return trainable(network, data, train)


class VisionTransformer(nn.Module):
    def __init__(self, shape, classes, width=64, depth=3, grid=4):
        super().__init__()
        patch = shape[1] // grid
        self.patches = nn.Conv2d(shape[0], width, patch, patch)
        self.positions = nn.Parameter(0.2 * torch.randn(grid**2, width))
        settings = {"dropout": 0, "activation": "gelu", "batch_first": True, "norm_first": True}
        self.blocks = nn.Sequential(
            *(nn.TransformerEncoderLayer(width, 4, 2 * width, **settings) for _ in range(depth))
        )
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, classes)

    def forward(self, images):
        tokens = self.patches(images - 0.5).flatten(2).transpose(1, 2) + self.positions
        return self.head(self.norm(self.blocks(tokens)).mean(1))


def vit(data: Data, *, train: Training):
    """A vision transformer with GELU."""
    return trainable(VisionTransformer(data.test.shape, data.classes), data, train)


@hookimpl
def harness_models():
    return {"silu": silu, "vit": vit}
