"""One rule for each operator that is covered. It takes the operator's arguments by their names.

A rule raises `NotImplementedError` for a form of its operator that it does not cover.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from harness_attacks.api import Node
from harness_bounds.activations import Relu, Tanh
from harness_bounds.lowering.affine import NOWHERE, Affine, Builder, constant, stacked

Rule = Callable[[Builder, Node, dict[str, Any]], Affine]
RULES: dict[str, Rule] = {}
NARROW = 32
COPIES = "alias clone detach lift_fresh_copy _to_copy"
MOVES = """
    cat constant_pad_nd copy expand flip index index_put index_select permute pixel_shuffle
    pixel_unshuffle reflection_pad2d repeat replication_pad2d reshape roll select slice split
    split_with_sizes squeeze stack t transpose unbind unfold unsqueeze view _unsafe_view
"""


def rule(names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


@rule(COPIES)
def _copy(builder: Builder, node: Node, given: dict[str, Any]) -> Affine:
    return Affine.of(given["self"])


@rule(MOVES)
def _move(builder: Builder, node: Node, given: dict[str, Any]) -> Affine:
    """Runs the operator on the elements' numbers, counted from 1, to see where each goes."""
    if given.get("value") or given.get("accumulate"):
        raise NotImplementedError("with a value other than zero, or with a sum")
    sources: list[Affine] = []

    def numbered(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [numbered(each) for each in value]
        if isinstance(value, Affine) or (isinstance(value, Tensor) and value.is_floating_point()):
            first = 1 + sum(each.matrix.shape[0] for each in sources)
            sources.append(Affine.of(value))
            return (sources[-1].places + first).double()
        return value.cpu() if isinstance(value, Tensor) else value

    if isinstance(given.get("tensors"), list):
        given["tensors"] = [Affine.of(each) for each in given["tensors"]]
    arguments = numbered(list(given.values())[: len(node.args)])
    moved = node.op(*arguments, **node.kwargs)
    return stacked(sources).taken((moved if node.part is None else moved[node.part]).long() - 1)


@rule("add sub rsub")
def _add(builder: Builder, node: Node, given: dict[str, Any]) -> Affine:
    first, second = Affine.of(given["self"]), Affine.of(given["other"])
    if node.name == "rsub":
        first, second = second, first
    factor = given["alpha"] * (1 if node.name == "add" else -1)
    return first + (second if factor == 1 else second * factor)


@rule("mul neg")
def _multiply(builder: Builder, node: Node, given: dict[str, Any]) -> Affine:
    first, second = given["self"], given.get("other", -1)
    varying, factor = (first, second) if isinstance(first, Affine) else (second, first)
    return Affine.of(varying) * constant(factor)


@rule("div")
def _divide(builder: Builder, node: Node, given: dict[str, Any]) -> Affine:
    if given.get("rounding_mode") or isinstance(given["other"], Affine):
        raise NotImplementedError("with rounding, or by a tensor that depends on the image")
    return Affine.of(given["self"]) * (1 / constant(given["other"]))


@rule("mm bmm addmm")
def _product(builder: Builder, node: Node, given: dict[str, Any]) -> Affine:
    left, right = given.get("mat1", given["self"]), given["mat2"]
    if isinstance(left, Affine):
        weights, left = constant(right).mT[..., None, :, :], builder.unmixed(left)
        product = left.weighted(left.places[..., None, :], weights)
    else:
        weights, right = constant(left)[..., None, :], builder.unmixed(right)
        product = right.weighted(right.places.mT[..., None, :, :], weights)
    if node.name != "addmm":
        return product
    if given["alpha"] != 1 or given["beta"] != 1:
        raise NotImplementedError("with factors")
    return product + Affine.of(given["self"])


@rule("mv")
def _product_with_a_vector(builder: Builder, node: Node, given: dict[str, Any]) -> Affine:
    weights, source = constant(given["vec"]), builder.unmixed(given["self"])
    return source.weighted(source.places, weights)


@rule("convolution")
def _convolution(builder: Builder, node: Node, given: dict[str, Any]) -> Affine:
    weight, groups = constant(given["weight"]), given["groups"]
    if given["transposed"] or weight.ndim > 4:
        raise NotImplementedError("that is transposed, or in three dimensions")
    source = builder.unmixed(given["input"])
    layout = {name: _pair(given[name]) for name in ("dilation", "padding", "stride")}
    planes, kernel = source.places.double() + 1, weight.shape[2:]
    if weight.ndim == 3:  # As a plane of one row.
        planes, kernel = planes[:, :, None], torch.Size([1, *kernel])
        layout["padding"] = 0, layout["padding"][1]
    patches = functional.unfold(planes, kernel, **layout).long() - 1
    places = patches.unflatten(1, (groups, 1, -1)).mT
    result = source.weighted(places, weight.reshape(groups, -1, 1, places.shape[-1]))
    result = replace(result, shape=tuple(node.value.shape))
    if given["bias"] is None:
        return result
    return result + constant(given["bias"]).view(-1, *[1] * (weight.ndim - 2))


@rule("native_batch_norm _native_batch_norm_legit_no_training cudnn_batch_norm miopen_batch_norm")
def _batch_norm(builder: Builder, node: Node, given: dict[str, Any]) -> Affine:
    if given.get("training") or node.part:
        raise NotImplementedError("with the statistics of the batch")

    def per_channel(name: str, default: float = 0) -> Tensor:
        values = constant(default if given[name] is None else given[name])
        return values.view(-1, *[1] * (node.value.ndim - 2))

    deviation: Tensor = (
        per_channel("running_var") + given["eps" if "eps" in given else "epsilon"]
    ).sqrt()
    centred = Affine.of(given["input"]) - per_channel("running_mean")
    return centred * (per_channel("weight", 1) / deviation) + per_channel("bias")


@rule("sum mean")
def _sum(builder: Builder, node: Node, given: dict[str, Any]) -> Affine:
    source = builder.unmixed(given["self"])
    places = _reduced(source, node, given)
    return source.weighted(places, 1 if node.name == "sum" else 1 / places.shape[-1])


@rule("avg_pool2d _adaptive_avg_pool2d adaptive_avg_pool2d upsample_nearest2d upsample_bilinear2d")
def _separable(builder: Builder, node: Node, given: dict[str, Any]) -> Affine:
    """These treat rows and columns apart, so single rows and columns show their whole matrix."""
    source = builder.unmixed(given["self"])
    *planes, height, width = source.shape

    def answer(probes: Tensor) -> Tensor:
        probes = probes.expand(-1, 1, height, width).to(node.value)
        return constant(node.op(probes, *node.args[1:], **node.kwargs))[:, 0]

    down = answer(torch.eye(height).view(-1, 1, height, 1))[:, :, 0].T
    across = answer(torch.eye(width).view(-1, 1, 1, width))[:, 0].T
    plane = sparse.kron(sparse.coo_array(down / down[0].sum()), sparse.coo_array(across), "csr")
    operator = sparse.kron(sparse.eye_array(math.prod(planes)), plane, "csr")
    # The probes were rounded too, as often as the model's own sums.
    return source.mapped(operator, node.value.shape, sums=4)


@rule("relu")
def _relu(builder: Builder, node: Node, given: dict[str, Any]) -> Affine:
    return builder.layer(given["self"], Relu)


@rule("tanh")
def _tanh(builder: Builder, node: Node, given: dict[str, Any]) -> Affine:
    return builder.layer(given["self"], Tanh)


@rule("sigmoid")
def _sigmoid(builder: Builder, node: Node, given: dict[str, Any]) -> Affine:
    return builder.layer(given["self"] * 0.5, Tanh) * 0.5 + 0.5


@rule("max_pool2d max_pool2d_with_indices adaptive_max_pool2d")
def _max_pool(builder: Builder, node: Node, given: dict[str, Any]) -> Affine:
    def along(axis: int) -> Tensor:
        """Each window's positions. It repeats one of them in place of padding."""
        size, outputs = given["self"].shape[axis], torch.arange(node.value.shape[axis])[:, None]
        if "output_size" in given:
            starts, ends = outputs * size // len(outputs), -(-(outputs + 1) * size // len(outputs))
            return torch.minimum(starts + torch.arange(int((ends - starts).max())), ends - 1)
        kernel, padding, dilation = (
            _pair(given[name])[axis] for name in ("kernel_size", "padding", "dilation")
        )
        stride = _pair(given["stride"] or given["kernel_size"])[axis]
        positions = outputs * stride - padding + dilation * torch.arange(kernel)
        inside = positions.where((positions >= 0) & (positions < size), NOWHERE)
        return inside.where(inside >= 0, inside.amax(1, keepdim=True))

    windows = given["self"].places[..., along(-2)[:, None, :, None], along(-1)[:, None]]
    return _largest(builder, given["self"], windows.flatten(-2))


@rule("amax max")
def _max(builder: Builder, node: Node, given: dict[str, Any]) -> Affine:
    if "other" in given:
        raise NotImplementedError("of two tensors")
    if isinstance(given.get("dim"), int):
        given["dim"] = [given["dim"]]
    return _largest(builder, given["self"], _reduced(given["self"], node, given))


def _largest(builder: Builder, source: Affine, windows: Tensor) -> Affine:
    """A tournament, in which max(a, b) = b + relu(a − b)."""
    # As a layer, the source gives exact intervals, and a wide sum is not computed again and again.
    layer, is_narrow = builder.layer(source), source.fan_in <= NARROW
    rivals = (source if is_narrow else layer).taken(windows)
    neurons = builder.layers[-1].span.start + windows.reshape(-1, windows.shape[-1])
    while (count := rivals.shape[-1]) > 1:
        places, pairs = rivals.places, count // 2
        first, second = (rivals.taken(places[..., side : 2 * pairs : 2]) for side in (0, 1))
        winners = second + builder.layer(first - second, Relu)
        byes = places[..., 2 * pairs :] + winners.matrix.shape[0]
        rivals = stacked([winners, rivals]).taken(torch.cat([winners.places, byes], -1))
    return builder.layer(rivals.taken(rivals.places[..., 0]), windows=neurons)


def _reduced(source: Affine, node: Node, given: dict[str, Any]) -> Tensor:
    """The places that go into each element of a reduction, along the last axis."""
    axes = given.get("dim") or list(range(len(source.shape)))
    return source.places.movedim(axes, list(range(-len(axes), 0))).reshape(*node.value.shape, -1)


def _pair(sizes: Any) -> tuple[int, int]:
    return (sizes, sizes) if isinstance(sizes, int) else (sizes[0], sizes[-1])
