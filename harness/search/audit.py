"""A model that hides its workings, such as a service, may fail quietly or change in mid-run."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from harness.judging.criteria import criterion_for
from harness.judging.judge import confirm
from harness.records.errors import Rejected
from harness.search.task import Task
from harness.storage.seeds import seeded

COMPARED_IMAGES = 8
# As a share of the outputs' range: what other hardware, or rounding to two decimals, may change.
DRIFT = 0.02


@contextmanager
def audited(task: Task) -> Iterator[None]:
    """Fails a search whose answers the model does not stand by. Its images must be correct ones."""
    model = task.model
    if model.differentiable:
        yield
        return
    with seeded(0):
        before = model.predict(sample := task.images[:COMPARED_IMAGES])
    model.cost.undecided.clear()
    yield
    for view, images in model.cost.undecided[:]:
        if not view.predict(images).isnan().any(1).all():
            raise Rejected("the model answered NaN for an image, and later did not")
    if model.random:
        return
    finite = before.nan_to_num(0, 0, 0)
    is_same = torch.allclose(
        model.predict(sample), before, 0, DRIFT * float(finite.max() - finite.min()), equal_nan=True
    )
    wrong = criterion_for(task.labels, None, task.criterion.rejection)
    if not is_same or confirm(model, task.images, wrong).any():
        raise Rejected("the model's answers for the clean images changed during the run")
