"""A WideResNet with the layer names of published checkpoints, and a miniature of ResNet-50."""

from collections import OrderedDict

from torch import nn
from torchvision.models.resnet import Bottleneck


class WideBlock(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        widens = inputs != outputs
        self.convShortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False) if widens else None

    def forward(self, x):
        activated = self.bn1(x).relu()
        residual = self.conv2(self.bn2(self.conv1(activated)).relu())
        return residual + (x if self.convShortcut is None else self.convShortcut(activated))


class WideResNet(nn.Module):
    """Zagoruyko and Komodakis's, for CIFAR-10."""

    def __init__(self, depth=28, width=10):
        super().__init__()

        def stage(inputs, outputs, stride):
            rest = [WideBlock(outputs, outputs, 1) for _ in range((depth - 4) // 6 - 1)]
            blocks = nn.Sequential(WideBlock(inputs, outputs, stride), *rest)
            return nn.Sequential(OrderedDict(layer=blocks))

        self.conv1 = nn.Conv2d(3, 16, 3, padding=1, bias=False)
        self.block1 = stage(16, 16 * width, 1)
        self.block2 = stage(16 * width, 32 * width, 2)
        self.block3 = stage(32 * width, 64 * width, 2)
        self.bn1 = nn.BatchNorm2d(64 * width)
        self.fc = nn.Linear(64 * width, 10)

    def forward(self, images):
        x = self.block3(self.block2(self.block1(self.conv1(images))))
        return self.fc(self.bn1(x).relu().mean((2, 3)))


def one_bottleneck():
    """Each kind of layer that ResNet-50 has."""
    return nn.Sequential(
        nn.Conv2d(3, 32, 7, 2, 3, bias=False),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        Bottleneck(32, 8),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(32, 10),
    )
