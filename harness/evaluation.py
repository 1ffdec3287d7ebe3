"""One call from a notebook, with no suite."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from harness.components.registry import Registry
from harness.output.results import Results
from harness.runner import run


def evaluate(
    model: nn.Module,
    images: Any,
    labels: Any = None,
    *,
    eps: float | str | Sequence[float | str],
    norm: str = "linf",
    target: str | None = None,
    attacks: Sequence[str] | Mapping[str, Any] | None = None,
    normalize: Mapping[str, Any] | None = None,
    samples: int | None = None,
    layout: str | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    progress: bool = True,
) -> Results:
    """Runs `attacks`, or the default one, on a model that is then left as it was found.

    `images` is an array or tensor of pixels with `labels`, or a torch Dataset without them. The
    other arguments mean what they do in a suite. The output goes to `out`, or to a new temporary
    folder; the result's `folder` says where.
    """
    (source,), (builder,) = map(Registry().defaults, ("source_for_objects", "builder_for_objects"))
    data = images if labels is None else (images, labels)
    suite = {
        "name": type(model).__name__,
        "seed": seed,
        "data": {
            "use": source,
            "factory": lambda: data,
            "layout": layout,
            "samples": samples,
            "select": "random" if samples else "first",
        },
        "models": {"model": {"use": builder, "factory": lambda: model, "normalize": normalize}},
        "threats": {norm: {"norm": norm, "eps": eps, "target": target}},
        "attacks": attacks,
    }
    return run(suite, out=out or tempfile.mkdtemp(prefix="harness-"), progress=progress)
