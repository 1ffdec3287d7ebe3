"""Captures a model, applies the rules, and checks the result against the model itself."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness import Skip
from harness.search import Classifier
from harness_attacks.api import CaptureError, Graph, Node, capture, found_in
from harness_bounds.lowering.affine import Affine, Builder, require_room, stacked
from harness_bounds.lowering.operators import COPIES, MOVES, RULES
from harness_bounds.network import LARGEST, Lowered, Network, Product

# Float32's, with a tenth more for the errors of errors.
UNIT_ROUNDOFF = 1.1 * 2**-24
# For the single steps around each product of ours, and for our sums, which torch adds in a cascade.
SPARE_ROUNDINGS = 96
UNDERFLOW = 1e-15
# What a model may end in, from last to first, and what it then returns.
ENDINGS = {
    ("_softmax",): "softmax",
    ("_log_softmax",): "log_softmax",
    ("log", "_softmax"): "log_softmax",
    ("exp", "_log_softmax"): "softmax",
}
# The network must give the model's outputs to within this share of the largest.
AGREEMENT = 2e-4
FAR = 8


def lowered(model: Classifier, images: Tensor) -> Lowered:
    """Raises `Skip` where no network can stand for the model."""
    graph = _graph(model, images)
    nodes = graph.leading_to([graph.output])[1:]
    ending, final = _ending(graph.output)
    if others := [each for each in nodes if each.name not in RULES and each not in ending]:
        names = dict.fromkeys(f"`{each.name.strip('_') or each.op}`" for each in others)
        raise Skip(f"bounds do not cover {', '.join(names)}")
    if others := [each for each in nodes if each.value.dtype not in (torch.float32, torch.float64)]:
        raise Skip(f"bounds do not cover `{others[0].name.strip('_')}` in {others[0].value.dtype}")
    if graph.output.value.shape != (1, model.classes):
        raise Skip("bounds do not cover an output that is no class")
    require_room(model.profile.multiplications)
    builder = Builder()
    values = {graph.input: builder.layer(Affine.of(torch.zeros(graph.input.value.shape)))}
    last_reader = {each: node for node in nodes for each in node.inputs}

    def lowered_argument(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [*map(lowered_argument, value)]
        return values[value] if isinstance(value, Node) else value

    for node in nodes:
        given = {name: lowered_argument(each) for name, each in node.named.items()}
        try:
            values[node] = RULES["clone" if node in ending else node.name](builder, node, given)
        except NotImplementedError as form:
            raise Skip(f"bounds do not cover `{node.name.strip('_')}` {form}") from None
        for each in node.inputs:
            if last_reader[each] is node:
                del values[each]
    builder.layer(values[graph.output])
    result = _assembled(builder, images, final)
    # Far outside the box, branches come alive that no real image reaches.
    require_agreement(
        result, model, torch.cat([images, FAR * (images - 0.5), FAR * (0.5 - images)])
    )
    return result


def require_agreement(lowered: Lowered, model: Classifier, images: Tensor) -> None:
    values = lowered.network.values(images)
    outputs, real = lowered.network.outputs(values), model.predict(images)
    # Under a large common offset, the outputs' own size says little about their rounding.
    least = lowered.network.outputs(lowered.least_rounding[:, None])
    rounding = (lowered.rounding[-1](values.abs()).T + least).amax(1, keepdim=True)
    tolerance = AGREEMENT * outputs.abs().amax(1, keepdim=True) + rounding
    if lowered.final:
        real = real.exp() if lowered.final == "log_softmax" else real
        outputs, tolerance = outputs.softmax(1), tolerance + AGREEMENT
    if not ((outputs - real).abs() <= tolerance)[values.abs().amax(0) < LARGEST].all():
        raise Skip("the operators that were captured do not give the model's outputs")


def _graph(model: Classifier, images: Tensor) -> Graph:
    if model.random:
        raise Skip("the model is random")
    if model.profile.batch_dependent:
        raise Skip("the model's outputs depend on the rest of the batch")
    try:
        graph = capture(model, images)
    except CaptureError as error:
        raise Skip(f"the model cannot be captured: {error}") from None
    for is_so, reason in (
        (graph.branches, "the model returns only a class, or may branch on the image's values"),
        (graph.exits, "the model computes outside torch"),
        (graph.is_opaque, "the model is opaque: it is compiled, or splits its batch"),
    ):
        if is_so:
            raise Skip(reason)
    # What another thread computes passes for a constant, until NaN shows in it.
    own, poisoned = map(_constants, (graph, capture(model, torch.full_like(images, torch.nan))))
    if len(own) != len(poisoned) or not all(map(torch.equal, own, poisoned)):
        raise Skip("a part of the model is computed out of sight, or changes from call to call")
    return graph


def _constants(graph: Graph) -> list[Tensor]:
    return [each for node in graph.nodes for each in found_in((node.args, node.kwargs), Tensor)]


def _ending(node: Node) -> tuple[list[Node], str | None]:
    """A final softmax over all the outputs, which leaves their order as it is."""
    found, count = [], node.value.numel()
    while len(node.inputs) == 1 and node.inputs[0].value.numel() == count:
        if node.name in (*COPIES.split(), *MOVES.split()):
            if not _is_a_permutation(node):
                break
        else:
            found.append(node)
            final = ENDINGS.get(tuple(each.name for each in found))
            if final and node.value.shape[node.named["dim"]] == count:
                return found, final
        node = node.inputs[0]
    return [], None


def _is_a_permutation(node: Node) -> bool:
    """If the largest output were left out, the others could all round to zero, and tie."""
    source, builder = node.inputs[0], Builder()
    numbers = builder.layer(Affine.of(torch.zeros(source.value.shape)))
    given = {name: numbers if each is source else each for name, each in node.named.items()}
    if not any(each is numbers for each in given.values()):
        return False
    try:
        moved = RULES[node.name](builder, node, given).matrix
    except NotImplementedError:
        return False
    return bool((moved.sum(0)[1:] == 1).all())


def _assembled(builder: Builder, images: Tensor, final: str | None) -> Lowered:
    whole, device = stacked(builder.inputs), images.device
    count = whole.shape[0]
    for each in (whole.matrix, whole.magnitude):
        each.resize(count, 1 + count)
    # The model's roundings, and then ours: a sum along a row of W, or down a column.
    sizes = [each.matrix.shape[0] for each in builder.inputs]
    in_model = np.repeat([each.roundings for each in builder.inputs], sizes)
    rounding, fan_in = whole.magnitude, np.diff(whole.magnitude.indptr)
    fan_out = np.bincount(rounding.indices, minlength=1 + count) * (np.arange(1 + count) > 0)
    widest = np.repeat([fan_in[each.span].max() for each in builder.layers], sizes)
    ours = np.maximum(np.repeat(widest, fan_in), fan_out[rounding.indices]) + SPARE_ROUNDINGS
    rounding.data *= UNIT_ROUNDOFF * (np.repeat(in_model, fan_in) + ours)

    def parts(matrix: Any) -> tuple[Any, Tensor]:
        matrix = matrix.astype(np.float32)
        matrix.indices, matrix.indptr = (
            e.astype(np.int32) for e in (matrix.indices, matrix.indptr)
        )
        return matrix[:, 1:], torch.from_numpy(matrix[:, :1].toarray()[:, 0]).to(device)

    (weights, bias), (rounding, least) = parts(whole.matrix), parts(rounding)
    products = [Product(rounding, each.span, device) for each in builder.layers]
    network = Network(weights, bias, builder.layers, np.arange(count))
    return Lowered(network, tuple(images.shape[1:]), products, least + UNDERFLOW, final)
