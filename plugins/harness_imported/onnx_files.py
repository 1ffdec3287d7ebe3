"""ONNX files, run by ONNX Runtime on the CPU."""

import tempfile
import weakref
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from harness import Data, ExistingPath, InputError, Model, require, unknown
from harness_imported.arrays import Layout, WithoutGradient, as_rows, flattened
from harness_imported.loading import loading
from harness_imported.shapes import in_accepted_batches, require_shape
from harness_models.api import Normalization, normalizer

FLOATS = {
    "tensor(float)": torch.float32,
    "tensor(double)": torch.float64,
    "tensor(float16)": torch.float16,
}
BYTES = "tensor(uint8)"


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
    name, element, scores = inputs[0].name, inputs[0].type, _scores_name(file.session, output)
    batch, *image_shape = inputs[0].shape or [None] * 4
    fixed = batch if isinstance(batch, int) else None

    def one_batch(images: Tensor) -> Tensor:
        fed = images.round().byte() if element == BYTES else images.to(FLOATS[element])
        return as_rows(file.session.run([scores], {name: fed.numpy()})[0])

    def outputs(images: Tensor) -> Tensor:
        arranged = _arranged(images, image_shape, layout)
        require_shape(arranged.shape[1:], image_shape)
        return in_accepted_batches(one_batch, arranged, fixed or 1, fixed)

    white = 255 if element == BYTES else 1
    return Model(WithoutGradient(outputs), normalizer(normalize, data), scale=white)


class Opened:
    """A session cannot be pickled, so a worker gets the files and opens them again."""

    def __init__(self, path: Path) -> None:
        require("onnxruntime", "onnxruntime>=1.18")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        # Its idle threads would spin on the cores that the attack's own steps need.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        with loading(path, "path"):
            self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        graph = path.read_bytes()
        # Weights may lie beside the graph, in files that it names.
        beside = (each for each in sorted(path.parent.iterdir()) if each.is_file())
        files = {each.name: each.read_bytes() for each in beside if bytes(Path(each.name)) in graph}
        self._saved = path.name, files | {path.name: graph}

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, self._saved


def _reopened(name: str, files: dict[str, bytes]) -> Opened:
    folder = tempfile.TemporaryDirectory(prefix="harness-")
    for each, content in files.items():
        Path(folder.name, each).write_bytes(content)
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
