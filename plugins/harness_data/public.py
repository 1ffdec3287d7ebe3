"""Finds the files of a public set under its root, and downloads what is missing or damaged."""

import filecmp
import itertools
import logging
import pickle
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from harness import InputError, cache_folder, describe

Found = TypeVar("Found")

SIGNS_OF_DAMAGE = (
    *(OSError, EOFError, LookupError, TypeError, ValueError),
    *(pickle.UnpicklingError, tarfile.TarError, zipfile.BadZipFile, zlib.error),
)


def root_or_default(root: Path | None) -> Path:
    return root or cache_folder() / "data"


def is_cache(root: Path) -> bool:
    return root.resolve() == root_or_default(None).resolve()


def first_existing(root: Path, *names: str) -> Path | None:
    return next((root / name for name in names if (root / name).exists()), None)


class DamagedFile(InputError):
    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(f"{path} {problem}", option="root")
        self.path = path


@contextmanager
def expecting(what: str, path: Path) -> Iterator[None]:
    """Puts a failure to read `path` down to damage."""
    try:
        yield
    except InputError:
        raise
    except SIGNS_OF_DAMAGE as error:
        raise DamagedFile(path, f"is not {what} ({describe(error)})") from error


@dataclass(frozen=True)
class Download:
    """What `torchvision.datasets.NAME` downloads, and the `places` under `root` where it goes."""

    name: str
    root: Path
    places: tuple[str, ...]

    def fetch(self, read: Callable[[], Found | None], **arguments: Any) -> Found:
        """What `read` gives, after a download if it finds nothing or finds damage."""
        damaged, problem = None, f"{self.root} does not hold {self.name}"
        try:
            if (found := read()) is not None:
                return found
        except DamagedFile as error:
            # Files elsewhere are no download of ours, and may be another set in this format.
            if not any(error.path.is_relative_to(self.root / place) for place in self.places):
                advice = f"Replace it, or leave out root to download {self.name} to the cache"
                raise InputError(f"{error}. {advice}", option="root") from error
            damaged, problem = error.path, str(error)
        try:
            self._download(damaged, arguments)
        except InputError:
            raise
        except Exception as error:
            reason = " ".join(describe(error).split())
            message = f"{problem}, and the download failed: {reason}"
            raise InputError(message, option="root") from error
        if (found := read()) is None:
            raise InputError(f"{self.root} lacks some files of {self.name}", option="root")
        return found

    def _download(self, damaged: Path | None, arguments: dict[str, Any]) -> None:
        """In a folder apart, as torchvision overwrites files and leaves half of one if stopped."""
        import torchvision

        self.root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".download-", dir=self.root) as name:
            fresh = Path(name)
            for archive in self._archives():  # torchvision reuses those with the right checksum.
                copy = fresh / archive.relative_to(self.root)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(archive, copy)
            getattr(torchvision.datasets, self.name)(fresh, download=True, **arguments)
            moves = list(_differences(fresh, self.root))
            if not is_cache(self.root):
                self._make_room([(new, old) for new, old in moves if old.exists()], damaged)
            for new, old in moves:
                new.replace(old)

    def _archives(self) -> list[Path]:
        places = [self.root / place for place in self.places]
        files = [each for place in places for each in (place, *place.glob("*")) if each.is_file()]
        return [each for each in files if each.suffix in (".gz", ".zip")]

    def _make_room(self, clashes: list[tuple[Path, Path]], damaged: Path | None) -> None:
        """In a user's folder, damaged files are kept under another name, and no other is moved."""
        for new, old in clashes:
            if old != damaged and not new.read_bytes().startswith(old.read_bytes()):
                raise InputError(
                    f"{self.root} does not hold a whole {self.name}, and a download would "
                    f"overwrite {old}, which differs from the published file. Move that away, or "
                    "leave out root to download to the cache",
                    option="root",
                )
        for _, old in clashes:
            names = (old.with_name(f"{old.name}.damaged-{number}") for number in itertools.count(1))
            kept = old.rename(next(each for each in names if not each.exists()))
            logging.getLogger("harness").warning(
                "%s was damaged and has been fetched again. The old file is now %s.",
                old.relative_to(self.root),
                kept.name,
            )


def _differences(fresh: Path, folder: Path) -> Iterator[tuple[Path, Path]]:
    """What must move where. A new folder moves in one step, so that it is never found half full."""
    for new in sorted(fresh.iterdir()):
        old = folder / new.name
        if new.is_dir() and old.is_dir():
            yield from _differences(new, old)
        elif not (old.exists() and filecmp.cmp(new, old, shallow=False)):
            yield new, old
