"""Models that torch saved whole, with their code: TorchScript and torch.export."""

import io
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.export.passes import move_to_device_pass

from harness import Classifier, Data, ExistingPath, InputError, Model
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
    """These modules cannot be pickled, so a worker gets the file's content and loads it again."""

    def __init__(self, saved: bytes) -> None:
        super().__init__()
        self._saved = saved

    def __reduce__(self) -> tuple[type[Self], tuple[bytes]]:
        return type(self), (self._saved,)


class Scripted(Loaded):
    def __init__(self, saved: bytes) -> None:
        super().__init__(saved)
        self.program = torch.jit.load(io.BytesIO(saved), map_location="cpu").eval()

    def forward(self, images: Tensor) -> Any:
        return self.program(images)


class Exported(Loaded):
    """An exported program, which by itself refuses other batch sizes and any change of mode."""

    def __init__(self, saved: bytes) -> None:
        super().__init__(saved)
        program = self._load(CPU)
        names = program.graph_signature.user_inputs
        if len(names) != 1:
            raise InputError(f"expected a model with one input, found {len(names)}", option="path")
        example = next(node for node in program.graph.nodes if node.name == names[0]).meta["val"]
        batch, *sizes = example.shape
        self.image_shape = [size if isinstance(size, int) else None for size in sizes]
        self.least, self.most = _batch_range(batch, program)
        self.program = program.module()
        self._by_device = {CPU: self.program}

    def _load(self, device: torch.device) -> torch.export.ExportedProgram:
        """Its constants and operators name a device too, which `.to` would not change."""
        return move_to_device_pass(torch.export.load(io.BytesIO(self._saved)), device)

    def train(self, mode: bool = True) -> Self:
        return self

    def forward(self, images: Tensor) -> Tensor:
        require_shape(images.shape[1:], self.image_shape)
        if (device := images.device) not in self._by_device:
            self._by_device[device] = self._load(device).module().requires_grad_(False)
        as_rows = Classifier(self._by_device[device], device=device)
        return in_accepted_batches(as_rows, images, self.least, self.most)


def _batch_range(batch: Any, program: torch.export.ExportedProgram) -> tuple[int, int | None]:
    if isinstance(batch, int):
        return batch, batch
    allowed = program.range_constraints[batch.node.expr]
    return int(allowed.lower), int(allowed.upper) if allowed.upper < 2**31 else None
