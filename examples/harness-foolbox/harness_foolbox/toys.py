"""A dataset and a model."""

import numpy as np
import torch
from pydantic import PositiveInt
from torch import nn

from harness import Data, Dataset, Fitting, Model, Split

SIDE = 8


def bars(*, count: PositiveInt = 400) -> Dataset:
    """Noisy images with one bright bar, whose row is the class."""

    def split(seed: int) -> Split:
        generator = np.random.default_rng(seed)
        labels = generator.integers(SIDE, size=count)
        images = generator.uniform(0.1, 0.45, (count, 1, SIDE, SIDE)).astype(np.float32)
        images[np.arange(count), 0, labels] += 0.35
        return Split(images, labels)

    return Dataset(test=lambda: split(0), train=lambda: split(1))


def nearest_mean(data: Data) -> Model:
    """Answers with the class whose mean image is nearest."""
    layer = nn.Linear(int(np.prod(data.shape)), data.classes)

    @torch.no_grad()
    def fit(_: Fitting) -> None:
        images, labels = data.train.take().flatten(1), data.train.labels
        means = torch.stack([images[labels == label].mean(0) for label in range(data.classes)])
        layer.weight.copy_(2 * means)
        layer.bias.copy_(-means.square().sum(1))

    return Model(nn.Sequential(nn.Flatten(), layer), fit=fit)
