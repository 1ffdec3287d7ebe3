"""Scores for candidates: exact, and from behind whatever squashes the model's output."""

import torch
from torch import Tensor

from harness import Task
from harness.search import Steering
from harness_attacks.adaptive.joint import JointSteering, Part
from harness_attacks.adaptive.rebuilt import Rebuilt, rebuild
from harness_attacks.adaptive.relaxed import Relaxation, relaxed, widen_if_faithful
from harness_attacks.adaptive.scores import AS_THEY_ARE, Scores
from harness_attacks.capture.graph import CaptureError
from harness_attacks.diagnosis import Adaptation

PROBE_IMAGES = 16
# A comparison of candidates must be surer than a gradient, so it averages more draws.
COMPARISON_DRAWS = 16


class Oracle:
    """Measures candidates on the model in float32. `scores` reads its outputs.

    Where only the `rebuilt` model reaches the scores behind the output, they are measured on that.
    Beside a detector, `model` is the classifier alone, and the outputs are those of both.
    """

    def __init__(self, task: Task) -> None:
        self.probes = _probes(task)
        detector, reasons = task.model.detector, {}
        model = self.model = task.model.without_rejection if detector else task.model
        self.scores = self.own_scores = Scores.of(model, self.probes)
        if tap := self.scores.tap:
            reasons["hidden-logits"] = (
                f"an earlier result of `{tap[0].__name__}` already orders the classes, undistorted"
            )
        self.rebuilt: Rebuilt | None = None
        try:
            self.rebuilt = rebuild(model, self.scores, self.probes.flip(0))
        except CaptureError as error:
            reasons["not-rebuilt"] = f"the model could not be rebuilt with a gradient: {error}"
        if (rebuilt := self.rebuilt) and rebuilt.tells_more:
            model, self.scores = rebuilt.model, rebuilt.scores
            reasons |= rebuilt.other_scores
        relaxation = Relaxation(tap=self.scores.tap)
        view = relaxed(model, relaxation)
        widen_if_faithful(view, relaxation, self.probes)
        relaxation.widens &= relaxation.saturated
        model = view if relaxation.tap or relaxation.widens else model
        self.steering = Steering(model, self.probes, bfloat16=False)
        if self.scores.takes_log:
            reasons["probabilities"] = "the scores are probabilities: took their log"
        if relaxation.widens:
            reasons["saturated"] = "a tanh or sigmoid is flat: its input breaks ties"
        if model.random:
            reasons["random"] = (
                "the output changes between calls: averaged gradients over draws (EOT), and "
                f"comparisons over {COMPARISON_DRAWS}"
            )
        if detector:
            alarm = Part(Steering(detector, self.probes, bfloat16=False), AS_THEY_ARE)
            self.steering = JointSteering(task, Part(self.steering, self.scores), alarm)
            self.scores = AS_THEY_ARE
        self.adaptations = tuple(Adaptation(code=code, why=why) for code, why in reasons.items())

    def __call__(self, images: Tensor) -> Tensor:
        return self.steering.expected(images, COMPARISON_DRAWS)


def _probes(task: Task) -> Tensor:
    """Some of the images, as they are and moved as far as the budget allows."""
    count = max(2, min(PROBE_IMAGES, task.model.profile.batch_size // 2))
    clean = task.images[torch.arange(count) % len(task.images)]
    direction = task.threat.random(clean, task.eps, task.generator)
    return torch.cat([clean, task.threat.around(clean, task.eps).step(clean, direction, task.eps)])
