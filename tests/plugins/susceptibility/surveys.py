"""Surveys of points whose predicted classes a test chooses."""

import numpy as np
import torch
from torch import nn

from harness import Split
from harness.search import Classifier
from harness_susceptibility.api import Survey


class Lookup(nn.Module):
    """Predicts the label of the nearest of some points."""

    def __init__(self, points, labels, classes):
        super().__init__()
        self.points, self.outputs = points.flatten(1), torch.eye(classes)[list(labels)]

    def forward(self, images):
        return self.outputs[(images.flatten(1)[:, None] - self.points).square().sum(2).argmin(1)]


def survey_under(module, images):
    split = Split(images.numpy(), np.zeros(len(images)))
    return Survey(Classifier.of(module, images), [split])


def survey_of(points, labels, classes=None):
    images = torch.tensor(np.asarray(points), dtype=torch.float32).view(len(points), 1, 1, -1)
    return survey_under(Lookup(images, labels, classes or max(labels) + 1), images)
