"""Detectors, for a model's `reject`."""

import torch
from torch import Tensor

from harness.search import Readout
from harness_defenses.smoothing import Window, window_median
from harness_defenses.squeezing import Bits, rounded


def feature_squeezing(
    images: Tensor, model: Readout, *, bits: Bits = 5, median: Window = 2
) -> Tensor:
    """The most that fewer bits or a median filter move the probabilities, in L1 (Xu et al., 2018).

    A `median` of 1 leaves the filter out.
    """
    squeezed = [rounded(images, levels=2**bits - 1)]
    squeezed += [window_median(images, size=median)] if median > 1 else []
    plain = model.probabilities(images)
    moves = [(model.probabilities(each) - plain).abs().sum(1) for each in squeezed]
    return torch.stack(moves).amax(0)
