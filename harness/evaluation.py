"""One call from a notebook, with no suite."""

import copy
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.components.registry import Registry
from harness.output.results import Results
from harness.runner import run


def evaluate(
    model: Callable[..., Any],
    images: Any,
    labels: Any = None,
    *,
    eps: float | str | Sequence[float | str],
    norm: str = "linf",
    target: str | None = None,
    attacks: Sequence[str] | Mapping[str, Any] | None = None,
    normalize: Mapping[str, Any] | None = None,
    weights: str | Path | None = None,
    weights_key: str | None = None,
    scale: float | None = None,
    channel_order: str = "rgb",
    size: int | tuple[int, int] | None = None,
    output: int | str | None = None,
    class_names: Sequence[str | int] | None = None,
    check_setup: bool = True,
    first_label: int = 0,
    samples: int | None = None,
    layout: str | None = None,
    image_key: str | None = None,
    label_key: str | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    device: str = "auto",
    progress: bool = True,
) -> Results:
    """Runs `attacks`, or the default one, on a model that is then left as it was found.

    The model is a torch module or a function. With `weights`, a copy of it gets them.
    `images` is an array or tensor of pixels with `labels`, or a torch Dataset without them. The
    other arguments mean what they do in a suite. The output goes to `out`, or to a new temporary
    folder; the result's `folder` says where.
    """
    (source,), (builder,) = map(Registry().defaults, ("source_for_objects", "builder_for_objects"))
    data = images if labels is None else (images, labels)
    entry = {
        "use": builder,
        "factory": lambda: copy.deepcopy(model) if weights else model,
        "normalize": normalize,
        "weights": weights,
        "weights_key": weights_key,
        "scale": scale,
        "channel_order": channel_order,
        "size": size,
        "output": output,
        "class_names": class_names,
        "check_setup": check_setup,
    }
    suite = {
        "name": getattr(model, "__name__", type(model).__name__),
        "seed": seed,
        "data": {
            "use": source,
            "factory": lambda: data,
            "layout": layout,
            "image_key": image_key,
            "label_key": label_key,
            "first_label": first_label,
            "samples": samples,
            "select": "random" if samples else "first",
        },
        "models": {"model": entry},
        "threats": {norm: {"norm": norm, "eps": eps, "target": target}},
        "attacks": attacks,
    }
    return run(
        suite, out=out or tempfile.mkdtemp(prefix="harness-"), device=device, progress=progress
    )
