"""Calls a model's builder, and reads what the result expects of its input."""

from dataclasses import dataclass
from typing import Self

from torch import nn

from harness.components.configured import Configured
from harness.data.class_names import Names
from harness.data.resizing import Resize
from harness.data.selection import height_and_width
from harness.data.splits import Data
from harness.models.adapters import Adapter
from harness.models.declarations import Model
from harness.models.setup import Setup
from harness.records.errors import InputError
from harness.storage.seeds import derive_seed, seeded


@dataclass(frozen=True)
class BuiltModel:
    """What a builder made, with the suite's set-up of it and the data as it was shown them."""

    builder: Configured
    setup: Setup
    model: Model
    data: Data
    # Of its first weights, its training and its defenses.
    seed: int
    # The place of the output that means "reject", from the end if it is -1.
    reject_output: int | None = None

    @classmethod
    def of(
        cls,
        builder: Configured,
        setup: Setup,
        data: Data,
        seed: int,
        reject_output: int | None = None,
    ) -> Self:
        data = data.resized(Resize(height_and_width(setup.size))) if setup.size else data
        with seeded(derive_seed(seed, "build")):
            built = builder.make(nn.Module | Model, data)
        model = built if isinstance(built, Model) else Model(built)
        if not isinstance(model.network, nn.Module):
            raise InputError(f"expected a torch.nn.Module, found {type(model.network)}")
        if model.fit:
            data.train  # noqa: B018 (a missing training split is bad input, to be found now)
            if setup.class_names:
                raise InputError("training gives it the data's order", option="class_names")
        if setup.channel_order == "bgr" and data.shape[0] != 3:
            raise InputError(f"the images have {data.shape[0]} channel(s)", option="channel_order")
        return cls(builder, setup, model, data, seed, reject_output)

    @property
    def class_names(self) -> Names | None:
        """Without the name of the output that means "reject", which a suite may leave out."""
        names, place = self.setup.class_names or self.model.class_names, self.reject_output
        if not names or place is None or len(self.setup.class_names or ()) == self.data.classes:
            return names
        return names[:-1] if place == -1 else names[:place] + names[place + 1 :]

    @property
    def expected_outputs(self) -> int:
        """Until a pass shows them. A model that returns only a class never does."""
        classes = len(self.class_names or ()) or self.data.classes
        return classes + (self.reject_output is not None)

    @property
    def is_as_published(self) -> bool:
        """Whether its weights and its preprocessing came together, so that they must fit."""
        own = dict(self.builder.options) | dict(self.setup)
        changes = ("path", "weights", "args", "normalize", "scale", "size")
        return bool(self.model.published_name) and not any(map(own.get, changes))

    @property
    def image_size(self) -> Resize | None:
        """How a named model would have the data resized."""
        published = self.model.image_size
        if not (published and self.setup.size):
            return published
        size = height_and_width(self.setup.size)
        if size == published.size:
            return published
        side = published.shorter_side and published.shorter_side * min(size) // min(published.size)
        return Resize(size, side, published.interpolation)

    def adapter_for(self, shape: tuple[int, ...]) -> Adapter:
        named, setup = self.image_size, self.setup
        size = height_and_width(setup.size) if setup.size else named.size if named else None
        return Adapter(
            size=None if size == shape[1:] else size,
            interpolation=named.interpolation if named else "bilinear",
            blue_first=setup.channel_order == "bgr",
            preprocess=self.model.preprocess,
            scale=setup.scale or self.model.scale,
            output=setup.output,
            last_output=self.expected_outputs - 1 if self.reject_output == -1 else None,
        )
