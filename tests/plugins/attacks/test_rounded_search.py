"""What `cw` and `ecoc-bit` do with a success that only the bfloat16 copy believes in."""

import pytest
import torch
from torch import nn

from harness import Task
from harness.search import NORMS, Classifier, Steering
from harness_attacks.penalty_method import Problem, Settings, solve

CLEAN = torch.full((1, 1, 1, 2), 0.3)
# The point of the wedge that is nearest to the clean image.
TIP = torch.tensor([0.6, 0.5])


class Wedge(nn.Module):
    """Class 0 is a narrow wedge that opens upward, or with `flat` has no slope near its `tip`."""

    def __init__(self, tip, flat=0.0):
        super().__init__()
        self.tip, self.flat = tip, flat

    def forward(self, images):
        offset = images.flatten(1) - self.tip
        across, up = offset.T
        outputs = 10 * torch.stack([up / 2, across, -across], 1)
        is_flat = (offset.norm(dim=1, keepdim=True) < self.flat) & (up < across.abs() * 2)[:, None]
        return torch.where(is_flat, torch.tensor([0.0, 0.1, 0.0]), outputs) + 1


class Rounded(Steering):
    choices = property(lambda self: {"precision": "bfloat16"})


def solved(real, confidence=0.0):
    """With a copy whose wedge is a little too low, so that no scaling reaches the real one."""
    model, copy = (
        Classifier.of(each, CLEAN) for each in (real, Wedge(TIP - torch.tensor([0, 0.02])))
    )
    task = Task(model, CLEAN, torch.tensor([2]), torch.tensor([0]), NORMS["l2"])
    before = model.cost.backward

    def steering(**limits):
        return Steering(model, CLEAN, **limits) if limits else Rounded(copy, CLEAN)

    def margin(outputs, rows):
        return task.criterion[rows].margin(outputs)

    problem = Problem(CLEAN, steering, margin, margin, task.confirmed)
    settings = Settings(confidence, rounds=4, steps=400, step_size=0.005, initial_weight=1)
    found, succeeded = solve(problem, settings)
    assert succeeded.all() and margin(real(found), [0]) > confidence
    return float((found - CLEAN).norm()), model.cost.backward - before


@pytest.mark.parametrize("confidence", [0.0, 0.2])
def test_a_missed_corner_is_reached_in_a_few_gradients(confidence):
    distance, gradients = solved(Wedge(TIP), confidence)
    nearest = TIP + torch.tensor([0, confidence / 5])
    assert distance == pytest.approx(float((nearest - CLEAN.flatten()).norm()), rel=0.02)
    assert 0 < gradients <= 16


def test_where_no_step_helps_the_real_model_is_searched():
    _, gradients = solved(Wedge(TIP, flat=0.05))
    assert gradients > 100
