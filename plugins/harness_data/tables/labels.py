"""The class that a cell names, and the signs that cells are not one class each."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection
from pathlib import Path

from harness import InputError

ONE_CLASS = "Each image must have exactly one class"


def number_in(cell: str) -> float | None:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None


def class_name(cell: str) -> str | None:
    """None for a blank, a spreadsheet's error, or a number that cannot be a class."""
    if listed := re.fullmatch(r"""\[\s*(['"]?)([^,'"]*)\1\s*\]""", cell):  # A list of one.
        cell = listed[2]
    if (number := number_in(cell)) is None:
        missing = re.fullmatch(r"|-|N/?A|NULL|#.*[!?]|#N/A", cell, re.I)
        return None if missing else unicodedata.normalize("NFKC", cell)
    return str(int(number)) if number >= 0 and number.is_integer() else None


def cells_with_several_labels(cells: Collection[str]) -> set[str]:
    """Names may hold spaces and commas too, so words count as labels only where they act so."""
    distinct = set(cells) - {""}
    if all(re.fullmatch(r"\d+,0+", cell) for cell in distinct):  # Decimal commas.
        return set()
    certain = r"\[?\d+([\s,;|]+\d+)+\]?|[\[({].*\S\s*[,\s]\s*\S.*[\])}]|.+[|;].+|.*\D,[^\s].*"
    if found := {
        cell for cell in distinct if re.fullmatch(certain, cell) and not _is_list_of_one(cell)
    }:
        return found
    for separator in (r",\s*", r"\s+"):
        parts = {cell: set(re.split(separator, cell)) for cell in distinct}
        uses = Counter(part for each in parts.values() for part in each)
        compound = [cell for cell in distinct if len(parts[cell]) > 1]
        recombined = len(distinct) > len(uses) and len({len(parts[c]) for c in compound}) > 1
        found = {
            cell
            for cell in compound
            if parts[cell] <= distinct
            or (recombined and all(uses[part] > 1 for part in parts[cell]))
            or (separator != r"\s+" and any(uses[part] > 1 for part in parts[cell]))
        }
        if len(found) > len(compound) / 2:
            return found
    return set()


def _is_list_of_one(cell: str) -> bool:
    return bool(re.fullmatch(r"""\[\s*(['"])[^'"]*\1\s*\]""", cell))


def cells_with_thousands(cells: Collection[str]) -> set[str]:
    """Among plain numbers, 1.000 is more likely a thousand than a one."""
    grouped = {cell for cell in cells if re.fullmatch(r"[1-9]\d?[.,'\xa0\u202f]\d{3}", cell)}
    return grouped if any(cell.isdecimal() for cell in cells) else set()


def refuse_mixed_labels(path: Path, labels: set[str]) -> None:
    """One stray spelling would become a class of its own and shift the others."""
    words = sorted(label for label in labels if not label.isdecimal())
    spellings = defaultdict(list)
    for word in words:
        spellings[word.casefold().rstrip(".")].append(word)
    twins = next((each for each in spellings.values() if len(each) > 1 and len(each[0]) > 1), None)
    if twins:
        raise InputError(f"{path}: the labels {' and '.join(twins)} differ only in case or a dot")
    # Single characters beside digits are an alphabet, as in 0 to 9 and A to F.
    if 0 < len(words) < len(labels) / 2 and max(map(len, words)) > 1:
        raise InputError(f"{path}: the labels are class numbers, except {max(words, key=len)!r}")
