"""What training minimises on a batch: a loss, on clean or on adversarial images."""

from collections.abc import Callable
from typing import Annotated, Literal, Self

import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn import functional

from harness import Number, Options
from harness.search import NORMS, Region

Loss = Callable[[Tensor, Tensor], Tensor]


def reverse_cross_entropy(outputs: Tensor, labels: Tensor) -> Tensor:
    """Pang et al.'s loss: the negated outputs should be uniform over the wrong classes.

    They negate the logits after training. Negating them here leaves an ordinary classifier.
    """
    wrong = 1 - functional.one_hot(labels, outputs.shape[1]).to(outputs.dtype)
    return functional.cross_entropy(-outputs, wrong / (outputs.shape[1] - 1))


LOSSES: dict[str, Loss] = {
    "cross-entropy": functional.cross_entropy,
    "reverse-cross-entropy": reverse_cross_entropy,
}


class Adversarial(Options):
    """`fgsm` is one step from a random start (Wong et al.), `pgd` is Madry et al.'s training,
    and `trades` is Zhang et al.'s, with `beta` weighing robustness against accuracy.

    The budget grows from 0 over the share `warmup` of training, without which large budgets
    often collapse to a constant answer.
    """

    method: Literal["fgsm", "pgd", "trades"] = "pgd"
    norm: Literal["linf", "l2"] = "linf"
    eps: Annotated[Number, Field(gt=0)]
    steps: PositiveInt = 7
    step_size: Annotated[Number, Field(gt=0)] | None = None
    beta: Annotated[float, Field(gt=0)] = 6.0
    warmup: Annotated[float, Field(ge=0, le=1)] = 0.25

    @model_validator(mode="after")
    def _on_the_pixel_scale(self) -> Self:
        if self.norm == "linf" and self.eps > 1:
            raise ValueError(f"an L∞ budget is at most 1. Did you mean {self.eps:g}/255?")
        return self

    @property
    def steps_taken(self) -> int:
        return 1 if self.method == "fgsm" else self.steps

    def objective(
        self, module: nn.Module, loss: Loss, images: Tensor, labels: Tensor, share_done: float
    ) -> Tensor:
        scale = min(1.0, share_done / self.warmup) if self.warmup else 1.0
        if self.method != "trades":
            attacked = self._attack(module, images, lambda outputs: loss(outputs, labels), scale)
            return loss(module(attacked).float(), labels)
        clean = module(images).float()
        attacked = self._attack(module, images, lambda o: _divergence(o, clean.detach()), scale)
        return loss(clean, labels) + self.beta * _divergence(module(attacked).float(), clean)

    def _attack(
        self, module: nn.Module, images: Tensor, gain: Callable[[Tensor], Tensor], scale: float
    ) -> Tensor:
        region = Region(NORMS[self.norm], images, self.eps * scale)
        steps = self.steps_taken
        step = scale * (self.step_size or self.eps * min(1.25, 2.5 / steps))
        attacked = region.random()
        module.eval()  # The search must not move batch norm's statistics.
        for _ in range(steps):
            attacked.requires_grad_()
            (gradient,) = torch.autograd.grad(gain(module(attacked).float()), attacked)
            attacked = region.step(attacked.detach(), gradient, step)
        module.train()
        return attacked


def _divergence(outputs: Tensor, clean: Tensor) -> Tensor:
    logs = outputs.log_softmax(1), clean.log_softmax(1)
    return functional.kl_div(*logs, reduction="batchmean", log_target=True)
