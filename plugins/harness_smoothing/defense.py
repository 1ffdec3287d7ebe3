"""The smoothed classifier of Cohen et al. (2019), as a finite vote."""

import math
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from harness import Number, defense
from harness.search import Classifier, decide

# The base classifier gets this many noisy copies of each image at once.
COPIES = 8
# The soft vote's temperature, in deviations of the outputs, so that their scale does not matter.
TEMPERATURE = 0.25
# Both break ties, and together they cannot overturn a lead of one vote.
CASTING_VOTE, SOFT_VOTE = 0.5, 0.25


@defense(random=True)
def smoothing(
    model: nn.Module,
    *,
    sigma: Annotated[Number, Field(gt=0, le=100)] = 0.25,
    votes: Annotated[int, Field(ge=1, le=100_000)] = 33,
    clip: bool = False,
) -> nn.Module:
    """The class that most noisy copies get, which can be certified (Cohen et al., 2019)."""
    return Smoothed(model, sigma, votes, clip)


class Smoothed(nn.Module):
    """Outputs the log of each class's votes, with the gradient of a soft vote.

    The first copy has the casting vote. So a class that the base classifier gives more than half of
    the time wins more than half of the time, which is what proofs are checked against.
    """

    def __init__(self, base: nn.Module, sigma: float, votes: int, clip: bool) -> None:
        super().__init__()
        self.base, self.sigma, self.votes, self.clip = base, sigma, votes, clip

    def noisy(self, images: Tensor, generator: torch.Generator | None = None) -> Tensor:
        noisy = torch.empty_like(images).normal_(0, self.sigma, generator=generator).add_(images)
        return noisy.clamp(0, 1) if self.clip else noisy

    def forward(self, images: Tensor) -> Tensor:
        outputs = self._draws(images)
        classes = torch.arange(outputs.shape[2], device=outputs.device)
        ballots = (decide(outputs.mT)[..., None] == classes).float()
        soft = _log_mean_probabilities(outputs)
        tally = ballots.sum(1) + CASTING_VOTE * ballots[:, 0]
        scores = torch.logaddexp(tally.log(), soft + math.log(SOFT_VOTE))
        scores = scores.masked_fill(tally.sum(1, keepdim=True) == 0, math.nan)
        return scores.detach() + (soft - soft.detach())

    def _draws(self, images: Tensor) -> Tensor:
        """The base classifier's outputs by image, copy and class."""
        base = Classifier(self.base, device=images.device)  # It reads any form of output.
        # A search averages over its steps, and could not hold the graphs of all votes in memory.
        votes = min(self.votes, 1 + COPIES) if images.requires_grad else self.votes
        # The first goes alone, so that a view of an inner layer gets one row for each image.
        groups = [1, *(min(COPIES, votes - done) for done in range(1, votes, COPIES))]
        outputs = [
            base(self.noisy(images.repeat_interleave(count, 0))).unflatten(0, (len(images), count))
            for count in groups
        ]
        return torch.cat(outputs, 1)


def _log_mean_probabilities(outputs: Tensor) -> Tensor:
    """The objective of Salman et al.'s SmoothAdv."""
    finite = outputs.nan_to_num(0, 0, 0)
    centred = finite.detach() - finite.detach().mean(2, keepdim=True)
    deviation = centred.square().mean((1, 2), keepdim=True).sqrt().clamp(min=1e-20)
    each = (finite / (TEMPERATURE * deviation)).log_softmax(2)
    return each.logsumexp(1) - math.log(outputs.shape[1])
