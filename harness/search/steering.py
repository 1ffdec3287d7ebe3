"""The fast path that native attacks share: a copy of the model that only steers the search."""

import math
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from harness.judging.criteria import HUGE
from harness.models.classifier import Classifier
from harness.models.devices import batch_size, has_fast_bfloat16, steps_between_checks
from harness.search import programs, speedups, winograd
from harness.search.agreement import Reference
from harness.threats.norms import NORMS
from harness.threats.threat import Region, Threat

# Below this many multiplications per image, bfloat16 gains little.
WORTH_BFLOAT16 = 250_000
RANDOM_MODEL_DRAWS = 8
AGREEMENT_IMAGES = 8
# From this many multiplications, two images are check enough.
LARGE_MODEL = 10**9
# A search without a budget is tried within this L∞ distance.
USUAL_EPS = 2 / 255
# Convolution kernels are compiled anew for each batch size, which can cost more than the pass.
BATCH_MULTIPLE = 8

Loss = Callable[..., Tensor]


@dataclass(frozen=True)
class _Variant:
    model: Classifier
    unpacked: bool = False
    folded: bool = False
    channels_last: bool = False
    bfloat16: bool = False
    winograd: bool = False

    def __call__(self, images: Tensor) -> Tensor:
        device = self.model.device.type
        with (
            torch.autocast(device, torch.bfloat16) if self.bfloat16 else nullcontext(),
            speedups.MatchingLayouts() if self.channels_last else nullcontext(),
        ):
            return self.model.forward(images)


