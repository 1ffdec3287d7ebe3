"""A differentiable model, rebuilt from the operators that another one runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from harness import describe
from harness.search import Classifier, are_probabilities
from harness_attacks.adaptive.builder import Builder, Replayed
from harness_attacks.adaptive.relaxed import Relaxation, relaxed
from harness_attacks.adaptive.scores import Scores
from harness_attacks.capture.graph import CaptureError, Graph, Node
from harness_attacks.capture.recorder import Forward, unwatched


@dataclass(frozen=True)
class Rebuilt:
    """`model` gives scores that order the classes as the real model does."""

    model: Classifier
    scores: Scores
    # Whether its scores tell more than the real model's outputs, which are flat or rounded.
    tells_more: bool
    # Whether the model's own gradient, which may be a useful one of its maker's, can add nothing.
    supersedes: bool
    # Adaptation codes with their reasons: for its scores, and for its gradient.
    other_scores: dict[str, str]
    slopes: dict[str, str]
    # Whether the model branches on a value in Python, where another view can follow every branch.
    branches_in_sight: bool
    # Whether it is still faithful on these images.
    holds_at: Callable[[Tensor], bool]


def rebuild(model: Classifier, scores: Scores, probes: Tensor) -> Rebuilt | None:
    """None for a model that hides nothing. Raises `CaptureError` if none would be faithful.

    The rules go by the first probe, so it should be no clean image, which rounding leaves alone.
    """
    if scores.tap:  # What follows the tap then need not be captured.
        with suppress(CaptureError), _failures_explained():
            return _rebuild(relaxed(model, Relaxation(tap=scores.tap)), probes)
    with _failures_explained():
        return _rebuild(model, probes)


def differentiable(model: Forward, probes: Tensor) -> nn.Module:
    """A checked copy of `model`, with a gradient by the rules. `model` must stay in torch."""
    # It may be asked for in mid-pass, under an attack that changes what torch calls do.
    with _failures_explained(), unwatched(), torch.autocast(probes.device.type, enabled=False):
        builder = Builder(model, probes)
        module = builder.module([builder.graph.output])
        builder.check(module)
        return builder.smoothed(module)


@contextmanager
def _failures_explained() -> Iterator[None]:
    try:
        yield
    except CaptureError:
        raise
    except Exception as error:  # Whatever the reason, this model is attacked as it is.
        raise CaptureError(describe(error).strip().partition("\n")[0]) from error


def _rebuild(model: Classifier, probes: Tensor) -> Rebuilt | None:
    builder = Builder(model.in_own_order().outputs, probes)
    takes_log = is_exact = is_same = False
    can_be_judged = not (model.random or model.profile.batch_dependent)
    # The draws of a smoothed classifier are no members that could be won one by one.
    voting = None if model.random and model.differentiable else builder.vote()
    if voting:
        module, vote = voting
        reasons = {"vote": f"{len(vote.weights)} networks vote: attacked the pivotal ones' logits"}
        if len(vote.weights) == 1:
            reasons = {"hidden-logits": "the output picks a class from earlier scores"}
    else:
        module, reasons = builder.module([builder.graph.output]), {}
        if (is_same := builder.has_same_gradient(module)) and builder.is_ordinary:
            return None
        is_exact = builder.check(module, model.random)
        if can_be_judged and (smooth := builder.smoothed(module)) is not module:
            module, is_exact = smooth, False
        logits, scores = builder.hidden_logits(module)
        takes_log = are_probabilities(scores)
        if logits:
            module = builder.module([logits])
            reasons["hidden-logits"] = "an earlier result already orders the classes, undistorted"
    if model.random and not any(map(_draws, builder.graph.nodes)):
        raise CaptureError("it draws outside torch")
    graph = builder.graph
    # A vote looks at values only to count them.
    branches = graph.branches and voting is None
    branches_in_sight = branches and not graph.is_opaque
    if can_be_judged and not is_exact:
        module.judge = lambda images: builder.forward(images)
    slopes = builder.reasons()
    if is_same and not slopes:
        slopes["own-gradient"] = "the model's own gradient is the same, but could not be blurred"
    rebuilt = _classifier(model, module, graph)
    tells_more = bool(reasons or module.judge) and not (branches_in_sight and builder.is_ordinary)
    supersedes = (is_same or bool(module.judge)) and "partly-blocked" not in slopes
    may_differ = branches and can_be_judged
    return Rebuilt(
        rebuilt,
        Scores(None, takes_log),
        tells_more,
        supersedes,
        reasons,
        slopes,
        branches_in_sight,
        builder.holds_at if may_differ else lambda _: True,
    )


def _draws(node: Node) -> bool:
    return bool(node.name) and torch.Tag.nondeterministic_seeded in node.op.tags


def _classifier(model: Classifier, module: Replayed, graph: Graph) -> Classifier:
    piece = len(graph.input.value)
    weighted = [name for name, each in module.named_modules() if [*each.parameters(recurse=False)]]
    steps: Any = module.replay.steps
    multiplications = sum(
        step.shape.numel() * layer.weight[0].numel()
        for step in steps
        for layer in step.modules()
        if isinstance(layer, nn.Conv2d | nn.Linear)
    )
    profile = replace(
        model.profile,
        differentiable=True,
        batch_dependent=False,
        largest_activation=max(each.value.numel() for each in graph.nodes) // piece,
        multiplications=multiplications // piece,
        last_weighted_layer=weighted[-1] if weighted else None,
    )
    return model.but(module=module, network_path="", profile=profile, undefended=None)
