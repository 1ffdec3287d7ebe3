"""A model as the suite names it, with the key of its results."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

from harness.components.configured import Configured
from harness.models.classifier import Classifier, Profile
from harness.models.keys import model_key
from harness.planning.assemblies import Assembly
from harness.storage.contents import Contents
from harness.storage.store import Store


@dataclass(frozen=True, eq=False)
class KeyedModel:
    name: str
    load: Callable[[], Classifier]
    profile: Profile
    defenses: tuple[Configured, ...]
    contents: Contents
    precision: str
    # Its rule for rejecting, with the threshold that holds.
    reject: dict[str, Any] | None
    # Of the network alone. None where the key cannot see all of the model.
    weights_digest: str | None
    # The entry whose weights it has, if they are in memory only while they are used.
    checkpoint: str | None = None
    # The models of one curve have the same code, and so about the same cost.
    curve: str | None = None

    @classmethod
    def of(cls, name: str, assembly: Assembly, store: Store) -> Self:
        model, defenses, stack, reject, weights = assembly
        contents = replace(model_key(stack, model.profile, store), modules=())
        precision = "float32" if stack.dtype else "its own"
        weights = None if contents.unseen else weights
        return cls(
            name, lambda: model, model.profile, defenses, contents, precision, reject, weights
        )

    @property
    def classifier(self) -> Classifier:
        """Ready for attacks. That of a checkpoint is valid until another one is asked for."""
        return self.load()

    @property
    def fingerprint(self) -> str:
        return self.contents.digest
