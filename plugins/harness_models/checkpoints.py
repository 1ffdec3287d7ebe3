"""The state of training, from which an interrupted run goes on."""

import pickle
import time
import zipfile
from pathlib import Path

import torch
from torch import Tensor, nn

# Within a long epoch.
SECONDS_BETWEEN = 600

# The rows of each batch of the current epoch.
Order = tuple[Tensor, ...]


class Checkpoint:
    def __init__(
        self, path: Path | None, module: nn.Module, optimizer: torch.optim.Optimizer
    ) -> None:
        self._path, self._module, self._optimizer = path, module, optimizer
        self._device = next(module.parameters()).device
        self._saved_at = time.monotonic()

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._saved_at > SECONDS_BETWEEN

    def save(self, step: int, order: Order) -> None:
        if self._path is None:
            return
        gpus = torch.cuda.get_rng_state_all() if self._device.type == "cuda" else []
        parts = self._module.state_dict(), self._optimizer.state_dict()
        partial = self._path.with_suffix(".partial")
        with partial.open("wb") as file:
            try:
                torch.save((step, order, *parts, torch.get_rng_state(), gpus), file)
            except RuntimeError as error:  # torch reports a full disk as a fault in its archive.
                raise error.__context__ or error from None
        partial.replace(self._path)
        self._saved_at = time.monotonic()

    def restore(self) -> tuple[int, Order]:
        """The step to go on from, and the order of its epoch."""
        if self._path is None:
            return 0, ()
        try:
            with zipfile.ZipFile(self._path) as archive:
                if archive.testzip():  # torch does not check its own checksums.
                    return 0, ()
            saved = torch.load(self._path, "cpu", weights_only=True)
        except (OSError, EOFError, RuntimeError, pickle.UnpicklingError, zipfile.BadZipFile):
            return 0, ()
        step, order, weights, moments, cpu, gpus = saved
        self._module.load_state_dict(weights)
        self._optimizer.load_state_dict(moments)
        torch.set_rng_state(cpu)
        torch.cuda.set_rng_state_all(gpus)
        return step, order
