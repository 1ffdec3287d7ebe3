"""A model so cheap that a run on large images measures everything but the model."""

from torch import nn


def light():
    """It gives every image class 0 of 1,000, so that all of a folder named 0 is attacked."""
    last = nn.Linear(8, 1000)
    last.bias.data[0] = 10
    return nn.Sequential(nn.Conv2d(3, 8, 16, 16), nn.AdaptiveAvgPool2d(1), nn.Flatten(), last)
