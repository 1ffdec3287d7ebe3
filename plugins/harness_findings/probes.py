"""The few passes that findings need beyond the stored results."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from harness import NORMS, Classifier, ProbeTask, are_probabilities, decide, in_batches, margin

PROBED_IMAGES = 64
CONTINUED_IMAGES = 128
CONTINUED_STEPS = 5


def most_images(task: ProbeTask, most: int) -> int:
    """Large images get fewer, so that a probe stays cheap beside any attack."""
    return most if task.images[0].numel() < 2**14 else most // 8


def _few(task: ProbeTask, most: int) -> slice:
    return slice(most_images(task, most))


def _cross_entropy(outputs: Tensor, goals: Tensor) -> Tensor:
    return functional.cross_entropy(outputs, goals, reduction="none")


def outputs_and_gradients(task: ProbeTask) -> dict[str, Tensor]:
    """For each of a few clean images: what the outputs are like, and if the gradient helps."""
    model, images = task.model, task.images[_few(task, PROBED_IMAGES)]
    outputs = model.predict(images)
    found = {
        "probabilities": torch.tensor([are_probabilities(outputs)]),
        "log_probabilities": outputs.logsumexp(1).abs() < 1e-4,
        "decision": decide(outputs),
        "label": task.labels[: len(images)],
    }
    decisions = found["decision"].clamp(min=0)
    shaken = (images + NORMS["linf"].random(images, 8 / 255, task.generator)).clamp(0, 1)
    found["flat"] = (model.predict(shaken) == outputs).all(1)
    if not model.differentiable:
        return found
    gradient = loss_gradient(
        model, images, lambda outputs, rows: _cross_entropy(outputs, decisions[rows])
    )
    before = margin(outputs, decisions, targeted=False)

    def misleads(gradient: Tensor) -> Tensor:
        stepped = (images + gradient.nan_to_num(0, 0, 0).sign() / 255).clamp(0, 1)
        return margin(model.predict(stepped), decisions, targeted=False) < before

    found["nan_gradient"] = ~gradient.flatten(1).isfinite().all(1)
    found["zero_gradient"] = (gradient == 0).flatten(1).all(1)
    found["misleading_gradient"] = misleads(gradient)
    if (found["zero_gradient"] | found["misleading_gradient"]).any():
        # Where even the margin's gradient fails, no choice of loss helps an attack.
        gradient = loss_gradient(
            model, images, lambda outputs, rows: margin(outputs, decisions[rows], targeted=False)
        )
        found["useless_margin"] = (gradient == 0).flatten(1).all(1) | misleads(gradient)
    return found


def loss_gradient(model: Classifier, images: Tensor, loss: Callable[..., Tensor]) -> Tensor:
    def of_batch(rows: Tensor) -> Tensor:
        pixels = images[rows].requires_grad_()
        outputs = model.outputs(pixels)
        return torch.autograd.grad(loss(outputs, rows).sum(), pixels)[0]

    rows = torch.arange(len(images), device=images.device)
    return torch.cat(in_batches(of_batch, rows, model.profile.batch_size))


def continued(task: ProbeTask, *, norm: str, eps: float) -> dict[str, Tensor]:
    """Which images an attack left unbroken, and a few more small steps of the same kind break."""
    few, geometry, targeted = _few(task, CONTINUED_IMAGES), NORMS[norm], task.targets is not None
    goals = (task.labels if task.targets is None else task.targets)[few]
    images, clean = task.adversarial[few], task.images[few]
    left = (margin(task.model.predict(images), goals, targeted=targeted) < 0) & (
        decide(task.model.predict(clean)) == task.labels[few]
    )
    broken = torch.zeros_like(left)
    for rows in left.nonzero()[:, 0].split(task.model.profile.batch_size) if left.any() else ():
        batch = images[rows]
        for _ in range(CONTINUED_STEPS):
            loss = _cross_entropy(task.model(batch.requires_grad_()), goals[rows]).sum()
            (gradient,) = torch.autograd.grad(-loss if targeted else loss, batch)
            delta = batch.detach() + eps / 16 * geometry.steepest(gradient) - clean[rows]
            batch = (clean[rows] + geometry.project(delta, eps)).clamp(0, 1)
        broken[rows] = margin(task.model.predict(batch), goals[rows], targeted=targeted) > 0
    return {"broken": broken}
