"""A model under test: trains it, stacks its defenses, and holds it ready for attacks."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from harness.components.configured import Configured
from harness.components.progress import Progress
from harness.models.batches import is_out_of_memory
from harness.models.building import BuiltModel
from harness.models.classifier import Classifier, Profile
from harness.models.declarations import Fitting, defense_traits
from harness.models.devices import kind_of
from harness.models.eval_mode import in_eval_mode
from harness.models.inspection import inspected
from harness.records.errors import InputError, describe
from harness.records.outcomes import Record
from harness.storage.code_fingerprint import library_digest
from harness.storage.contents import Contents, contents_of
from harness.storage.fingerprint import digest
from harness.storage.reads import Reads, are_current, noting_reads, of_files
from harness.storage.seeds import derive_seed, seeded
from harness.storage.store import Store


@dataclass(frozen=True)
class Stack:
    """A model behind its defenses: what it held before any pass, and what the first ones read."""

    module: nn.Module
    contents: Contents
    profile: Profile
    # None for a model that casts its input itself, and so keeps its own precision.
    dtype: torch.dtype | None
    reads: Reads
    # The digest of the images of those passes.
    examples: str


class Subject:
    """One built model on the suite's pixels, shared by every entry that takes it with `from`.

    It holds the weights, which training changes, and what passes over `examples` have shown.
    """

    def __init__(self, built: BuiltModel, examples: Tensor, device: torch.device) -> None:
        self.built, self.model, self.adapter = (
            built,
            built.model,
            built.adapter_for(tuple(examples.shape[1:])),
        )
        self._data, self.examples, self.seed = built.data, examples, built.seed
        self._device = device
        self.module = self.adapter.around(self.model.network)
        # It is keyed before any pass can change it. Of the data, only the training images count.
        training = {id(self._data): self._data.train} if self.model.fit else {}
        self._as_built = contents_of(self.module, self.model.fit, known=training)
        self._network = contents_of(self.model.network).digest
        self._trained: str | None = None
        self._stacks: dict[tuple[Configured, ...], Stack] = {}

    @cached_property
    def _training_key(self) -> str:
        machine = kind_of(self._device), library_digest("torch")
        return digest(self._as_built.digest, self._data.train, self.seed, *machine)

    @property
    def weights_digest(self) -> str | None:
        """Of the network alone, whatever images it meets. None while it is still to be trained."""
        return self._trained if self.model.fit else self._network

    def recall_weights(self, store: Store) -> bool:
        """Loads the trained weights if the store has them. Says whether the model is ready."""
        if self.model.fit is None:
            return True
        record = store.load_weights(self._training_key)
        if record is None or not are_current(record.facts["reads"]):
            return False
        self._take(record)
        return True

    def train(self, store: Store, progress: Progress) -> None:
        if self.model.fit is None:
            return
        key = self._training_key
        # A value that the model read once and remembered is not read again in training.
        reads = {
            name: each for stack in self._stacks.values() for name, each in stack.reads.items()
        }
        with store.training_lock(key):
            if self.recall_weights(store):
                return
            self.module.to(self._device)
            with seeded(derive_seed(self.seed, "train")), torch.enable_grad(), noting_reads(reads):
                self.model.fit(Fitting(progress, store.checkpoints(key), self.module))
            state = self.model.network.state_dict()
            weights = {name: each.cpu().numpy() for name, each in state.items()}
            record = Record(weights, {"reads": reads | of_files(self._as_built.files)})
            store.save_weights(key, record)
            # Fresh weights take the same way as cached ones, so that memory layouts match too.
            self._take(record)

    def _take(self, record: Record) -> None:
        network: Any = self.model.network
        network.to(memory_format=torch.contiguous_format)
        network.load_state_dict({name: torch.tensor(each) for name, each in record.arrays.items()})
        self._trained = digest(sorted(record.arrays.items()))
        self._stacks.clear()

    def classifier(
        self,
        defenses: tuple[Configured, ...],
        restore: ExitStack,
        class_order: tuple[int, ...] | None = None,
        *,
        last_rejects: bool = False,
        guarded: Stack | None = None,
    ) -> Classifier:
        """The model behind `defenses`, which images meet in order. `restore` ends its eval mode.

        With `last_rejects` its last output, in that order, is no class. `guarded` is that model
        with a rejection around it.
        """
        undefended = None
        if defenses:
            undefended = self.classifier((), restore, class_order, last_rejects=last_rejects)
        stack = guarded or self.stack(defenses)
        model = self.ready(stack.module, stack.contents, stack.dtype, restore)
        if guarded and class_order:
            class_order = (*class_order, len(class_order))
        profile = replace(stack.profile, class_order=class_order)
        if last_rejects:
            profile = replace(profile, classes=profile.classes - 1, rejects=True)
        return model.but(profile=profile, undefended=undefended, cost=(undefended or model).cost)

    def stack(self, defenses: tuple[Configured, ...]) -> Stack:
        if defenses not in self._stacks:
            module = self.stack(()).module if defenses else self.module
            with seeded(derive_seed(self.seed, "defend")):
                for each in reversed(defenses):
                    module = each.make(nn.Module, module)
            contents = contents_of(module, known={id(self.module): (self._as_built, self._trained)})
            stack = self._inspected(module, contents)
            if any(defense_traits(each).random for each in defenses):
                stack = replace(stack, profile=replace(stack.profile, random=True))
            self._stacks[defenses] = stack
        return self._stacks[defenses]

    def ready(
        self, module: nn.Module, contents: Contents, dtype: torch.dtype | None, restore: ExitStack
    ) -> Classifier:
        restore.enter_context(in_eval_mode(module, self._device, dtype))
        held = set(module.modules())
        for hidden in (*self._as_built.modules, *contents.modules):  # In a closure or a global.
            if hidden not in held:
                restore.enter_context(in_eval_mode(hidden))
                held |= set(hidden.modules())
        path, profile = self.path_in(module), Profile(classes=self.built.expected_outputs)
        return Classifier(module, network_path=path, device=self._device, profile=profile)

    def path_in(self, module: nn.Module) -> str:
        """Of the network."""
        return next((n for n, part in module.named_modules() if part is self.model.network), "")

    @property
    def reject_place(self) -> int | None:
        """Of the output that means "reject", counted from the first."""
        if (place := self.built.reject_output) is None:
            return None
        width = self.stack(()).profile.classes
        if place >= width:
            message = f"the model has {width} outputs, which count from 0, so none is {place}"
            raise InputError(message, option="reject")
        if self.model.fit and place % width != width - 1:
            message = f"training gives output {place} to a class of the data. Use the last one"
            raise InputError(message, option="reject")
        return place % width

    def _inspected(self, module: nn.Module, contents: Contents) -> Stack:
        examples = self.examples

        def attempt(dtype: torch.dtype | None) -> Stack:
            with ExitStack() as restore, noting_reads(reads := Reads()):
                profile = inspected(self.ready(module, contents, dtype, restore), examples).profile
            return Stack(module, contents, profile, dtype, reads, digest(examples.numpy()))

        # Defenses are made on the model as it is held, which may have been widened already.
        if module is not self.module and self.stack(()).dtype is None:
            return attempt(None)
        try:
            return attempt(torch.float32)
        except InputError:
            raise
        except Exception as error:
            shape = "×".join(map(str, examples.shape[1:]))
            if is_out_of_memory(error):
                raise InputError(f"memory is too short for this model on {shape} images") from error
            if any(each.dtype != torch.float32 for each in module.parameters()):
                with suppress(Exception):
                    return attempt(None)
            with ExitStack() as restore:
                cause = _cause(self.ready(module, contents, torch.float32, restore), examples[:2])
            raise InputError(
                f"the model fails on the data's images, of shape {shape}, in float32: "
                f"{describe(error)}{cause}"
            ) from error


OTHER_INPUTS: dict[str, Callable[[Tensor], Tensor]] = {
    "It takes each image as one flat row: put nn.Flatten() in front of it": lambda x: x.flatten(1),
    "It takes three channels: set `channels: 3` on a folder or a CSV file, or repeat the grey "
    "channel in the model": lambda x: x.expand(-1, 3, -1, -1),
    "It takes one channel: set `channels: 1` on a folder or a CSV file": lambda x: x[:, :1],
    "It takes the channels last: start it with images.permute(0, 2, 3, 1)": lambda x: x.movedim(
        1, 3
    ),
}


def _cause(model: Classifier, images: Tensor) -> str:
    """Names the form of input that the network does take, if it is a usual one."""
    network = Classifier(model.network, device=model.device)
    with suppress(Exception), seeded(0):
        model.predict(images)
        return ". It then took two images, so it failed for a moment or refuses larger batches"
    for cause, reshaped in OTHER_INPUTS.items():
        with suppress(Exception), seeded(0):
            if (other := reshaped(images)).shape != images.shape:
                network.predict(other)
                return f". {cause}"
    return ". If it takes images of another size, give the model its `size`"
