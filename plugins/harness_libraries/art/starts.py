"""Images that already fool the model, for the attacks that walk back from one."""

import torch
from torch import Tensor

from harness import Task
from harness.search import decide

CANDIDATES = 16


def far_side(task: Task) -> tuple[Tensor, Tensor]:
    """For each image, one that the model puts in its target class, or else in any wrong class.

    Also says for which images one was found; the others are returned as they are.
    """
    starts, found = task.images.clone(), torch.zeros_like(task.labels, dtype=torch.bool)
    for goal in task.goals.unique().tolist():
        candidates = _candidates(task, goal)
        if not len(candidates):
            continue
        decisions = decide(task.model.predict(candidates))
        fooling = candidates[(decisions == goal) == task.targeted]
        if len(fooling):
            rows = task.goals == goal
            starts[rows] = fooling[
                torch.cdist(starts[rows].flatten(1), fooling.flatten(1)).argmin(1)
            ]
            found |= rows
    return starts, found


def _candidates(task: Task, goal: int) -> Tensor:
    if task.data is None:
        return task.images[(task.labels == goal) == task.targeted][:CANDIDATES]
    test = task.data.test
    indices = ((test.labels == goal) == task.targeted).nonzero()[0][:CANDIDATES]
    return test.take(indices).to(task.images.device)
