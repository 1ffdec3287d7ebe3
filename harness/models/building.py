"""Builds the suite's models, trains those that need it, and stacks their defenses."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from harness.batches import is_out_of_memory
from harness.components.configured import Configured
from harness.data.splits import Data
from harness.devices import kind_of
from harness.errors import InputError, describe
from harness.models.classifier import Classifier, Profile
from harness.models.declarations import Fitting, Model
from harness.models.inspection import inspected
from harness.models.lending import borrowed
from harness.progress import Progress
from harness.seeds import derive_seed, seeded
from harness.storage.code_fingerprint import library_digest, origin_digest
from harness.storage.fingerprint import digest
from harness.storage.store import Store


class BuiltModel:
    """One builder's model, shared by every entry that takes it with `from`."""

    def __init__(self, builder: Configured, data: Data, seed: int, device: torch.device) -> None:
        self.builder, self._data, self._seed, self._device = builder, data, seed, device
        with seeded(derive_seed(seed, "build")):
            built = builder.make(nn.Module | Model, data)
        self.model = built if isinstance(built, Model) else Model(built)
        if not isinstance(self.model.network, nn.Module):
            raise InputError(f"expected a torch.nn.Module, found {type(self.model.network)}")
        if self.model.fit:
            data.train  # noqa: B018 (a missing training split is bad input, to be found now)
        self._profiles: dict[tuple[Configured, ...], Profile] = {}
        parts = self.model.preprocess, self.model.network
        self.module = parts[1] if parts[0] is None else nn.Sequential(parts[0], parts[1])

    @cached_property
    def _training_key(self) -> str:
        start = weights_digest(self.module)
        machine = kind_of(self._device), library_digest("torch")
        return digest(self.builder, start, self._data.train, self._seed, *machine)

    def recall_weights(self, store: Store) -> bool:
        """Loads the trained weights if the store has them. Says whether the model is ready."""
        if self.model.fit is None:
            return True
        weights = store.load_weights(self._training_key)
        if weights is not None:
            self._profiles.clear()
            network: Any = self.model.network
            network.to(memory_format=torch.contiguous_format)
            network.load_state_dict({name: torch.tensor(each) for name, each in weights.items()})
        return weights is not None

    def train(self, store: Store, progress: Progress) -> None:
        if self.model.fit is None:
            return
        key = self._training_key
        with store.training_lock(key):
            if self.recall_weights(store):
                return
            self.module.to(self._device)
            with seeded(derive_seed(self._seed, "train")), torch.enable_grad():
                self.model.fit(Fitting(progress, store.checkpoints(key)))
            weights = self.model.network.state_dict()
            store.save_weights(key, {name: each.cpu().numpy() for name, each in weights.items()})
            # Fresh weights take the same way as cached ones, so that memory layouts match too.
            self.recall_weights(store)

    def classifier(
        self, defenses: tuple[Configured, ...], examples: Tensor, loans: ExitStack
    ) -> Classifier:
        """The model behind `defenses`, which images meet in order; lent until `loans` ends."""
        module = self.module
        with seeded(derive_seed(self._seed, "defend")):
            for each in reversed(defenses):
                module = each.make(nn.Module, module)
        undefended = self.classifier((), examples, loans) if defenses else None
        loans.enter_context(borrowed(module, self._device))
        path = next((n for n, part in module.named_modules() if part is self.model.network), "")
        model = Classifier(module, network_path=path, device=self._device, undefended=undefended)
        try:
            if defenses not in self._profiles:
                self._profiles[defenses] = inspected(model, examples).profile
            return model.but(profile=self._profiles[defenses])
        except InputError:
            raise
        except Exception as error:
            shape = "×".join(map(str, examples.shape[1:]))
            if is_out_of_memory(error):
                raise InputError(f"memory is too short for this model on {shape} images") from error
            raise InputError(
                f"the model fails on the data's images, of shape {shape}, in float32: "
                + describe(error)
            ) from error


def weights_digest(module: nn.Module) -> str:
    tensors = [*module.named_parameters(), *module.named_buffers()]
    return digest([(name, digest(each.detach().cpu().double().numpy())) for name, each in tensors])


def model_digest(model: Classifier, components: Sequence[Configured]) -> str:
    """Covers the weights, the behaviour, and the source of the builder, defenses and layers."""
    kinds = {type(part) for part in model.module.modules()}
    sources = set(map(origin_digest, kinds))
    settings = [
        {name: value for name, value in vars(part).items() if isinstance(value, int | float | str)}
        for part in model.module.modules()
    ]
    return digest(
        components, weights_digest(model.module), model.profile.behaviour, sources, settings
    )
