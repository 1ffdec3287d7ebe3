"""The boundary around a user's model: pixels in, one output per class out, every pass counted."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor, nn

from harness.batches import in_batches
from harness.errors import InputError, unknown

LAST_HIDDEN = "last-hidden"


@dataclass
class Cost:
    """Images sent forward and backward, over every view and copy of a model."""

    forward: int = 0
    backward: int = 0


@dataclass(frozen=True)
class Profile:
    """What a few passes showed about a model."""

    classes: int = 0
    random: bool = False
    differentiable: bool = True
    batch_size: int = 64
    largest_activation: int = 1
    multiplications: int = 0
    last_weighted_layer: str | None = None
    behaviour: str = field(default="", repr=False)


class _Reached(Exception):
    """Ends a forward pass at the layer that was asked for."""

    def __init__(self, value: Any) -> None:
        self.value = value


class Classifier(nn.Module):
    """`module` is the whole model, defenses included; `network` is what its builder made."""

    def __init__(
        self,
        module: nn.Module,
        *,
        network_path: str = "",
        device: torch.device | str = "cpu",
        profile: Profile | None = None,
        cost: Cost | None = None,
        layer: str | None = None,
        undefended: "Classifier | None" = None,
    ) -> None:
        super().__init__()
        self.module, self.network_path, self.layer = module, network_path, layer
        self.device = torch.device(device)
        self.profile = profile or Profile()
        self.cost: Cost = cost or (undefended.cost if undefended else Cost())
        self._undefended = [undefended]  # In a list, so that torch does not adopt it as a part.
        self.training = False

    @classmethod
    def of(cls, module: nn.Module, images: Tensor) -> "Classifier":
        """Wraps a module outside any suite, to call attacks directly. Puts it in eval mode."""
        from harness.models.inspection import inspected

        return inspected(cls(module.eval(), device=images.device), images)

    @property
    def network(self) -> nn.Module:
        return self.module.get_submodule(self.network_path)

    @property
    def undefended(self) -> "Classifier | None":
        """The same model without the suite's `defenses`, if it has any."""
        return self._undefended[0]

    @property
    def classes(self) -> int:
        return self.profile.classes

    @property
    def random(self) -> bool:
        return self.profile.random

    @property
    def differentiable(self) -> bool:
        return self.profile.differentiable

    @property
    def layers(self) -> list[str]:
        return [name for name, _ in self.network.named_modules() if name]

    def but(self, **changes: Any) -> "Classifier":
        """A view that shares this one's cost, with another `module`, `layer` or `profile`."""
        names = ("module", "network_path", "device", "profile", "cost", "layer", "undefended")
        return Classifier(**{name: getattr(self, name) for name in names} | changes)

    def at(self, layer: str) -> "Classifier":
        """A view whose output is the flattened output of one of the network's layers.

        `LAST_HIDDEN` is the input of the last layer that has weights.
        """
        valid = self.layers + [LAST_HIDDEN] * (self.profile.last_weighted_layer is not None)
        if layer not in valid:
            raise InputError(unknown("layer", layer, valid), option="layer")
        return self.but(layer=layer)

    def train(self, mode: bool = True) -> Self:
        """Ignored: libraries switch modes, and the model must stay in eval mode."""
        return self

    def forward(self, images: Tensor) -> Tensor:
        return self.outputs(images, finite_gradient=True)

    def outputs(self, images: Tensor, *, finite_gradient: bool = False) -> Tensor:
        """Like calling the model, but a NaN in the gradient is left there to be seen."""
        # A copy, because some models work on their input in place.
        pixels = images.to(self.device, torch.float32).clone(memory_format=torch.contiguous_format)
        if finite_gradient and pixels.requires_grad:
            pixels.register_hook(lambda gradient: gradient.nan_to_num(0.0, 0.0, 0.0))
        self.cost.forward += len(images)
        if self.layer is None:
            outputs = _class_outputs(self.module(pixels), len(images))
        else:
            outputs = self._layer_outputs(pixels, self.layer)
        if outputs.requires_grad:
            outputs.register_hook(self._count_backward)
        return outputs

    @torch.no_grad()
    def predict(self, images: Tensor) -> Tensor:
        """The outputs for any number of images, in batches that suit the device."""
        return torch.cat(in_batches(self, images, self.profile.batch_size))

    def _count_backward(self, gradient: Tensor) -> None:
        self.cost.backward += len(gradient)

    def _layer_outputs(self, pixels: Tensor, layer: str) -> Tensor:
        def stop(_: nn.Module, inputs: Any, output: Any = None) -> None:
            raise _Reached(inputs if output is None else output)

        if layer in self.layers:
            hook = self.network.get_submodule(layer).register_forward_hook(stop)
        else:
            last = self.module.get_submodule(self.profile.last_weighted_layer or "")
            hook = last.register_forward_pre_hook(stop)
        try:
            with hook:
                self.module(pixels)
        except _Reached as reached:
            return _first_tensor(reached.value).float().reshape(len(pixels), -1)
        raise InputError(f"the model never runs its layer '{layer}'", option="layer")


def _first_tensor(output: Any) -> Tensor:
    if hasattr(output, "logits"):
        output = output.logits
    elif isinstance(output, Mapping):
        if "logits" not in output and len(output) != 1:
            raise InputError(f"expected the output to have the key 'logits', found {list(output)}")
        output = output["logits"] if "logits" in output else next(iter(output.values()))
    elif isinstance(output, tuple | list):
        output = output[0]
    return torch.as_tensor(output)


def _class_outputs(output: Any, count: int) -> Tensor:
    found = _first_tensor(output)
    rows = found if count == 1 or found.shape[:1] == (count,) else None
    if rows is None or sum(size > 1 for size in rows.shape[count > 1 :]) > 1:
        raise InputError(
            f"expected one row of class outputs for each of {count} images, "
            f"found shape {tuple(found.shape)}"
        )
    rows = rows.float().reshape(count, -1)
    return torch.cat([torch.zeros_like(rows), rows], 1) if rows.shape[1] == 1 else rows
