"""ONNX files, run by ONNX Runtime on the CPU, with gradients from a conversion to torch."""

import tempfile
import warnings
import weakref
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from harness import Data, ExistingPath, InputError, Model, describe, require, unknown
from harness_attacks.api import CaptureError, differentiable, is_capturing
from harness_imported.arrays import Layout, as_rows, flattened
from harness_imported.loading import loading
from harness_imported.shapes import in_accepted_batches, require_shape
from harness_models.api import Normalization, normalizer

FLOATS = {
    "tensor(float)": torch.float32,
    "tensor(double)": torch.float64,
    "tensor(float16)": torch.float16,
}
BYTES = "tensor(uint8)"
PROBES = 10


def onnx_model(
    data: Data,
    *,
    path: ExistingPath,
    layout: Layout | None = None,
    output: str | None = None,
    normalize: Normalization | None = None,
) -> Model:
    """An ONNX file with one input, for any batch size."""
    file = Opened(path)
    inputs = file.session.get_inputs()
    if len(inputs) != 1 or inputs[0].type not in (*FLOATS, BYTES):
        found = ", ".join(f"{each.name}: {each.type}" for each in inputs)
        raise InputError(f"expected one input of floats or bytes, found {found}", option="path")
    network = OnnxNetwork(file, _scores_name(file.session, output), layout)
    return Model(network, normalizer(normalize, data), scale=network.white)


class OnnxNetwork(nn.Module):
    """ONNX Runtime gives every value. A converted copy that agrees with it gives the gradient."""

    def __init__(self, file: "Opened", scores: str, layout: Layout | None) -> None:
        super().__init__()
        self.file, self.scores, self.layout = file, scores, layout
        (given,) = file.session.get_inputs()
        self.input, self.element = given.name, given.type
        shape: list[Any] = given.shape or [None] * 4
        batch, self.image_shape = shape[0], shape[1:]
        self.batch = batch if isinstance(batch, int) else None
        self.white = 255 if self.element == BYTES else 1

    def forward(self, images: Tensor) -> Tensor:
        pixels = images.cpu()
        outputs = self._outputs(self.file.session, pixels.detach())
        if pixels.requires_grad and torch.is_grad_enabled() and (twin := self._twin(pixels)):
            similar = twin(pixels)
            outputs = outputs + (similar - similar.detach()).nan_to_num(0)
        return outputs.to(images.device)

    def _outputs(self, session: Any, images: Tensor) -> Tensor:
        def one_batch(batch: Tensor) -> Tensor:
            fed = batch.round().byte() if self.element == BYTES else batch.to(FLOATS[self.element])
            if is_capturing():
                outputs: Tensor = self.file.in_torch(self.scores)(fed)
                return outputs.float().reshape(len(batch), -1)
            return as_rows(session.run([self.scores], {self.input: fed.numpy()})[0])

        arranged = _arranged(images, self.image_shape, self.layout)
        require_shape(arranged.shape[1:], self.image_shape)
        return in_accepted_batches(one_batch, arranged, self.batch or 1, self.batch)

    def _twin(self, images: Tensor) -> nn.Module | None:
        """It is checked on noise, so that it is the same in every process."""
        if (shape := images.shape[1:]) not in self.file.twins:
            noise = torch.rand(PROBES, *shape, generator=torch.Generator().manual_seed(0))
            try:
                reference = partial(self._outputs, self.file.with_exact_sums())
                self.file.twins[shape] = differentiable(reference, self.white * noise)
            except CaptureError as error:
                self.file.twins[shape] = None
                warnings.warn(f"{self.file.name} has no gradient: {error}", stacklevel=1)
        return self.file.twins[shape]


class Opened:
    """A session cannot be pickled, so a worker gets the files and opens them again."""

    def __init__(self, path: Path) -> None:
        require("onnxruntime", "onnxruntime>=1.18")
        with loading(path, "path"):
            self.session = _session(path)
        graph = path.read_bytes()
        # Weights may lie beside the graph, in files that it names.
        beside = (each for each in sorted(path.parent.iterdir()) if each.is_file())
        files = {each.name: each.read_bytes() for each in beside if bytes(Path(each.name)) in graph}
        self.name, self._files = path.name, files | {path.name: graph}
        # Made when they are first needed: by the shape of the images, and by output.
        self.twins: dict[torch.Size, nn.Module | None] = {}
        self._converted: dict[str, nn.Module | str] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, (self.name, self._files)

    def with_exact_sums(self) -> Any:
        """A session whose int8 sums do not overflow, as by default they do on many processors."""
        with _folder_of(self._files) as folder:
            return _session(Path(folder, self.name), exact_sums=True)

    def in_torch(self, output: str) -> nn.Module:
        if output not in self._converted:
            try:
                require("onnx2pytorch", "onnx2pytorch>=0.6")
                from harness_imported.onnx_conversion import converted

                with _folder_of(self._files) as folder:
                    self._converted[output] = converted(Path(folder, self.name), output)
            except Exception as error:
                self._converted[output] = describe(error).strip().partition("\n")[0]
        if isinstance(found := self._converted[output], str):
            raise CaptureError(f"it cannot be converted to torch: {found}")
        return found


def _session(path: Path, exact_sums: bool = False) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its idle threads would spin on the cores that the attack's own steps need.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if exact_sums:
        options.add_session_config_entry("session.x64quantprecision", "1")
        options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def _folder_of(files: dict[str, bytes]) -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix="harness-")
    for each, content in files.items():
        Path(folder.name, each).write_bytes(content)
    return folder


def _reopened(name: str, files: dict[str, bytes]) -> Opened:
    folder = _folder_of(files)
    opened = Opened(Path(folder.name, name))
    weakref.finalize(opened, folder.cleanup)
    return opened


def _scores_name(session: Any, wanted: str | None) -> str:
    names: list[str] = [each.name for each in session.get_outputs() if each.type in FLOATS]
    if not names:
        raise InputError(
            "the model has no output of class scores. If it came from skl2onnx, convert it with "
            "the option zipmap=False",
            option="path",
        )
    every = [each.name for each in session.get_outputs()]
    if wanted and wanted not in every and wanted.isdecimal() and int(wanted) < len(every):
        wanted = every[int(wanted)]
    if wanted is None and len(names) > 1 and "logits" not in names:
        raise InputError(f"set `output` to the class scores: {' or '.join(names)}", option="output")
    if wanted is not None and wanted not in names:
        raise InputError(unknown("output", wanted, names), option="output")
    return wanted or ("logits" if "logits" in names else names[0])


def _arranged(images: Tensor, image_shape: list[Any], layout: Layout | None) -> Tensor:
    """Channels go last if `layout` says so, or if only the file's last size matches their count."""
    channels = images.shape[1]
    if len(image_shape) == 1:
        return flattened(images, layout)
    if len(image_shape) == 2:
        return images.squeeze(1)
    is_last = layout == "nhwc" if layout else image_shape[-1] == channels != image_shape[0]
    return images.movedim(1, -1) if is_last else images