class Steering:
    """Outputs and input gradients, in batches that suit the device.

    Each speed-up is tried on some of `images`, in a search within `eps` of the `threat`. With
    `bfloat16=False` the copy is as exact as float32 allows. With `copy=False` there is none.
    """

    def __init__(
        self,
        model: Classifier,
        images: Tensor,
        threat: Threat = NORMS["linf"],
        eps: float = math.inf,
        *,
        bfloat16: bool = True,
        copy: bool = True,
    ) -> None:
        self._variant = _Variant(model)
        self.draws = RANDOM_MODEL_DRAWS if model.random else 1
        self.steps_between_checks = steps_between_checks(model.device)
        if copy:
            if not 0 < eps < math.inf:
                threat, eps = NORMS["linf"], USUAL_EPS
            self._speed_up(images, lambda tried: threat.around(tried, eps), bfloat16)
        profile = self._variant.model.profile
        self.batch_size = batch_size(model.device, profile, 2 if self._variant.bfloat16 else 4)
        self._fills_batches = self._variant.channels_last and profile.multiplications < LARGE_MODEL

    @property
    def choices(self) -> dict[str, Any]:
        return {
            "precision": "bfloat16" if self._variant.bfloat16 else "float32",
            "batch_size": self.batch_size,
            "program_unpacked": self._variant.unpacked,
            "batch_norm_folded": self._variant.folded,
            "channels_last": self._variant.channels_last,
            "winograd": self._variant.winograd,
        }

    def forward(self, batch: Tensor) -> Tensor:
        """One counted, differentiable pass over at most `batch_size` images."""
        count = len(batch)
        filler = -count % BATCH_MULTIPLE
        if not (self._fills_batches and filler and count > BATCH_MULTIPLE):
            return self._variant(batch)
        return self._variant(torch.cat([batch, batch[:filler].detach()]))[:count]

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        """The outputs of one pass."""
        if len(images) <= self.batch_size:
            return self.forward(images)
        return torch.cat([self.forward(batch) for batch in images.split(self.batch_size)])

    def expected(self, images: Tensor, draws: int = 0) -> Tensor:
        """The outputs, averaged over a random model's draws."""
        if self.draws == 1:
            return self(images)
        return _mean_of(lambda: (self(images).clamp(-HUGE, HUGE),), draws or self.draws)[0]

    @torch.enable_grad()
    def gradient(self, images: Tensor, loss: Loss, *per_image: Any) -> tuple[Tensor, Tensor]:
        """The outputs, and the gradient of `loss(outputs, *per_image)` for the input only.

        `loss` sees one batch at a time, with its rows of `per_image`, and returns a value for each
        image. For a random model both results are averaged over `draws` passes.
        """

        def one_draw(batch: Tensor, *rows: Any) -> tuple[Tensor, Tensor]:
            batch = batch.detach().requires_grad_()
            outputs = self.forward(batch)
            return outputs.detach(), torch.autograd.grad(loss(outputs, *rows).sum(), batch)[0]

        if len(images) <= self.batch_size:
            outputs, gradient = _mean_of(partial(one_draw, images, *per_image), self.draws)
            return outputs, gradient
        batches = zip(*(each.split(self.batch_size) for each in (images, *per_image)), strict=True)
        means = (_mean_of(partial(one_draw, *batch), self.draws) for batch in batches)
        outputs, gradient = map(torch.cat, zip(*means, strict=True))
        return outputs, gradient

    def _speed_up(self, images: Tensor, around: Callable[[Tensor], Region], bfloat16: bool) -> None:
        unpacked = programs.with_layers(self._variant.model, images)
        model = unpacked or self._variant.model
        size = model.profile.multiplications
        bfloat16 = bfloat16 and size >= WORTH_BFLOAT16 and has_fast_bfloat16(model.device)
        has_convolutions = any(isinstance(each, nn.Conv2d) for each in model.modules())
        if not (unpacked or bfloat16 or has_convolutions):
            return
        region = around(images[: 2 if size >= LARGE_MODEL else AGREEMENT_IMAGES])
        if unpacked:
            # Its gradients were compared inside: a view may blur them by what it sees of a pass.
            outputs = Reference(self._variant, region, differentiable=False)
            with suppress(Exception):  # As for any other step.
                if outputs.is_matched_by(variant := _Variant(unpacked, unpacked=True)):
                    self._variant = variant
            model = self._variant.model
        reference = Reference(self._variant, region, model.differentiable)

        def attempt(change: Callable[[nn.Module], bool], **flags: bool) -> bool:
            try:
                module = speedups.copy_sharing_weights(self._variant.model.module)
                variant = replace(self._variant, model=model.but(module=module), **flags)
                agrees = change(module) and (
                    reference.is_searched_as_well_by(variant)
                    if variant.bfloat16
                    else reference.is_matched_by(variant)
                )
            except Exception:  # Whatever the reason, this model runs without this speed-up.
                return False
            if agrees:
                self._variant = variant
            return agrees

        def watched(
            change: Callable[[nn.Module, Callable[[], object]], bool], **flags: bool
        ) -> None:
            def run(module: nn.Module) -> None:
                whole = replace(self._variant, model=model.but(module=module, layer=None))
                with torch.no_grad():
                    whole(region.clean[:2])

            attempt(lambda module: change(module, partial(run, module)), **flags)

        if any(isinstance(layer, nn.BatchNorm2d) for layer in model.module.modules()):
            watched(speedups.fold_batch_norm, folded=True)
        attempt(speedups.use_channels_last, channels_last=True)
        is_wide = self._variant.channels_last and any(map(winograd.is_wide, model.module.modules()))
        if is_wide and not has_fast_bfloat16(model.device):
            watched(winograd.use_winograd, winograd=True)
        if bfloat16:
            last = model.profile.last_weighted_layer
            attempt(lambda module: speedups.use_bfloat16(module, last, model.device), bfloat16=True)
        if is_wide and self._variant.bfloat16:
            watched(partial(winograd.use_rounded_winograd, multiplications=size), winograd=True)


def _mean_of(draw: Callable[[], tuple[Tensor, ...]], count: int) -> tuple[Tensor, ...]:
    """The expectation over transformation (EOT) of Athalye et al."""
    if count == 1:
        return draw()
    draws = [draw() for _ in range(count)]
    return tuple(torch.stack(parts).mean(0) for parts in zip(*draws, strict=True))
