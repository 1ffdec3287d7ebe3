"""The linear layer that gives wanted outputs on a few points, and moves the least under noise."""

import torch
from torch import Tensor

# Added to the noise's variance in every direction, in units of its total over the number of draws.
# Without it the layer would rest on directions that the draws missed, or units that seldom wake.
RIDGE = 0.5


class Readout:
    """Minimises the mean of |W·change|², subject to W·point + b = output for each point.

    `changes` are what noise does to the features. Not every device has float64, so it uses the CPU.
    """

    def __init__(self, points: Tensor, changes: Tensor, *, bias: bool) -> None:
        points, changes, self._bias = points.cpu().double(), changes.cpu().double(), bias
        self._centre = points.mean(0) * bias
        points = points - self._centre
        _, lengths, axes = torch.linalg.svd(changes, full_matrices=False)
        variances = lengths.square()
        ridge = RIDGE * variances.sum() / len(changes)
        damping = (variances / (variances + ridge)).nan_to_num(0)
        # The inverse of the covariance with its ridge, up to a factor, applied to each point.
        filters = points - (points @ axes.T * damping) @ axes
        self._dual = torch.linalg.pinv(filters @ points.T, rtol=1e-12, hermitian=True) @ filters

    def giving(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The weight and the bias."""
        outputs = outputs.cpu().double()
        centre = outputs.mean(0) * self._bias
        weight = (outputs - centre).T @ self._dual
        return weight, centre - weight @ self._centre
