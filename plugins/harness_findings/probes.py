"""The few passes that findings need beyond the stored results."""

from collections.abc import Callable

import torch
from torch import Tensor

from harness import ProbeTask, Task, Threat
from harness.search import (
    NORMS,
    Classifier,
    Criterion,
    Misclassification,
    Search,
    are_probabilities,
    decide,
    in_batches,
)

PROBED_IMAGES = 64
CONTINUED_IMAGES = 128
CONTINUED_STEPS = 5
CONTINUED_STEP_SHARE = 1 / 16
# In values, and in multiplications for an image.
LARGE_IMAGE, COSTLY_MODEL = 2**14, 10**9


def most_images(task: ProbeTask, most: int) -> int:
    """Large images and costly models get fewer, so that a probe stays cheap beside any attack."""
    is_large = task.images[0].numel() >= LARGE_IMAGE
    return most // 8 if is_large or task.model.profile.multiplications >= COSTLY_MODEL else most


def outputs_and_gradients(task: ProbeTask) -> dict[str, Tensor]:
    """For each of a few clean images: what the outputs are like, and if the gradient helps."""
    model, images = task.model, task.images[: most_images(task, PROBED_IMAGES)]
    outputs = model.predict(images)
    found = {
        "probabilities": torch.tensor([are_probabilities(outputs)]),
        "log_probabilities": outputs.logsumexp(1).abs() < 1e-4,
        "decision": decide(outputs),
        "label": task.labels[: len(images)],
    }
    criterion = Misclassification(found["decision"].clamp(min=0))
    shaken = (images + NORMS["linf"].random(images, 8 / 255, task.generator)).clamp(0, 1)
    found["flat"] = (model.predict(shaken) == outputs).all(1)
    if not model.differentiable:
        return found
    gradient = loss_gradient(
        model, images, lambda outputs, rows: criterion[rows].cross_entropy(outputs)
    )
    before = criterion.margin(outputs)

    def misleads(gradient: Tensor) -> Tensor:
        stepped = (images + gradient.nan_to_num(0, 0, 0).sign() / 255).clamp(0, 1)
        return criterion.margin(model.predict(stepped)) < before

    found["nan_gradient"] = ~gradient.flatten(1).isfinite().all(1)
    found["zero_gradient"] = (gradient == 0).flatten(1).all(1)
    found["misleading_gradient"] = misleads(gradient)
    if (found["zero_gradient"] | found["misleading_gradient"]).any():
        # Where even the margin's gradient fails, no choice of loss helps an attack.
        gradient = loss_gradient(
            model, images, lambda outputs, rows: criterion[rows].margin(outputs)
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


def continued(task: ProbeTask, *, threat: Threat, eps: float) -> dict[str, Tensor]:
    """Which images an attack left unbroken, and a few more small steps of the same kind break."""
    few = slice(most_images(task, CONTINUED_IMAGES))
    attack = Task(task.model, task.images, task.labels, task.targets, threat, eps)[few]
    left = attack.criterion.margin(task.model.predict(task.adversarial[few])) < 0
    rows = (left & (decide(task.model.predict(attack.images)) == attack.labels)).nonzero()[:, 0]
    search = Search(
        attack, rows, start=task.adversarial[rows], steering=attack.steering(copy=False)
    )
    for _ in search.steps(CONTINUED_STEPS):
        search.step(search.gradient(Criterion.cross_entropy), CONTINUED_STEP_SHARE * eps)
    search.conclude()
    return {"broken": search.broken}
