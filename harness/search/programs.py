"""Gives the copy of a TorchScript or exported program the layers that the speed-ups work on.

One pass is recorded as a graph of operators. Those with fixed weights become ordinary layers.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.fx.node import map_aggregate

from harness.models.classifier import Classifier
from harness.models.inspection import _sizes
from harness.search.agreement import Reference
from harness.search.speedups import copy_sharing_weights
from harness.search.tracing import traced
from harness.storage.seeds import seeded
from harness.threats.norms import NORMS

aten = torch.ops.aten
RESHAPES = aten.view.default, aten.reshape.default, aten._unsafe_view.default
# As methods, they are seen by what smooths the changes of layout.
METHODS = {aten.flatten.using_ints: "flatten", aten.mean.dim: "mean"}


def programs_in(module: nn.Module) -> list[nn.Module]:
    """A module that wraps one says so with `traced_batch`: a batch size that it passes on whole."""
    is_exported = isinstance(module, fx.GraphModule) and any(
        getattr(node.target, "namespace", None) == "aten" for node in module.graph.nodes
    )
    if is_exported or isinstance(module, torch.jit.ScriptModule) or hasattr(module, "traced_batch"):
        return [module]
    return [each for child in module.children() for each in programs_in(child)]


def with_layers(model: Classifier, images: Tensor) -> Classifier | None:
    """A view of a copy in which the programs are unpacked, if any of them can be."""
    if not (programs := programs_in(model.module)):
        return None
    parts = {id(program): _Unpacked(program) for program in programs}
    try:
        copy = model.but(module=copy_sharing_weights(model.module, parts))
        with seeded(0):
            copy.but(layer=None).predict(images[:1])
            if not sum(parts[id(each)].unpack(each, model) for each in programs):
                return None
            sizes = _sizes(copy.but(layer=None), images[:1])
    except Exception:  # Whatever the reason, the programs run as they are.
        return None
    return copy.but(profile=replace(model.profile, **sizes))


class _Unpacked(nn.Module):
    """It runs the program itself until it has layers, and on inputs of any other shape."""

    def __init__(self, program: nn.Module) -> None:
        super().__init__()
        # As a function, it is shared by copies.
        self._program: Callable[..., Any] = lambda *inputs, **options: program(*inputs, **options)
        self._example: Tensor | None = None
        self.layers: nn.Module | None = None

    def forward(self, images: Tensor, *more: Any, **options: Any) -> Any:
        if not (more or options):
            self._example = images[:1].detach() if self._example is None else self._example
            if self.layers is not None and images.shape[1:] == self._example.shape[1:]:
                return self.layers(images)
        return self._program(images, *more, **options)

    def unpack(self, program: nn.Module, model: Classifier) -> bool:
        """Keeps the layers if they agree with the program on another batch, of another size."""
        if (example := self._example) is None:
            return False
        batch = getattr(program, "traced_batch", 2)
        first, other = (
            torch.rand_like(example.expand(count, *example.shape[1:]))
            for count in (batch, 2 + (batch == 2))
        )
        model.cost.forward += len(first)
        graph = traced(program, first)
        _free_the_batch(graph.graph, batch)
        has_layers = _make_layers(graph)
        graph.recompile()
        if has_layers:
            model.cost.forward += 2 * len(other)
            model.cost.backward += 2 * len(other)
            reference = Reference(partial(_rows, program), NORMS["linf"].around(other, 0), True)
            if reference.is_matched_by(partial(_rows, graph.eval())):
                self.layers = graph
        return self.layers is not None


def _rows(program: nn.Module, images: Tensor) -> Tensor:
    """All outputs side by side, with a zero for a single logit to be measured against."""
    parts = [images.new_zeros(len(images))]
    map_aggregate(program(images.clone()), parts.append)  # type: ignore[arg-type]
    tensors = (each for each in parts if isinstance(each, Tensor))
    return torch.cat([each.reshape(len(images), -1).float() for each in tensors], 1)


def _free_the_batch(graph: fx.Graph, batch: int) -> None:
    """The recorded sizes are those of one batch. It is taken to lie along the first axis."""
    images, *nodes = graph.nodes
    varying = {images}
    for node in nodes:
        varies = bool(varying.intersection(node.all_input_nodes))
        if node.target in METHODS:
            node.op, node.target = "call_method", METHODS[node.target]
        elif varies and node.target in RESHAPES:
            node.op, node.target = "call_method", "reshape"
            node.args = node.args[0], (-1, *node.meta["shape"][1:])
        elif node.target is aten.expand.default and list(node.args[1][:1]) == [batch]:
            with graph.inserting_before(node):
                count = graph.call_method("size", (images, 0))
            node.args, varies = (node.args[0], [count, *node.args[1][1:]]), True
        if varies:
            varying.add(node)


def _make_layers(module: fx.GraphModule) -> bool:
    graph, made = module.graph, False
    for node in list(graph.nodes):
        make = LAYERS.get(getattr(node.target, "overloadpacket", None))
        if not make or any(each.op != "get_attr" for each in node.all_input_nodes[1:]):
            continue
        given = fx.map_arg(node.args[1:], lambda each: getattr(module, str(each.target)))
        if (layer := make(len(node.args[0].meta["shape"]), *given)) is None:
            continue
        module.add_module(node.name, layer)
        with graph.inserting_before(node):
            result = graph.call_module(node.name, node.args[:1])
        result.meta, made = node.meta, True
        if "shape" in node.meta:
            node.replace_all_uses_with(result)
        else:  # Its further results serve only training.
            for entry in [each for each in node.users if each.args[1] == 0]:
                result.meta = entry.meta
                entry.replace_all_uses_with(result)
            for entry in list(node.users):
                graph.erase_node(entry)
        graph.erase_node(node)
    for unused in [each for each in graph.nodes if each.op == "get_attr" and not each.users]:
        delattr(module, str(unused.target))
        graph.erase_node(unused)
    return made


def _holding(layer: nn.Module, weight: Tensor | None, bias: Tensor | None) -> nn.Module:
    for name, values in (("weight", weight), ("bias", bias)):
        setattr(layer, name, None if values is None else nn.Parameter(values, requires_grad=False))
    return layer


def _linear(_: int, weight: Tensor, bias: Tensor | None = None) -> nn.Module | None:
    if weight.ndim != 2:
        return None
    return _holding(nn.Linear(weight.shape[1], len(weight), device="meta"), weight, bias)


def _conv2d(
    axes: int,
    weight: Any,
    bias: Tensor | None = None,
    stride: Any = (1,),
    padding: Any = (0,),
    dilation: Any = (1,),
    groups: int = 1,
) -> nn.Module | None:
    if axes != 4:
        return None
    given = {"stride": stride, "padding": padding, "dilation": dilation}
    form: Any = {
        name: each if isinstance(each, str) else (each[0], each[-1]) for name, each in given.items()
    }
    sizes = groups * weight.shape[1], len(weight), tuple(weight.shape[2:])
    layer = nn.Conv2d(*sizes, **form, groups=groups, device="meta")
    return _holding(layer, weight, bias)


def _convolution(axes: int, *given: Any) -> nn.Module | None:
    weight, bias, stride, padding, dilation, transposed, _, groups = given[:8]
    return None if transposed else _conv2d(axes, weight, bias, stride, padding, dilation, groups)


def _batch_norm(axes: int, *given: Any) -> nn.Module | None:
    weight, bias, mean, variance, training, _, eps = given[:7]
    if axes != 4 or training:
        return None
    layer = nn.BatchNorm2d(len(mean), eps, affine=False, device=mean.device)
    layer.running_mean, layer.running_var = mean, variance
    return _holding(layer, weight, bias)


def _frozen_batch_norm(axes: int, *given: Any) -> nn.Module | None:
    return _batch_norm(axes, *given[:4], False, *given[4:])


# Each takes the number of its input's axes, and the operator's other arguments.
LAYERS: dict[Any, Callable[..., nn.Module | None]] = {
    aten.linear: _linear,
    aten.conv2d: _conv2d,
    aten.convolution: _convolution,
    aten._convolution: _convolution,
    aten.batch_norm: _batch_norm,
    aten._native_batch_norm_legit_no_training: _frozen_batch_norm,
}
