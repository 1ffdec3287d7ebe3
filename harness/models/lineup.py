"""The suite's data and models, opened and checked against each other before any long work."""

import logging
import math
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from inspect import getfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from harness.components.configured import Configured
from harness.data.class_names import positions
from harness.data.resizing import Resize
from harness.data.sampling import Sample
from harness.data.sources import Sources, keep_classes, too_many_labels
from harness.data.splits import Data, Split
from harness.errors import InputError
from harness.models import setup_check
from harness.models.building import BuiltModel
from harness.models.class_order import names_from_models, output_order
from harness.models.classifier import Classifier
from harness.models.keys import model_key
from harness.models.label_readings import Labelling
from harness.progress import Progress
from harness.seeds import seeded
from harness.storage.code_fingerprint import logic_digest
from harness.storage.contents import Contents
from harness.storage.fingerprint import digest
from harness.storage.store import Record, Store
from harness.suite.entries import Setup
from harness.suite.resolved import Suite
from harness.tables.findings import Finding

# The set-up check takes as many images as these multiplications pay for, within these limits.
CHECK_MULTIPLICATIONS = 25 * 10**10
USUAL_MULTIPLICATIONS = 30_000
FEWEST_CHECKED, MOST_CHECKED = 32, 256


@dataclass(frozen=True, eq=False)
class Contender:
    """A model as the suite names it."""

    name: str
    classifier: Classifier
    defenses: tuple[Configured, ...]
    contents: Contents
    precision: str

    @property
    def fingerprint(self) -> str:
        return self.contents.digest


