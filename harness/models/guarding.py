"""Puts a model behind a least confidence or a detector."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from harness.models.batches import in_batches
from harness.models.classifier import Classifier
from harness.models.detectors import Detector
from harness.models.inspection import inspected
from harness.models.outputs import CLASS_TYPES, are_probabilities
from harness.models.reject import Reject
from harness.models.rejection import Readout, Rejecting, Shares
from harness.models.subject import Stack, Subject
from harness.models.thresholds import HeldOut, threshold_for
from harness.records.errors import InputError, describe
from harness.storage.contents import contents_of
from harness.storage.reads import Reads, noting_reads
from harness.storage.seeds import derive_seed, seeded


def guarded(
    subject: Subject, stack: Stack, reject: Reject, held_out: HeldOut | None
) -> tuple[Stack, dict[str, Any]]:
    """The stack with the rejection around it, and what the run's record says of its threshold.

    Without `held_out`, a few examples set the threshold, which is enough to check a suite.
    """
    with seeded(derive_seed(subject.seed, "reject")):
        module = _rejecting(subject, stack, reject)
    contents = contents_of(module, known={id(stack.module): stack.contents})
    contents = replace(contents, modules=(*stack.contents.modules, *contents.modules))
    with ExitStack() as restore, noting_reads(reads := Reads(stack.reads)), seeded(0):
        model = subject.ready(module, contents, stack.dtype, restore)
        try:
            _set_threshold(module, model, subject.examples, reject, held_out, stack)
            model = model.but(profile=replace(stack.profile, rejects=True, batch_dependent=False))
            profile = inspected(model, subject.examples).profile
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"the detector fails: {describe(error)}", option="reject") from error
    last = stack.profile.last_weighted_layer
    profile = replace(
        profile,
        random=profile.random or stack.profile.random,
        batch_dependent=profile.batch_dependent or stack.profile.batch_dependent,
        differentiable=stack.profile.differentiable,
        last_weighted_layer=None if last is None else f"{module.INSIDE}.{last}".rstrip("."),
        unguarded=stack.profile,
    )
    keyed = contents_of(contents, module.threshold, module.scale, module.unit)
    contents = replace(contents, digest=keyed.digest)
    record = _record(module, reject, held_out)
    return replace(stack, module=module, contents=contents, profile=profile, reads=reads), record


def _rejecting(subject: Subject, stack: Stack, reject: Reject) -> Rejecting:
    outputs = stack.profile.clean_outputs
    as_given = nn.Identity() if are_probabilities(outputs) else Shares.of(outputs)
    reading: Callable[[Tensor], Tensor] | None = as_given or subject.model.probabilities
    readout = Readout(stack.module, subject.path_in(stack.module), stack.profile.classes, reading)
    return Rejecting(readout, reject.detector and Detector(reject.detector), bool(as_given))


@torch.no_grad()
def _set_threshold(
    module: Rejecting,
    model: Classifier,
    examples: Tensor,
    reject: Reject,
    held_out: HeldOut | None,
    stack: Stack,
) -> None:
    examples = examples.to(model.device).repeat(1 + (len(examples) == 1), 1, 1, 1)
    if isinstance(module.detector, Detector):
        module.detector.choose_feed(examples, module.model)
    elif getattr(module.model.module(examples.clone()), "dtype", None) in CLASS_TYPES:
        message = "the model returns only a class, so it has no confidence. Give it a `detector`"
        raise InputError(message, option="reject")
    size = 1 if stack.profile.batch_dependent else stack.profile.batch_size
    seen = scores = torch.cat(in_batches(module.scores, examples, size)).cpu()
    if held_out:

        def scores_of(rows: Tensor) -> Tensor:
            return module.scores(held_out.split.take(rows.numpy()).to(model.device)).cpu()

        scores = torch.cat(in_batches(scores_of, torch.tensor(held_out.rows.copy()), size))
    if scores.isnan().any():
        raise InputError("the score for rejection is NaN on clean images", option="reject")
    stated = reject.stated_threshold
    share = reject.false_alarms if held_out else 0.5
    module.threshold = threshold_for(scores.numpy(), share or 0) if stated is None else stated
    outputs = stack.profile.clean_outputs
    module.scale = _typical((seen - module.threshold).abs())
    module.unit = 1.0 if module.takes_log else _typical(outputs.amax(1) - outputs.median(1).values)


def _typical(sizes: Tensor) -> float:
    """A power of two, which rounding on another machine leaves the same."""
    sizes = sizes[sizes.isfinite() & (sizes > 0)]
    return 2.0 ** round(math.log2(sizes.median())) if len(sizes) else 1.0


def _record(module: Rejecting, reject: Reject, held_out: HeldOut | None) -> dict[str, Any]:
    record: dict[str, Any] = {"threshold": module.threshold}
    if module.detector is None:
        confidence = torch.tensor(-module.threshold, dtype=torch.float64).sigmoid()
        record = {"confidence_below": reject.confidence_below or float(confidence)}
    if held_out:
        record |= {"set_on": held_out.name, "images": len(held_out.rows)}
    return record
