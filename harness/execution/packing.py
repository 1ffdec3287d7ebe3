"""Turns a run's models and its own Python files into bytes for workers, and opens them there."""

import copy
import io
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cloudpickle
from torch import nn
from torch.nn.utils.parametrize import is_parametrized

from harness.components.local_code import local_modules
from harness.models.classifier import Classifier


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        # Such a layer, as from spectral_norm, refuses to be pickled because its class is made anew.
        if isinstance(value, nn.Module) and is_parametrized(value):
            return object.__new__, (type(value),), vars(value)
        return super().reducer_override(value)


def send_local_code_by_value() -> None:
    """So that workers need not run a suite's files, which may read others as they are imported."""
    for module in local_modules():
        cloudpickle.register_pickle_by_value(module)


def packed(value: Any) -> bytes:
    if isinstance(value, Classifier) and value.device.type != "cpu":
        value = copy.deepcopy(value).cpu()
    _Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


@contextmanager
def importable(sources: dict[str, bytes]) -> Iterator[None]:
    """For what still names a suite's file, such as an import inside a function.

    Nothing stays behind, since the next run's files may have the same names.
    """
    with tempfile.TemporaryDirectory(prefix="harness-") as folder:
        for name, source in sources.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(source)
        sys.path.insert(0, folder)  # Ahead of any older copy in the worker's own folder.
        try:
            yield
        finally:
            sys.path.remove(folder)
            sys.path_importer_cache.pop(folder, None)
            tops = {Path(name).parts[0].removesuffix(".py") for name in sources}
            for name in [name for name in list(sys.modules) if name.partition(".")[0] in tops]:
                origin = vars(sys.modules[name])
                if folder in str(origin.get("__file__") or origin.get("__path__")):
                    del sys.modules[name]
