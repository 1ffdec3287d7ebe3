"""Times a model's passes, and a search's own work between them, on a few images."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from harness.judging.criteria import Criterion, decide
from harness.models.classifier import Classifier
from harness.models.devices import wait_for
from harness.search.kernel import Search
from harness.search.steering import Steering
from harness.search.task import Task
from harness.threats.threat import Threat
from harness.threats.transformation import Transformation

# A timed batch holds about this many multiplications. A model without a gradient may be a service
# that charges for each image.
TIMED_MULTIPLICATIONS, FEWEST_TIMED, TIMED_WITHOUT_GRADIENT = 4 * 10**9, 2, 16
# A call is timed again, this often in all, until that has taken this long.
MOST_TIMINGS, ENOUGH_SECONDS = 4, 0.2
# Paces divide by one another, and a coarse clock may see no time at all.
SHORTEST_SECONDS = 1e-9
# In forward passes, where a gradient cannot be timed.
GRADIENT_COST = 3

logger = logging.getLogger("harness")


class Pace(NamedTuple):
    """The seconds of each call, and of each image in it."""

    per_call: float
    per_image: float

    def seconds(self, calls: float, images: float) -> float:
        return calls * self.per_call + images * self.per_image

    def times(self, factor: float) -> "Pace":
        return Pace(self.per_call * factor, self.per_image * factor)


@dataclass(frozen=True)
class ModelPace:
    """Each pace is for one draw of a random model."""

    forward: Pace
    gradient: Pace
    # The share of that time which the fast path takes, and the seconds to set it up.
    fast_share: float
    set_up: float
    timed_images: int
    # Among those images.
    accuracy: float


def model_pace(model: Classifier, images: Tensor, labels: Tensor) -> ModelPace:
    profile = model.profile
    count = TIMED_MULTIPLICATIONS // max(profile.multiplications, 1)
    most = profile.batch_size if model.differentiable else TIMED_WITHOUT_GRADIENT
    images = images[: min(max(count, FEWEST_TIMED), most)]
    labels = labels[: len(images)]
    accuracy = float((decide(model.predict(images)) == labels).float().mean())
    forward = _pace(model.predict, images)
    gradient, fast_share, set_up = forward.times(GRADIENT_COST), 1.0, 0.0
    if model.differentiable:
        try:
            gradient, fast_share, set_up = _gradient_paces(model, images)
        except Exception:  # It is for the run to report, in the row of the attack that meets it.
            logger.debug("A gradient could not be timed", exc_info=True)
    return ModelPace(forward, gradient, fast_share, set_up, len(images), accuracy)


def _gradient_paces(model: Classifier, images: Tensor) -> tuple[Pace, float, float]:
    def gradient_by(steering: Steering) -> Callable[[Tensor], object]:
        steering.draws = 1
        return lambda batch: steering.gradient(batch, lambda outputs: outputs.logsumexp(1))

    start = time.perf_counter()
    fast = Steering(model, images)
    wait_for(model.device)
    set_up = time.perf_counter() - start
    plain = Steering(model, images, copy=False)
    pace = _pace(gradient_by(plain), images)
    if fast.choices == plain.choices:
        return pace, 1.0, set_up
    return pace, _seconds(gradient_by(fast), images) / pace.seconds(0, len(images)), set_up


def search_pace(model: Classifier, images: Tensor, threat: Threat, eps: float) -> Pace:
    """Of a step without its pass: keeping the best points, and making the next allowed ones."""

    def step(batch: Tensor) -> None:
        labels = batch.new_zeros(len(batch), dtype=torch.long)
        if isinstance(threat, Transformation):
            threat.images_of(threat.reach(eps, batch).expand(len(batch), -1), batch)
            task = Task(model, batch, labels, eps=1)
        else:
            task = Task(model, batch, labels, threat=threat, eps=eps)
        search, ties = Search(task), batch.new_zeros(len(batch), model.width)
        search.observe(batch, ties)
        Criterion.cross_entropy(task.criterion, ties)
        search.step(batch - 0.5, task.eps)

    try:
        return _pace(step, images)
    except Exception:  # As above: the run reports a faulty threat.
        logger.debug("A step could not be timed", exc_info=True)
        return Pace(0, 0)


def _pace(call: Callable[[Tensor], object], images: Tensor) -> Pace:
    per_image = _seconds(call, images) / len(images)
    return Pace(max(_seconds(call, images[:1]) - per_image, 0), per_image)


def _seconds(call: Callable[[Tensor], object], images: Tensor) -> float:
    """The least of a few timings, since a first call also compiles kernels and claims memory."""
    times: list[float] = []
    while len(times) < 2 or (len(times) < MOST_TIMINGS and sum(times) < ENOUGH_SECONDS):
        start = time.perf_counter()
        call(images)
        wait_for(images.device)
        times.append(time.perf_counter() - start)
    return max(min(times), SHORTEST_SECONDS)
