"""Records the operators of one pass, also inside TorchScript, without loading torch's compiler."""

import operator
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakTensorKeyDictionary

ABOUT_THE_FORM = "size", "sym_size", "dim", "numel", "stride", "is_contiguous", "is_floating_point"


class Untraceable(Exception):
    """The pass reads its values, so another input may take another way."""


def traced(program: nn.Module, images: Tensor) -> fx.GraphModule:
    """Each node that gives a tensor has its `shape` in `meta`."""
    recorder, images = _Recorder(), images.clone()
    recorder.note(images, recorder.graph.placeholder("images"))
    # Without autograd, operators arrive whole: `linear`, and not a transpose and a product.
    with torch.jit.optimized_execution(False), torch.inference_mode(), recorder:  # type: ignore[attr-defined]
        outputs = program(images)
    recorder.graph.output(map_aggregate(outputs, recorder.node_of))
    constants = {
        name: each.detach().clone() if each.is_inference() else each.data
        for name, each in recorder.constants.items()
    }
    return fx.GraphModule(constants, recorder.graph)


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.graph = fx.Graph()
        self.constants: dict[str, Tensor] = {}
        self._nodes = WeakTensorKeyDictionary()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        inputs: Any = map_aggregate((tuple(args), kwargs or {}), self.node_of)
        result = function(*args, **(kwargs or {}))
        if result is not None and function.overloadpacket.__name__ not in ABOUT_THE_FORM:
            self.note(result, self.graph.call_function(function, *inputs))
        return result

    def note(self, result: Any, node: fx.Node) -> None:
        if isinstance(result, Tensor):
            self._nodes[result], node.meta["shape"] = node, tuple(result.shape)
        elif isinstance(result, list | tuple):
            for place, each in enumerate(result):
                self.note(each, self.graph.call_function(operator.getitem, (node, place)))
        elif result is not None and _depends_on_the_images(node):
            raise Untraceable(str(node.target))

    def node_of(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        if value not in self._nodes:
            self.constants[name := f"constant_{len(self.constants)}"] = value
            self.note(value, self.graph.get_attr(name))
        return self._nodes[value]


def _depends_on_the_images(node: fx.Node) -> bool:
    pending, seen = [node], {node}
    while pending:
        pending += (sources := set(pending.pop().all_input_nodes) - seen)
        seen |= sources
    return any(each.op == "placeholder" for each in seen)
