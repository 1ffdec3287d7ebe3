"""The boundary around a user's model: pixels in, one output per class out, every pass counted."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from harness.models.batches import in_batches
from harness.models.outputs import class_outputs, entry_of
from harness.models.rejection import Alarm, Rejecting, SomeOutputs
from harness.records.errors import InputError, unknown

LAST_HIDDEN = "last-hidden"
MOST_UNDECIDED = 16


@dataclass
class Cost:
    """Images sent forward and backward, over every view and copy of a model."""

    forward: int = 0
    backward: int = 0
    # The first few batches for which a model with no gradient predicted NaN, each with its view.
    undecided: list[tuple["Classifier", Tensor]] = field(default_factory=list, repr=False)


@dataclass(frozen=True)
class Profile:
    """What a few passes showed about a model."""

    classes: int = 0
    # Whether one more output follows the classes, which wins when it rejects the image.
    rejects: bool = False
    # Where each of those comes from, if the model has an order of its own.
    class_order: tuple[int, ...] | None = None
    random: bool = False
    # Whether it draws once for a whole call, and not for each image.
    shares_draws: bool = False
    # Whether the seed of the global generators fixes its draws.
    repeatable: bool = True
    # Whether an image's output depends on the rest of the batch. It then gets one at a time.
    batch_dependent: bool = False
    differentiable: bool = True
    batch_size: int = 64
    largest_activation: int = 1
    multiplications: int = 0
    weights: int = 0
    last_weighted_layer: str | None = None
    # On the fixed images of those passes.
    outputs: NDArray[Any] | None = field(default=None, repr=False, compare=False)
    # That of the model inside a least confidence or a detector.
    unguarded: "Profile | None" = field(default=None, repr=False, compare=False)

    @property
    def clean_outputs(self) -> Tensor:
        """On those of the fixed images that are the data's own: the first third."""
        assert self.outputs is not None
        return torch.tensor(self.outputs[: len(self.outputs) // 3])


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
    def rejects(self) -> bool:
        return self.profile.rejects

    @property
    def width(self) -> int:
        """The number of outputs: one for each class, and one more if it `rejects`."""
        return self.classes + self.rejects

    @property
    def without_rejection(self) -> "Classifier":
        """A view with only the classes' outputs, which answers every image."""
        if not self.rejects:
            return self
        own, order = self.profile, self.profile.class_order
        undefended = self.undefended and self.undefended.without_rejection
        module: nn.Module
        if isinstance(self.module, Rejecting) and own.unguarded:
            module, path = self.module.model.module, self.module.model.network_path
            order = order and order[:-1]
            profile = replace(own.unguarded, class_order=order, batch_size=own.batch_size)
        else:
            places, last = (order or range(self.width))[:-1], own.last_weighted_layer
            module = SomeOutputs(self.module, places, self.width)
            path = f"module.{self.network_path}".rstrip(".")
            profile = replace(
                own,
                rejects=False,
                class_order=None,
                last_weighted_layer=None if last is None else f"module.{last}".rstrip("."),
                outputs=None if own.outputs is None else own.outputs[:, places],
            )
        return self.but(module=module, network_path=path, profile=profile, undefended=undefended)

    @property
    def detector(self) -> "Classifier | None":
        """A view with the two classes "accept" and "reject", unless that is one of its outputs."""
        if not isinstance(self.module, Rejecting):
            return None
        profile = replace(
            self.profile,
            classes=2,
            rejects=False,
            class_order=None,
            differentiable=True,
            last_weighted_layer=None,
            outputs=None,
            unguarded=None,
        )
        module, path = Alarm(self.module), f"whole.{self.network_path}"
        return self.but(module=module, network_path=path, profile=profile, undefended=None)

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

    def in_own_order(self) -> "Classifier":
        """A view whose outputs line up with the network's inner tensors, not the suite's labels."""
        return self.but(profile=replace(self.profile, class_order=None))

    def train(self, mode: bool = True) -> Self:
        """Ignored: libraries switch modes, and the model must stay in eval mode."""
        return self

    def forward(self, images: Tensor) -> Tensor:
        return self.outputs(images, finite_gradient=True)

    def outputs(self, images: Tensor, *, finite_gradient: bool = False) -> Tensor:
        """Like calling the model, but a NaN in the gradient is left there to be seen."""
        if self.profile.batch_dependent and len(images) > 1:
            singly = [self.outputs(one, finite_gradient=finite_gradient) for one in images.split(1)]
            return torch.cat(singly)
        # A copy, because some models work on their input in place.
        pixels = images.to(self.device, torch.float32).clone(memory_format=torch.contiguous_format)
        if finite_gradient and pixels.requires_grad:
            pixels.register_hook(_finite)
        self.cost.forward += len(images)
        if self.layer is None:
            outputs = class_outputs(self.module(pixels), len(images), self.width)
            if order := self.profile.class_order:
                outputs = outputs[:, order]
        else:
            outputs = self._layer_outputs(pixels, self.layer)
        if outputs.requires_grad:
            outputs.register_hook(self._count_backward)
        return outputs

    @torch.no_grad()
    def predict(self, images: Tensor) -> Tensor:
        """The outputs for any number of images, in batches that suit the device."""
        outputs = torch.cat(in_batches(self, images, self.profile.batch_size))
        is_watched = not self.differentiable and len(self.cost.undecided) < MOST_UNDECIDED
        if is_watched and (lost := outputs.isnan().any(1)).any():
            self.cost.undecided.append((self, images[lost.to(images.device)][:MOST_UNDECIDED]))
        return outputs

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
            return torch.as_tensor(entry_of(reached.value)).float().reshape(len(pixels), -1)
        raise InputError(f"the model never runs its layer '{layer}'", option="layer")


def _finite(gradient: Tensor | None) -> Tensor | None:
    """A quantised layer hands back no gradient at all."""
    return None if gradient is None else gradient.nan_to_num(0.0, 0.0, 0.0)
