"""Two small models that are trained on the suite's data."""

import math
from collections import OrderedDict

from pydantic import PositiveInt
from torch import nn

from harness import Data, Model
from harness_models.training import DEFAULT_TRAINING, Training, trainable


def cnn(data: Data, *, width: PositiveInt = 16, train: Training = DEFAULT_TRAINING) -> Model:
    """Convolutions with batch norm and pooling, then one hidden layer."""
    channels, height, across = data.shape
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    stage = 0
    while stage < 2 or max(height, across) > 7:
        outputs, stage = width * 2 ** min(stage, 3), stage + 1
        layers[f"conv{stage}"] = nn.Conv2d(channels, outputs, 3, padding=1, bias=False)
        layers[f"norm{stage}"] = nn.BatchNorm2d(outputs)
        layers[f"pool{stage}"] = nn.MaxPool2d(2, ceil_mode=True)
        layers[f"relu{stage}"] = nn.ReLU()
        channels, height, across = outputs, math.ceil(height / 2), math.ceil(across / 2)
    layers |= dense_layers(channels * height * across, (8 * width,), data.classes)
    return trainable(nn.Sequential(layers), data, train)


def mlp(
    data: Data,
    *,
    hidden: PositiveInt | tuple[PositiveInt, ...] = 256,
    train: Training = DEFAULT_TRAINING,
) -> Model:
    """Fully connected layers: one hidden layer, unless `hidden` lists more."""
    sizes = (hidden,) if isinstance(hidden, int) else hidden
    return trainable(
        nn.Sequential(dense_layers(math.prod(data.shape), sizes, data.classes)), data, train
    )


def dense_layers(inputs: int, hidden: tuple[int, ...], classes: int) -> OrderedDict[str, nn.Module]:
    layers: OrderedDict[str, nn.Module] = OrderedDict(flatten=nn.Flatten())
    for number, size in enumerate(hidden, 1):
        layers[f"linear{number}"] = nn.Linear(inputs, size)
        layers[f"hidden{number}"] = nn.ReLU()
        inputs = size
    layers["logits"] = nn.Linear(inputs, classes)
    return layers
