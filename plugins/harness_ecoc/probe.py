"""What a model makes of each image before and after an attack: probabilities and bits."""

import torch
from torch import Tensor

from harness import ProbeTask
from harness.search import Classifier, are_probabilities
from harness_ecoc.decoder import Ecoc, probabilities
from harness_ecoc.logits import Logits


def before_and_after(task: ProbeTask) -> dict[str, Tensor]:
    """Without a target, the class that the attack reached stands for it."""
    model = task.model.without_rejection
    stages = {"before": task.images, "after": task.adversarial}
    outputs = {stage: model.predict(images) for stage, images in stages.items()}
    targets = outputs["after"].argmax(1) if task.targets is None else task.targets
    rows, found = torch.arange(len(targets), device=targets.device), {"reached": targets}
    for stage, values in outputs.items():
        shares = _probabilities(model, values)
        found[f"true_{stage}"] = shares[rows, task.labels]
        found[f"target_{stage}"] = shares[rows, targets]
        found[f"top_{stage}"] = shares.amax(1)
    found["coded"] = torch.full_like(targets, isinstance(model.network, Ecoc))
    logits = Logits.of(model, task.images)
    if logits.ecoc:
        before, after = (logits.view.predict(images) > 0 for images in stages.values())
        found["bits_flipped"] = (before != after).sum(1)
        found["bits_off_target"] = (after != (logits.codewords(targets) > 0)).sum(1)
    return found


def _probabilities(model: Classifier, outputs: Tensor) -> Tensor:
    if isinstance(model.network, Ecoc):
        return probabilities(outputs)
    return outputs if are_probabilities(outputs) else outputs.softmax(1)
