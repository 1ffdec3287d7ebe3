"""Finds the image files that a table names, with or without their folder and extension."""

import re
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from harness import InputError
from harness_data.image_files import is_image

MOST_FOLDERS_SEARCHED = 20


class ListedImages:
    def __init__(self, table: Path, root: Path | None) -> None:
        self._table, self._root_is_given = table, root is not None
        self.root = root or table.parent
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def exists(self, cell: str) -> bool:
        """Whether the cell names an image in any of the folders that are searched."""
        in_root = bool(self._matches(self.root, cell))
        return in_root or any(self._matches(folder, cell) for folder in self._nearby)

    def folder_of(self, cell: str, split: str) -> tuple[Path, list[str]]:
        """The folder for all images of a split, from one of them, and a notice if it is a guess."""
        if self._matches(self.root, cell):
            return self.root, []
        holders = [folder for folder in self._nearby if self._matches(folder, cell)]
        stem = self._table.stem.lower()
        for usual in (split, stem, f"{stem}_images", "images"):
            if named := [each for each in holders if each.name.lower() == usual]:
                return named[0], []
        if len(holders) > 1:
            names = " and ".join(each.name for each in holders)
            raise InputError(f"the folders {names} each hold '{cell}'. Name the right one in root")
        if not holders:
            return self.root, []
        return holders[0], [
            f"The images of {self._table.name} were found in the folder '{holders[0].name}'. "
            "Set data.root to confirm that folder, or to name another."
        ]

    def file(self, folder: Path, cell: str) -> Path:
        if not cell:
            raise InputError("expected the name of an image, found a blank cell")
        matches = self._matches(folder, cell)
        if len(matches) > 1:
            names = " or ".join(each.name for each in matches)
            raise InputError(f"'{cell}' could be {names}. Add the extension")
        if not matches:
            raise InputError(
                f"the image {folder / cell} does not exist. If the images are in another folder, "
                "name it in root"
            )
        return matches[0]

    @cached_property
    def _nearby(self) -> list[Path]:
        inner = [each for each in _entries(self.root) if each.is_dir() and each.name[0] != "."]
        if len(inner) > MOST_FOLDERS_SEARCHED:
            inner = [each for each in inner if each.name.lower() == "images"]
        # Sets often keep their lists in a folder beside that of the images.
        beside = [] if self._root_is_given else [self.root.parent / "images"]
        return list(dict.fromkeys([*inner, *beside]))

    def _matches(self, folder: Path, cell: str) -> list[Path]:
        # A numeric id may have been saved as a float.
        written = re.sub(r"^(\d+)\.0$", r"\1", cell.replace("\\", "/"))
        # Some lists start every relative path with a slash.
        for spelling in dict.fromkeys([written, written.lstrip("/")]):
            path = folder / spelling
            try:
                if path.is_file():
                    return [path]
                if path != folder and (found := self._listing(path.parent).get(_nfc(path.name))):
                    return found
            except OSError:  # The cell may be any text, too long for a file's name.
                continue
        return []

    def _listing(self, folder: Path) -> dict[str, list[Path]]:
        """A folder's images by name, with and without the extension."""
        if folder not in self._listings:
            listing = defaultdict(list)
            for file in filter(is_image, _entries(folder)):
                listing[_nfc(file.name)].append(file)
                listing[_nfc(file.stem)].append(file)
            self._listings[folder] = listing
        return self._listings[folder]


def _entries(folder: Path) -> list[Path]:
    return sorted(folder.glob("*"), key=str)


def _nfc(name: str) -> str:
    return unicodedata.normalize("NFC", name)  # macOS stores accents apart from letters.
