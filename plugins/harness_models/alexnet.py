"""The network of Krizhevsky, Sutskever and Hinton, shrunk for small images."""

import math
from collections import OrderedDict

from torch import nn

from harness import Data, Model
from harness_models.normalization import Normalize
from harness_models.small import dense_layers
from harness_models.training import Training, trainable

# Each convolution's channels, and whether an overlapping pooling follows it.
CONVOLUTIONS = ((48, True), (64, True), (96, False), (96, False), (64, True))
HIDDEN = (256, 128)
SHRINKAGE = 16
# Without batch norm it needs a gentler rate than the other models.
GENTLE_TRAINING = Training(epochs=6, learning_rate=0.003)


def alexnet(data: Data, *, train: Training = GENTLE_TRAINING) -> Model:
    """A small AlexNet: five convolutions and three dense layers."""
    inputs, height, width = data.shape
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for number, (outputs, pooled) in enumerate(CONVOLUTIONS, 1):
        kernel, stride = (5, 2) if number == 1 else (3, 1)
        layers[f"conv{number}"] = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2)
        layers[f"relu{number}"] = nn.ReLU()
        if pooled:
            layers[f"pool{number}"] = nn.MaxPool2d(3, 2, padding=1)
        inputs = outputs
    inputs *= math.ceil(height / SHRINKAGE) * math.ceil(width / SHRINKAGE)
    layers |= dense_layers(inputs, HIDDEN, data.classes)
    for layer in layers.values():
        if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
            nn.init.kaiming_normal_(layer.weight)
            nn.init.zeros_(layer.bias)
    return trainable(nn.Sequential(layers), data, train, Normalize([0.5], [0.25]))
