"""Records a pass below autograd, where `no_grad`, `detach` and TorchScript hide nothing."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from harness_attacks.capture import arrays
from harness_attacks.capture.fused import FUSED
from harness_attacks.capture.graph import (
    CaptureError,
    Graph,
    Node,
    found_in,
    parameters_of,
    substituted,
)
from harness_attacks.capture.memory import Memory
from harness_attacks.capture.outside import Outside

Forward = Callable[[Tensor], Tensor]

SHARING_EXITS = (Tensor.numpy, Tensor.__array__, Tensor.__dlpack__)
EXITS = (*SHARING_EXITS, Tensor.tolist, Tensor.item, Tensor.__int__, Tensor.__float__)
# These read only the shape of their argument.
SHAPED_LIKE = re.compile(r"(empty|full|ones|zeros)_like|new_(empty|full|ones|zeros)")
UNSET = re.compile(r"(new_)?empty(_like|_strided)?")
# What comes into torch alike for this many other images is a constant.
OTHER_IMAGES = 3
_is_capturing = ContextVar("is_capturing", default=False)


def capture(model: Forward, images: Tensor) -> Graph:
    """A pass over the first image, or over as many as the model fills a batch up to.

    It holds for other images only if the model takes no branch by their values: check that.
    """
    recorder = _recorded(model, images[:1])
    if (piece := _piece(recorder.memory.nodes)) > 1:
        recorder = _recorded(model, filled(images, piece)[:piece])
    if recorder.outside.exits:
        first, *others = filled(images, max(piece, 1)).split(max(piece, 1))
        others = [1 - first, *others[: OTHER_IMAGES - 1]]
        recorder = _recorded(model, first, [_recorded(model, e).outside.seen for e in others])
    nodes, outside, output = recorder.memory.nodes, recorder.outside, recorder.output
    if isinstance(output, Tensor) and outside.exits:
        output = outside.unexplained(output)
    if not isinstance(output, Node):
        raise CaptureError("its output does not depend on the images")
    is_opaque = recorder.ran_unseen or bool(piece)
    return Graph(
        nodes[0], nodes, output, outside.exits, outside.entries, is_opaque, recorder.branches
    )


def crossings(model: Forward, images: Tensor, count: int) -> tuple[list[Tensor], list[Tensor]]:
    """What leaves torch in a pass, and what comes in, until `count` tensors have come in."""
    outside = _recorded(model, images, enough=count).outside
    return [each.value for each in outside.exits], outside.arrivals


def is_capturing() -> bool:
    """A model that runs outside torch can then run a torch version of itself."""
    return _is_capturing.get()


def filled(images: Tensor, piece: int) -> Tensor:
    """With copies of the first image, up to a whole number of pieces."""
    missing = -len(images) % piece
    return torch.cat([images, *[images[:1].detach()] * missing]) if missing else images


def unwatched() -> AbstractContextManager[None]:
    """Hides torch calls from every function mode. Torch has no public name for this."""
    return torch._C.DisableTorchFunction()  # type: ignore[no-any-return,unused-ignore]


class _Enough(BaseException):
    """Ends a pass, past any handler in the model."""


class _Calls(TorchFunctionMode):
    """Sees the calls that Python makes, and among them those by which a value leaves torch."""

    def __init__(self, recorder: "_Recorder") -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        self.recorder.in_a_call = True
        try:
            result = function(*args, **(kwargs or {}))
        finally:
            self.recorder.in_a_call = False
        left = function in EXITS and self.recorder.outside.leave(args[0], function in SHARING_EXITS)
        is_followed = left and function is Tensor.numpy and arrays.follower.get()
        return result.view(arrays.Followed) if is_followed else result


class _Recorder(TorchDispatchMode):
    """Torch has no public name for a dispatch mode."""

    def __init__(self, elsewhere: Sequence[list[Tensor]], enough: int | None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.memory, self._enough = Memory(), enough
        self.outside = Outside(self.memory, self.bookkeeping, elsewhere)
        self.output: Node | Tensor | None = None
        self.in_a_call = self.ran_unseen = self.branches = self._is_busy = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Or torch would import its compiler, which takes seconds."""
        return False

    @contextmanager
    def bookkeeping(self) -> Iterator[None]:
        was_busy, self._is_busy = self._is_busy, True
        try:
            with unwatched(), torch.inference_mode(False), torch.no_grad():
                yield
        finally:
            self._is_busy = was_busy

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with unwatched():
            if self._is_busy:
                return op(*args, **kwargs)
            if op is torch.ops.aten.lift_fresh.default:
                return op(self._arrived(args[0]))
            if (result := self._taken_apart(op, args, kwargs)) is not NotImplemented:
                return result
            return self._record(op, args, kwargs)

    def _arrived(self, tensor: Tensor) -> Tensor:
        with self.bookkeeping():
            self.outside.enter(tensor)
        if self._enough and len(self.outside.arrivals) >= self._enough:
            raise _Enough
        return tensor

    def _taken_apart(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Runs an operator that is made of simpler ones, so that those are recorded."""
        if simpler := FUSED.get(str(op)):
            with self:
                return simpler(*args)
        if op.namespace == "quantized_decomposed":
            with self:
                return op.redispatch(torch.DispatchKeySet(torch.DispatchKey.CPU), *args, **kwargs)
        # Autograd does this as a rule.
        if torch.is_inference_mode_enabled() or any(
            e.is_inference() for e in found_in(args, Tensor)
        ):
            with self:
                return op.decompose(*args, **kwargs)
        return NotImplemented

    def _record(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if UNSET.fullmatch(op.overloadpacket.__name__):  # Or no two passes would be alike.
            result = op(*args, **kwargs)
            return result.zero_() if result.is_floating_point() else result
        if SHAPED_LIKE.match(op.overloadpacket.__name__):
            return op(*args, **kwargs)
        alias = args and parameters_of(op)[0].alias_info
        written = args[0] if alias and alias.is_write else kwargs.get("out")

        def frozen(each: Tensor) -> Tensor:
            if each is written or each.is_inference():
                return each.clone()
            return self.memory.lend(each)

        with self.bookkeeping():
            inputs = {name: each for name, each in kwargs.items() if name != "out"}
            given = substituted((args, inputs), Tensor, self.outside.read)
            varies = torch.Tag.nondeterministic_seeded in op.tags or any(found_in(given, Node))
            sources, named = substituted(given, Tensor, frozen) if varies else given
            if written is not None:
                self.memory.recall(written)
        result = op(*args, **kwargs)
        if not varies and (written is None or not self.memory.holds(written)):
            return result
        self.ran_unseen |= not self.in_a_call
        self.branches |= _looks_at_values(op, args, result)
        is_write = written is not None and torch.Tag.inplace_view not in op.tags
        pure = op if written is None else _pure(op)
        with self.bookkeeping():
            parts = enumerate(result) if isinstance(result, tuple | list) else [(None, result)]
            for part, each in parts:
                if isinstance(each, Tensor) and each.numel():
                    node = self.memory.add(
                        pure, *sources, value=each.clone(), kwargs=named, part=part
                    )
                    (self.memory.write if is_write else self.memory.bind)(each, node)
        return result


def _recorded(
    model: Forward,
    images: Tensor,
    elsewhere: Sequence[list[Tensor]] = (),
    enough: int | None = None,
) -> _Recorder:
    recorder, given = _Recorder(elsewhere, enough), images.detach().clone()
    recorder.memory.bind(given, recorder.memory.add(None, value=images.detach()))
    with ExitStack() as stack:
        follower = None if enough else recorder.outside.follow
        stack.callback(arrays.follower.reset, arrays.follower.set(follower))
        stack.callback(_is_capturing.reset, _is_capturing.set(True))
        # Compilers would fuse the operators into kernels that cannot be seen into.
        stack.enter_context(torch.jit.optimized_execution(False))  # type: ignore[attr-defined]
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        with suppress(_Enough), torch.no_grad(), _Calls(recorder), recorder:
            outputs = model(given)
            with recorder.bookkeeping():
                recorder.output = recorder.outside.read(outputs)
    return recorder


def _looks_at_values(op: Any, args: Any, result: Any) -> bool:
    """Whether it gives Python a number, or a tensor whose shape depends on the values."""
    if op is torch.ops.aten.index.Tensor:
        return any(each.dtype == torch.bool for each in found_in(args[1], Tensor))
    return isinstance(result, int | float) or torch.Tag.dynamic_output_shape in op.tags


def _piece(nodes: list[Node]) -> int:
    """The size up to which a model that splits its batch fills the pieces, or 0 if it does not."""
    splits = (each for each in nodes if each.name == "split" and not each.named["dim"])
    joined = (len(each.value) for each in nodes if each.name == "cat")
    return next(joined, 0) if any(splits) else 0


def _pure(op: Any) -> Any:
    """The form of an operator that leaves its arguments alone."""

    def signature(form: Any) -> list[tuple[str, str]]:
        return [(each.name, str(each.type)) for each in parameters_of(form) if each.name != "out"]

    name = op.overloadpacket.__name__.replace("__i", "__", 1)
    name = name if name.endswith("__") else name.removesuffix("_")
    for home in (f"{name}_functional", name):
        packet = getattr(getattr(torch.ops, op.namespace), home, None)
        for form in (getattr(packet, each) for each in packet.overloads()) if packet else ():
            if signature(form) == signature(op) and len(parameters_of(form)) == len(signature(op)):
                return form
    raise CaptureError(f"`{op}` works only in place")
