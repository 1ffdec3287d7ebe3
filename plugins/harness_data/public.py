"""Finds the files of a public set under its root, and downloads them if they are not there."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from harness import InputError, cache_folder, describe

Found = TypeVar("Found")


def root_or_default(root: Path | None) -> Path:
    return root or cache_folder() / "data"


def first_existing(root: Path, *names: str) -> Path | None:
    return next((root / name for name in names if (root / name).exists()), None)


def fetch(find: Callable[[], Found | None], name: str, root: Path, **arguments: Any) -> Found:
    """What `find` finds, after `torchvision.datasets.NAME` has downloaded it if need be."""
    if (found := find()) is not None:
        return found
    import torchvision

    try:
        getattr(torchvision.datasets, name)(root, download=True, **arguments)
    except Exception as error:
        reason = " ".join(describe(error).split())
        message = f"{root} does not hold {name}, and the download failed: {reason}"
        raise InputError(message, option="root") from error
    if (found := find()) is None:
        raise InputError(f"{root} lacks some files of {name}", option="root")
    return found
