"""Defenses that draw anew for every image on every pass, from torch's global generator."""

import math
from functools import partial
from typing import Annotated

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from harness import Number, defense
from harness.search import Classifier
from harness_defenses.steps import Preprocessed

Share = Annotated[Number, Field(gt=0, le=1)]


@defense(random=True)
def noise(model: nn.Module, *, sigma: Share = 0.1, votes: PositiveInt = 1) -> nn.Module:
    """Adds Gaussian noise, and takes the majority of `votes` draws (Cohen et al., 2019)."""
    noisy = Preprocessed(partial(_noisy, sigma=sigma), model)
    return noisy if votes == 1 else Majority(noisy, votes)


@defense(random=True)
def resize_pad(model: nn.Module, *, smallest: Share = 0.8) -> nn.Module:
    """Shrinks each image at random and pads it back at a random place (Xie et al., 2018)."""
    return Preprocessed(partial(_resized_and_padded, smallest=smallest), model)


def _noisy(images: Tensor, *, sigma: float) -> Tensor:
    return torch.empty_like(images).normal_(0, sigma).add_(images).clamp_(0, 1)


class Majority(nn.Module):
    """Outputs the log of each class's share of the votes.

    The mean probabilities count as half a vote. That breaks ties and gives attacks a gradient,
    and can never overturn a majority.
    """

    def __init__(self, voter: nn.Module, votes: int) -> None:
        super().__init__()
        self.voter, self.votes = voter, votes

    def forward(self, images: Tensor) -> Tensor:
        voter = Classifier(self.voter, device=images.device)  # It reads any form of output.
        draws = torch.stack([voter(images) for _ in range(self.votes)])
        counts = functional.one_hot(draws.argmax(2), draws.shape[2]).sum(0)
        half_vote = draws.log_softmax(2).logsumexp(0) - math.log(2 * self.votes)
        return torch.logaddexp(counts.log(), half_vote) - math.log(self.votes + 0.5)


def _resized_and_padded(images: Tensor, *, smallest: float) -> Tensor:
    scales = images.new_empty(len(images), 1).uniform_(smallest, 1)
    down, across = (_placing_matrices(length, scales) for length in images.shape[2:])
    return down @ images @ across.mT


def _placing_matrices(length: int, scales: Tensor) -> Tensor:
    """For each image, bilinear resizing and zero padding along one axis as one matrix."""
    sizes = (scales * length).round().clamp(min=1)
    starts = (torch.rand_like(scales) * (length - sizes + 1)).floor()
    pixels = torch.arange(length, dtype=scales.dtype, device=scales.device)
    places = pixels - starts
    sources = ((places + 0.5) * length / sizes - 0.5).clamp(0, length - 1)
    sources = sources.masked_fill((places < 0) | (places >= sizes), -1)
    return (1 - (sources[..., None] - pixels).abs()).clamp(min=0)[:, None]
