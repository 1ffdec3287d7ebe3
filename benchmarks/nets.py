"""Architectures of the public checkpoints that the benchmarks and the real-data tests load."""

from collections import OrderedDict

from torch import nn
from torch.nn import functional


class Trades(nn.Module):
    """The MNIST network of Zhang et al.'s TRADES."""

    def __init__(self):
        super().__init__()
        features = OrderedDict()
        for number, (inputs, outputs) in enumerate([(1, 32), (32, 32), (32, 64), (64, 64)], 1):
            features[f"conv{number}"] = nn.Conv2d(inputs, outputs, 3)
            features[f"relu{number}"] = nn.ReLU()
            if number % 2 == 0:
                features[f"pool{number}"] = nn.MaxPool2d(2)
        self.feature_extractor = nn.Sequential(features)
        self.classifier = nn.Sequential(
            OrderedDict(
                fc1=nn.Linear(1024, 200),
                relu1=nn.ReLU(),
                fc2=nn.Linear(200, 200),
                relu2=nn.ReLU(),
                fc3=nn.Linear(200, 10),
            )
        )

    def forward(self, images):
        return self.classifier(self.feature_extractor(images).flatten(1))


def certified():
    """The small MNIST network of Wong and Kolter."""
    return nn.Sequential(
        nn.Conv2d(1, 16, 4, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 32, 4, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(1568, 100),
        nn.ReLU(),
        nn.Linear(100, 10),
    )


class PaddedBlock(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.added = (outputs - inputs) // 2
        self.conv1 = nn.Conv2d(inputs, outputs, 3, 2 if self.added else 1, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)

    def forward(self, x):
        residual = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        if self.added:
            x = functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.added, self.added))
        return (x + residual).relu()


class ResNet(nn.Module):
    """He et al.'s CIFAR ResNet, with shortcuts that have no weights."""

    def __init__(self, depth=20):
        super().__init__()

        def stage(inputs, outputs):
            rest = [PaddedBlock(outputs, outputs) for _ in range((depth - 2) // 6 - 1)]
            return nn.Sequential(PaddedBlock(inputs, outputs), *rest)

        self.conv1 = nn.Conv2d(3, 16, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(16)
        self.layer1, self.layer2, self.layer3 = stage(16, 16), stage(16, 32), stage(32, 64)
        self.linear = nn.Linear(64, 10)

    def forward(self, images):
        x = self.bn1(self.conv1(images)).relu()
        return self.linear(self.layer3(self.layer2(self.layer1(x))).mean((2, 3)))


class EndPaddedBlock(nn.Module):
    def __init__(self, inputs, width):
        super().__init__()
        self.conv_a = nn.Conv2d(inputs, width, 3, width // inputs, 1, bias=False)
        self.conv_b = nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.bn_a, self.bn_b = nn.BatchNorm2d(width), nn.BatchNorm2d(width)

    def forward(self, x):
        residual = self.bn_b(self.conv_b(self.bn_a(self.conv_a(x)).relu()))
        if residual.shape != x.shape:
            x = functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 0, x.shape[1]))
        return (x + residual).relu()


def end_padded_resnet20():
    """The same ResNet as Dziedzic et al. name it. A shortcut pads the channels at the end only."""
    stages = {
        f"stage_{place}": nn.Sequential(*map(EndPaddedBlock, (inputs, width, width), [width] * 3))
        for place, (inputs, width) in enumerate([(16, 16), (16, 32), (32, 64)], 1)
    }
    layers = OrderedDict(
        conv_1_3x3=nn.Conv2d(3, 16, 3, 1, 1, bias=False),
        bn_1=nn.BatchNorm2d(16),
        relu=nn.ReLU(),
        **stages,
        pool=nn.AdaptiveAvgPool2d(1),
        flatten=nn.Flatten(),
        classifier=nn.Linear(64, 10),
    )
    return nn.Sequential(layers)


class PlainBlock(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1)
        projection = [nn.Conv2d(inputs, outputs, 1, stride)] if stride > 1 else []
        self.shortcut = nn.Sequential(*projection)

    def forward(self, x):
        return (self.conv2(self.conv1(x).relu()) + self.shortcut(x)).relu()


class ResNet2b(nn.Module):
    """The two-block CIFAR network of the alpha-beta-CROWN verifier."""

    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 8, 3, 2, 1)
        self.layer1 = nn.Sequential(PlainBlock(8, 16, 2), PlainBlock(16, 16, 1))
        self.linear1 = nn.Linear(1024, 100)
        self.linear2 = nn.Linear(100, 10)

    def forward(self, images):
        features = self.layer1(self.conv1(images).relu()).flatten(1)
        return self.linear2(self.linear1(features).relu())
