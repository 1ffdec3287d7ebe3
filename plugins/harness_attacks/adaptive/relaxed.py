"""Runs an opaque model with its torch calls intercepted, to undo whatever hides its gradient."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from harness.search import Classifier, seeded
from harness_attacks.adaptive import bpda

# Wider derivatives may change the outputs by this share of their spread, through rounding.
FAITHFUL = 0.05
# A function, and how many of its earlier results in the pass had one column per class.
Call = tuple[Callable[..., Any], int]


def _spellings(*names: str) -> dict[Callable[..., Any], str]:
    """Every way to call these functions. An exported program calls the `aten` operators."""
    homes = torch, Tensor, functional
    found = {getattr(home, name): name for name in names for home in homes if hasattr(home, name)}
    operators = {name: getattr(getattr(torch.ops.aten, name), "default", None) for name in names}
    return found | {each: name for name, each in operators.items() if each}


ACTIVATIONS = _spellings("relu", "leaky_relu", "tanh", "sigmoid", "sign")
ACTIVATIONS |= dict.fromkeys(_spellings("relu_"), "relu")
STAIRCASES = _spellings("round", "floor", "ceil", "trunc")
SOFTMAXES = _spellings("softmax") | {torch.ops.aten._softmax.default: "softmax"}
DETACHES = _spellings("detach")
WEIGHTED = _spellings("conv2d", "linear")


@dataclass
class Relaxation:
    """What to change in a pass. Every copy of the model shares it, so that a search can turn it."""

    softness: float = 0.0
    # Whether activations and rounding steps get the derivatives of `bpda`.
    widens: bool = False
    # Whether a softmax does too. A detector may compare probabilities, where no log undoes it.
    tempers: bool = False
    # Whether the gradient skips from the first weighted layer straight to the pixels.
    bridges: bool = False
    # Whether `no_grad`, `inference_mode` and `detach` are ignored.
    unblocks: bool = False
    # The call whose result stands in for the output: the logits behind a softmax, say.
    tap: Call | None = None
    # Sees, and may replace, each result that has one column per class.
    watcher: Callable[[Call, Tensor], Tensor] | None = None
    # Measured in the first pass.
    spreads: dict[tuple[int, torch.Size], bpda.Spread] = field(default_factory=dict)
    changed: set[str] = field(default_factory=set)
    saturated: bool = False

    def spread_of(self, name: str, position: int, values: Tensor) -> bpda.Spread:
        place = position, values.shape[1:]
        if place not in self.spreads:
            self.spreads[place] = bpda.Spread.of(values)
            self.changed.add(name)
            if name in ("tanh", "sigmoid") and self.spreads[place].overall > bpda.SATURATED:
                self.saturated = True
        return self.spreads[place]

    def __deepcopy__(self, memo: object) -> Self:
        return self


class _Pass(TorchFunctionMode):
    def __init__(self, relaxation: Relaxation, images: Tensor, classes: int) -> None:
        super().__init__()
        self.relaxation, self.images, self.classes = relaxation, images, classes
        self.awaits_bridge = relaxation.bridges and images.requires_grad
        self.unblocks = relaxation.unblocks and images.requires_grad
        self.activations = 0
        self.calls: Counter[Callable[..., Any]] = Counter()
        self.tapped: Tensor | None = None

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        call_it = self._unblocked if self.unblocks else self._call
        result = call_it(function, args, kwargs or {})
        if not (self.relaxation.tap or self.relaxation.watcher):
            return result
        if isinstance(result, Tensor) and result.ndim == 2 and result.shape[1] == self.classes:
            call = function, self.calls[function]
            self.calls[function] += 1
            if len(result) == len(self.images) and result.is_floating_point():
                if self.relaxation.watcher:
                    result = self.relaxation.watcher(call, result)
                if call == self.relaxation.tap:
                    self.tapped = result.clone()
        return result

    def _unblocked(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if function in DETACHES:
            return args[0]
        with torch.inference_mode(False), torch.enable_grad():
            return self._call(function, args, kwargs)

    def _call(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if args and self.awaits_bridge and function in WEIGHTED:
            self.awaits_bridge = False
            return function(self._bridged(args[0]), *args[1:], **kwargs)
        if args and self.relaxation.widens:
            if function in STAIRCASES and args[0].requires_grad:
                self.relaxation.changed.add(STAIRCASES[function])
                return bpda.straight_through(args[0], lambda each: function(each, **kwargs))
            if function in SOFTMAXES and self.relaxation.tempers and args[0].requires_grad:
                spread = self.relaxation.spread_of("softmax", -1, args[0])
                softmax = lambda each: function(each, *args[1:], **kwargs)  # noqa: E731
                return bpda.tempered(args[0], softmax, spread, self.relaxation.softness)
            if function in ACTIVATIONS and args[0].ndim > 1 and args[0].is_floating_point():
                return self._activation(ACTIVATIONS[function], args, kwargs)
        return function(*args, **kwargs)

    def _activation(self, name: str, args: Any, kwargs: dict[str, Any]) -> Tensor:
        values, relaxation = args[0], self.relaxation
        self.activations += 1
        spread = relaxation.spread_of(name, self.activations, values)
        softness = relaxation.softness if values.requires_grad else 0.0
        if name == "leaky_relu":
            leak = args[1] if len(args) > 1 else kwargs.get("negative_slope", 0.01)
            return bpda.rectifier(values, spread, softness, leak)
        return _WIDENED[name](values, spread, softness)

    def _bridged(self, values: Tensor) -> Tensor:
        """`values` with the gradient of the pixels, if they can be laid over each other."""
        pixels = self.images
        if values.ndim == 4 and values.shape[:2] == pixels.shape[:2]:
            pixels = functional.interpolate(pixels, values.shape[2:], mode="bilinear")
        elif values.numel() != pixels.numel():
            return values
        return values.detach() + (pixels - pixels.detach()).reshape(values.shape).to(values.dtype)


_WIDENED: dict[str, Callable[[Tensor, bpda.Spread, float], Tensor]] = {
    "relu": bpda.rectifier,
    "tanh": bpda.tanh,
    "sigmoid": bpda.sigmoid,
    "sign": bpda.sign,
}


class _Relaxed(nn.Module):
    def __init__(self, inner: nn.Module, relaxation: Relaxation, classes: int) -> None:
        super().__init__()
        self.inner, self.relaxation, self.classes = inner, relaxation, classes

    def forward(self, images: Tensor) -> Any:
        # Under a bridge the model gets plain pixels, which a NumPy step accepts.
        given = images.detach().clone() if self.relaxation.bridges else images
        with _Pass(self.relaxation, images, self.classes) as intercepted:
            output = self.inner(given)
        return output if intercepted.tapped is None else intercepted.tapped


def relaxed(model: Classifier, relaxation: Relaxation) -> Classifier:
    """A counted view of `model` that runs under `relaxation`."""

    def inside(path: str | None) -> str:
        return f"inner.{path}" if path else "inner"

    profile = replace(
        model.profile,
        differentiable=model.differentiable or relaxation.bridges or relaxation.unblocks,
        last_weighted_layer=inside(model.profile.last_weighted_layer),
    )
    module = _Relaxed(model.module, relaxation, model.width)
    return model.but(module=module, network_path=inside(model.network_path), profile=profile)


def widen_if_faithful(view: Classifier, relaxation: Relaxation, probes: Tensor) -> None:
    """A model that counts on an activation working in place would compute something else."""

    def outputs(widens: bool) -> Tensor:
        relaxation.widens = widens
        with seeded(0), torch.no_grad():
            return view.outputs(probes).nan_to_num(0, 0, 0)

    plain = outputs(widens=False)
    try:
        error = (outputs(widens=True) - plain).norm()
        relaxation.widens = bool(error <= FAITHFUL * (plain - plain.mean(1, keepdim=True)).norm())
    except RuntimeError:
        relaxation.widens = False
