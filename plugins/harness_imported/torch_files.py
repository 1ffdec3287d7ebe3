"""Models that torch saved whole, with their code: TorchScript and torch.export."""

import io
from collections.abc import Iterator
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.export.passes import move_to_device_pass

from harness import Data, ExistingPath, InputError, Model
from harness.search import Classifier
from harness_imported.loading import loading
from harness_imported.shapes import in_accepted_batches, require_shape
from harness_models.api import Normalization, normalizer

CPU = torch.device("cpu")


def torchscript(data: Data, *, path: ExistingPath, normalize: Normalization | None = None) -> Model:
    """A file from torch.jit.save. It holds code, which runs."""
    with loading(path, "path", "Expected a file from torch.jit.save; a state dict needs `python`"):
        network = Scripted(path.read_bytes())
    return Model(network, normalizer(normalize, data))


def torch_export(
    data: Data, *, path: ExistingPath, normalize: Normalization | None = None
) -> Model:
    """A file from torch.export.save, for any batch size. It holds code, which runs."""
    with loading(path, "path", "Expected a file from torch.export.save"):
        network = Exported(path.read_bytes())
    return Model(network, normalizer(normalize, data))


class Loaded(nn.Module):
    """These modules cannot be pickled, so a worker gets the file's content and loads it again.

    So does each device, since `.to` moves no constants, and a frozen model's weights are constants.
    """

    # The fast path records a pass over a batch of this size.
    traced_batch = 2

    def __init__(self, saved: bytes) -> None:
        super().__init__()
        self._saved = saved
        self._by_device: dict[torch.device, nn.Module] = {}

    def __reduce__(self) -> tuple[type[Self], tuple[bytes]]:
        return type(self), (self._saved,)

    def _load(self, device: torch.device) -> nn.Module:
        raise NotImplementedError

    def _on(self, device: torch.device) -> nn.Module:
        if device not in self._by_device:
            self._by_device[device] = self._load(device).float()
            for weight in self._by_device[device].parameters():
                weight.requires_grad_(False)
        return self._by_device[device]


class Scripted(Loaded):
    def __init__(self, saved: bytes) -> None:
        super().__init__(saved)
        self.program = self._on(CPU)

    def children(self) -> Iterator[nn.Module]:
        """None, so that `.to` leaves the CPU's program where it is. `modules` still lists it."""
        return iter(())

    def _load(self, device: torch.device) -> nn.Module:
        program: nn.Module = torch.jit.load(io.BytesIO(self._saved), map_location=device)
        return program.eval()

    def forward(self, images: Tensor) -> Any:
        return self._on(images.device)(images)


class Exported(Loaded):
    """An exported program, which by itself refuses other batch sizes and any change of mode."""

    def __init__(self, saved: bytes) -> None:
        super().__init__(saved)
        program = self._exported(CPU)
        names = program.graph_signature.user_inputs
        if len(names) != 1:
            raise InputError(f"expected a model with one input, found {len(names)}", option="path")
        example = next(node for node in program.graph.nodes if node.name == names[0]).meta["val"]
        batch, *sizes = example.shape
        self.image_shape = [size if isinstance(size, int) else None for size in sizes]
        self.least, self.most = _batch_range(batch, program)
        self.traced_batch = max(self.least, min(2, self.most or 2))
        self.program = self._by_device[CPU] = program.module()

    def _load(self, device: torch.device) -> nn.Module:
        return self._exported(device).module()

    def _exported(self, device: torch.device) -> torch.export.ExportedProgram:
        """Its operators name a device too."""
        return move_to_device_pass(torch.export.load(io.BytesIO(self._saved)), device)

    def train(self, mode: bool = True) -> Self:
        return self

    def forward(self, images: Tensor) -> Tensor:
        require_shape(images.shape[1:], self.image_shape)
        as_rows = Classifier(self._on(images.device), device=images.device)
        if len(images) == self.traced_batch:
            return as_rows.forward(images)
        return in_accepted_batches(as_rows, images, self.least, self.most)


def _batch_range(batch: Any, program: torch.export.ExportedProgram) -> tuple[int, int | None]:
    if isinstance(batch, int):
        return batch, batch
    allowed = program.range_constraints[batch.node.expr]
    return int(allowed.lower), int(allowed.upper) if allowed.upper < 2**31 else None
