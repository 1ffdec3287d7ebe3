"""The other ways to pair labels with a model's outputs, each as the suite's lines would give it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.data.class_names import Names, natural_order
from harness.data.sources import Sources, keep_classes
from harness.data.splits import Split
from harness.models.class_order import names_from_models, output_order
from harness.records.errors import InputError
from harness.storage.fingerprint import digest

# Keys of the model, and keys of the data after this prefix.
Lines = dict[str, Any]
DATA = "data."


@dataclass(frozen=True)
class Labelling:
    """What decides which output of `model` each image of `test` is scored on.

    `names` has one for each output, in the suite's order. `model_names` are each model's own.
    """

    sources: Sources
    test: Split
    names: Names
    model: str
    model_names: Mapping[str, Names | None]
    is_stated: bool

    @property
    def fingerprint(self) -> str:
        others = sorted({names or () for names in self.model_names.values()})
        own = self.model_names[self.model], self.is_stated
        return digest(self.sources.reading, self.names, own, others)

    def alternatives(self) -> Iterator[tuple[Lines, NDArray[np.int64]]]:
        """Lines to add, fewest first, and the output for each label with them, or else -1."""
        seen = set()
        for lines in sorted(self._candidates(), key=len):
            with suppress(InputError):  # The suite would refuse these lines.
                order = self._order_with(lines)
                if order.tobytes() not in seen:
                    seen.add(order.tobytes())
                    yield lines, order

    def _candidates(self) -> Iterator[Lines]:
        """Labels that are off by one, and either side's classes in one of the usual orders."""
        first, names = self.sources.selection.first_label, self.names
        are_numbered = not self.sources.found_names
        for shift in (0, 1, -1) if are_numbered else (0,):
            shifted = {f"{DATA}first_label": first + shift} if shift else {}
            yield shifted
            if len(set(names)) < len(names):
                continue
            numbers = tuple(str(first + shift + label) for label in range(len(names)))
            listed = numbers if names == tuple(str(int(n) - shift) for n in numbers) else names
            by_number = dict(zip(listed, numbers, strict=True)).__getitem__
            keys = (str, str.casefold, natural_order, by_number)
            orders = dict.fromkeys(tuple(sorted(listed, key=key)) for key in keys)
            for order in orders:
                pairs = [(None, order), (order, None), (listed, order), (order, listed)]
                for data, model in pairs if are_numbered else pairs[:1]:
                    stated = {f"{DATA}class_names": data, "class_names": model}
                    yield shifted | {key: each for key, each in stated.items() if each}

    def _order_with(self, lines: Lines) -> NDArray[np.int64]:
        """Reads the labels afresh, since a model's names may be what numbers the data's classes."""
        sources = self.sources.but(
            **{key.removeprefix(DATA): each for key, each in lines.items() if key.startswith(DATA)}
        )
        selection, classes = sources.selection, len(self.names)
        own = lines.get("class_names") or self.model_names[self.model]
        names = names_from_models(sources, [*{**self.model_names, self.model: own}.values()])
        data = sources.data(names)
        if selection.classes is not None:
            kept, names = keep_classes(data, selection.classes, renumber=True), None
            data = kept if kept.classes >= classes else data
        outputs = None
        if own and len(own) == classes:
            is_stated = self.is_stated or "class_names" in lines
            names = names or data.class_names
            outputs = output_order(own, names, selection.first_label, is_stated=is_stated)
        if data.test.labels.max() >= classes:
            raise InputError("a label has no output")
        by_row = np.full(data.test.images.shape[0], -1)
        by_row[data.test.rows] = np.array(outputs or range(classes))[data.test.labels]
        order = np.full(classes, -1)
        order[self.test.labels] = by_row[self.test.rows]
        return order
