"""The German Traffic Sign Recognition Benchmark, in its original layout."""

import csv
import zipfile
from functools import partial
from pathlib import Path

from harness import Dataset, Resize, Split, SuitePath, cache_folder
from harness_data.archives import require_modest
from harness_data.image_files import ImageFiles
from harness_data.public import Download, expecting, first_existing, is_cache, root_or_default

SIGNS = (
    *(f"limit {speed}" for speed in (20, 30, 50, 60, 70, 80)),
    *("end of limit 80", "limit 100", "limit 120", "no overtaking", "no overtaking by lorries"),
    *("priority at next junction", "priority road", "give way", "stop", "no vehicles"),
    *("no lorries", "no entry", "danger", "bend to left", "bend to right", "double bend"),
    *("uneven road", "slippery road", "road narrows", "roadworks", "traffic lights"),
    *("pedestrians", "children", "cyclists", "ice", "wild animals", "end of restrictions"),
    *("turn right", "turn left", "ahead only", "ahead or right", "ahead or left", "keep right"),
    *("keep left", "roundabout", "end of no overtaking", "end of no overtaking by lorries"),
)
PREFIXES = ("gtsrb/GTSRB/", "gtsrb/", "GTSRB/", "")


def gtsrb(*, root: SuitePath | None = None) -> Dataset:
    """43 kinds of traffic sign, resized to 32×32 (Stallkamp et al.)."""
    top = root_or_default(root)

    def split(name: str) -> Split:
        files = Download("GTSRB", top, ("gtsrb",)).fetch(partial(_files, top, name), split=name)
        paths, labels = zip(*files, strict=True)
        return Split(ImageFiles(paths, channels=3), labels)

    return Dataset(
        partial(split, "test"), partial(split, "train"), SIGNS, default_size=Resize((32, 32))
    )


def _files(root: Path, split: str) -> list[tuple[Path, int]] | None:
    find, other = (_test_files, "Train") if split == "test" else (_training_files, "Test")
    found = sorted([*root.glob("GTSRB*.zip"), *root.glob("gtsrb/GTSRB*.zip")])
    archives = [each for each in found if other not in each.name]
    # Only in the cache does a missing image prove damage: users may remove some of their own.
    intact = not is_cache(root) or all(_is_unpacked(each, each.parent) for each in archives)
    return (find(root) if intact else None) or find(_unpacked(archives))


def _locate(root: Path, *names: str) -> Path | None:
    return first_existing(root, *(prefix + name for prefix in PREFIXES for name in names))


def _training_files(root: Path) -> list[tuple[Path, int]] | None:
    folder = _locate(root, "Training", "Final_Training/Images")
    paths = sorted(folder.glob("[0-9]*/[!.]*.ppm")) if folder else []
    return [(path, int(path.parent.name)) for path in paths] or None


def _test_files(root: Path) -> list[tuple[Path, int]] | None:
    folder = _locate(root, "Final_Test/Images")
    table = _locate(root, "GT-final_test.csv", "Final_Test/Images/GT-final_test.csv")
    if not (folder and table):
        return None
    with table.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.DictReader(file, delimiter=";", skipinitialspace=True)
        with expecting("a table of Filename and ClassId, separated by semicolons", table):
            return [(folder / row["Filename"], int(row["ClassId"])) for row in rows]


def _is_unpacked(path: Path, folder: Path) -> bool:
    with expecting("a whole archive", path), zipfile.ZipFile(path) as archive:
        sizes = {
            folder / each.filename: each.file_size
            for each in archive.infolist()
            if not each.is_dir()
        }
    return all(file.is_file() and file.stat().st_size == size for file, size in sizes.items())


def _unpacked(archives: list[Path]) -> Path:
    """The archives, if there are any, unpacked in the cache: their own folder may be read-only."""
    stamp = "-".join(f"{each.stat().st_size}.{each.stat().st_mtime_ns}" for each in archives)
    folder = cache_folder() / "data" / f"gtsrb-{stamp}"
    for path in archives:
        if not _is_unpacked(path, folder):
            with expecting("a whole archive", path), zipfile.ZipFile(path) as archive:
                require_modest(archive, path)
                archive.extractall(folder)
    return folder