class Lineup:
    """Notes its problems in the suite's file, and is whole only if there were none."""

    data: Data
    sample: Sample

    def __init__(self, suite: Suite, device: torch.device) -> None:
        self.suite, self.device = suite, device
        self._built: dict[str, BuiltModel] = {}
        self.classes, self.is_open = 0, False
        self.notices: list[Finding] = []
        with suite.file.blame("data"):
            if suite.source is not None:
                self._open(suite.source)
        if not hasattr(self, "data"):
            self._check_weights_without_data()

    def notify(self, finding: Finding) -> None:
        """Says it at once, and keeps it for the findings."""
        if finding not in self.notices:
            self.notices.append(finding)
            logging.getLogger("harness").warning(finding.message)

    def _check_weights_without_data(self) -> None:
        """So that one pass lists the models' own problems too."""
        stand_in = Data(Split(np.zeros((1, 3, 32, 32), np.uint8), [1]))
        for name, entry in self.suite.models.items():
            with self.suite.file.blame(*self.suite.origins["models", name]):
                try:
                    if entry.builder and "factory" in dict(entry.builder.options):
                        entry.builder.make(object, stand_in)
                except InputError as error:
                    if error.key in (("weights",), ("weights_key",), ("factory",)):
                        raise

    def _open(self, source: Configured) -> None:
        selection = self.suite.selection
        sources = self._sources = Sources(source, selection)
        everything = sources.data()
        self._build(everything)
        names = names_from_models(sources, [each.class_names for each in self._built.values()])
        if (size := self._size_from_models()) or names:
            everything = sources.data(names, size)
            self._build(everything)
        for built in self._built.values():
            built.take_pixels(self.data.shape)
        self._count_classes()
        if selection.classes is not None and self.classes > self.data.classes:
            # The models know more classes than were kept, so the labels stay their own.
            self.data = keep_classes(everything, selection.classes, renumber=False)
        if sources.found_names and not names and self.classes not in (0, self.data.classes):
            raise InputError(
                f"the folders name {self.data.classes} classes and the models have {self.classes}, "
                "so the labels would shift. List the models' classes in order in data.class_names"
            )
        if 0 < self.classes <= self.data.test.labels.max():
            raise too_many_labels(self.data.test, self.classes, "outputs", selection)
        self._order_outputs(names if selection.classes is None else None)
        found, ring = sources.found_names, None
        if found and names and len(found) == len(names) == self.data.classes:
            ring = None if selection.classes is not None else positions(found, names)
        self.sample = Sample(self.data.test, selection, self.suite.seed, ring)
        self.data = replace(self.data, attacked=tuple(self.sample.indices.tolist()))
        self.is_open = self.classes > 0
        for notice in sources.notices:
            self.notify(Finding("", "", "left-out", "warning", notice))
        if len(self.sample) < (selection.samples or 0):
            message = (
                f"The suite asks for {selection.samples:,} samples, and the data has only "
                f"{len(self.sample):,} test images. All of them are used."
            )
            self.notify(Finding("", "", "fewer-images", "note", message))

    def _build(self, everything: Data) -> None:
        """Builds the models for this data. A pretrained one that exists already is kept."""
        suite, wanted = self.suite, self.suite.selection.classes
        self.data = (
            everything if wanted is None else keep_classes(everything, wanted, renumber=True)
        )
        for name, entry in suite.models.items():
            with suite.file.blame(*suite.origins["models", name]):
                if entry.builder and (name not in self._built or self._built[name].model.fit):
                    self._built[name] = BuiltModel(
                        entry.builder, entry.setup, self.data, suite.seed, self.device
                    )

    def _size_from_models(self) -> Resize | None:
        """That of the named model with the largest input, and on a tie the first by name."""
        wishes = [
            (-math.prod(size.size), built.model.published_name, repr(size), size)
            for built in self._built.values()
            if (size := built.image_size)
        ]
        return min(wishes, key=lambda wish: wish[:3])[3] if wishes else None

    def _count_classes(self) -> None:
        suite, counts = self.suite, {}
        with ExitStack() as loans:
            for name, model in self.classifiers(loans).items():
                with suite.file.blame(*suite.origins["models", name]):
                    if (built := self._built.get(name)) and built.setup.check_setup:
                        images = self._examples[:1].repeat(2, 1, 1, 1).to(self.device)
                        if model.classes != self.data.classes:
                            setup_check.require_fitting_head(
                                model.module, images, self.data.classes
                            )
                    counts[name] = model.classes
        for name, count in counts.items():
            first = next(iter(counts))
            self.classes = counts[first]
            if count != self.classes:
                message = f"it has {count} classes, where '{first}' has {self.classes}"
                suite.file.complain(suite.origins["models", name], message)

    def _order_outputs(self, full_names: tuple[str, ...] | None) -> None:
        names, first_label = full_names or self.data.class_names, self.suite.selection.first_label
        for name, built in self._built.items():
            with self.suite.file.blame(*self.suite.origins["models", name]):
                own, is_stated = built.class_names, bool(built.setup.class_names)
                if own and is_stated and self.classes not in (0, len(own)):
                    message = f"found {len(own)} names for {self.classes} outputs"
                    raise InputError(message, option="class_names")
                if own and len(own) == self.classes and not built.model.fit:
                    built.class_order = output_order(own, names, first_label, is_stated=is_stated)

    def _stack(self, name: str) -> tuple[str, tuple[Configured, ...]]:
        """The entry that builds this model, and its defenses in the order that images meet them."""
        layers = self.suite.models[name].layers
        root, inner = (name, ()) if layers.base is None else self._stack(layers.base)
        return root, layers.defenses + inner

    @cached_property
    def _examples(self) -> Tensor:
        """Not taken from the sample, so that a model's key does not depend on `samples`."""
        return self.data.test.take(slice(None, None, 1 + len(self.data.test) // 16))

    def classifiers(self, loans: ExitStack) -> dict[str, Classifier]:
        """The models that could be built, as they are now: before `train`, untrained."""
        found = {}
        for name in self.suite.models:
            root, defenses = self._stack(name)
            with self.suite.file.blame(*self.suite.origins["models", name]):
                if root in self._built:
                    found[name] = self._built[root].classifier(defenses, self._examples, loans)
        return found

    def check_setups(self, store: Store) -> None:
        """Of the models that come with their weights. Training fits the others to their set-up."""
        for name, built in self._built.items():
            if built.setup.check_setup and not built.model.fit:
                with (
                    self.suite.file.blame(*self.suite.origins["models", name]),
                    ExitStack() as loans,
                ):
                    if mistake := self._mistake(name, store, loans):
                        raise InputError(mistake)

    def _mistake(self, name: str, store: Store, loans: ExitStack) -> str | None:
        built = self._built[name]
        model, test = built.classifier((), self._examples, loans), self.data.test
        # A file that hides its layers is taken for a network of the usual cost for each pixel.
        cost = model.profile.multiplications or USUAL_MULTIPLICATIONS * math.prod(test.shape)
        count = (
            CHECK_MULTIPLICATIONS // cost // (setup_check.RANDOM_MODEL_DRAWS if model.random else 1)
        )
        count = min(max(count, FEWEST_CHECKED), MOST_CHECKED)
        rows = np.random.default_rng(0).permutation(len(test))[:count]
        options = dict(built.builder.options).keys()
        keys = {*Setup.key_names()} - options | {"normalize"} & options
        if built.is_as_published:
            keys -= {"normalize", "scale", "size"}
        labelling = Labelling(
            sources=self._sources,
            test=test,
            names=tuple(self.class_names),
            model=name,
            model_names={key: each.class_names for key, each in self._built.items()},
            is_stated=bool(built.setup.class_names),
        )
        subject = setup_check.Subject(
            network=built.model.network,
            adapter=built.adapter,
            order=built.class_order or tuple(range(self.classes)),
            open_keys=frozenset(keys),
            images=test.take(rows).to(self.device),
            labels=torch.tensor(test.labels[rows]),
            labelling=labelling,
            own_size=self._sources.own_size,
            screened=max(6, count // 8),
            one_at_a_time=model.profile.batch_dependent,
            random=model.random,
        )
        key = digest(
            [logic_digest(Path(getfile(each)).read_bytes()) for each in setup_check.LOGIC],
            model_key(built.stack((), self._examples), model.profile, store).digest,
            [subject.images.cpu().numpy(), subject.labels.numpy(), labelling],
            [subject.open_keys, subject.own_size],
        )
        if store.load(key):
            return None
        with seeded(0):
            mistake = setup_check.find_mistake(subject)
        if not mistake:
            store.save(key, Record({}, {}))
        return mistake

    def recall_weights(self, store: Store) -> list[str]:
        """Loads the weights that are cached, and names the models that still need training."""
        return [name for name, built in self._built.items() if not built.recall_weights(store)]

    def training_gradients(self, name: str) -> int:
        return self._built[name].model.fit_gradients

    def train(self, store: Store, progress: Progress) -> None:
        for name, built in self._built.items():
            built.train(store, progress.about(name))

    def contenders(self, store: Store, loans: ExitStack) -> dict[str, Contender]:
        found = {}
        for name, model in self.classifiers(loans).items():
            root, defenses = self._stack(name)
            stack = self._built[root].stack(defenses, self._examples)
            contents = model_key(stack, model.profile, store)
            precision = "float32" if stack.dtype else "its own"
            found[name] = Contender(name, model, defenses, contents, precision)
            if contents.unseen:
                self.notify(not_cached(name, "", contents.unseen))
        self.suite.file.stop_on_problems()
        return found

    @property
    def class_names(self) -> list[str]:
        names, first = (
            list(self.data.class_names or ())[: self.classes],
            self.suite.selection.first_label,
        )
        return names + [str(label + first) for label in range(len(names), self.classes)]


def not_cached(model: str, attack: str, reason: str) -> Finding:
    message = (
        f"Results of '{attack or model}' are not reused from the cache, since {reason}. "
        "Every run computes them again."
    )
    return Finding(model, attack, "not-cached", "note", message)
