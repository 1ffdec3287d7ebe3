"""The German Traffic Sign Recognition Benchmark, in its original layout."""

import csv
import zipfile
from functools import partial
from pathlib import Path

from harness import Dataset, InputError, Resize, Split, SuitePath, cache_folder, describe
from harness_data.archives import require_modest
from harness_data.image_files import ImageFiles
from harness_data.public import fetch, first_existing, root_or_default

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
        find = _test_files if name == "test" else _training_files
        files = fetch(lambda: find(top) or find(_unpacked(top)), "GTSRB", top, split=name)
        paths, labels = zip(*files, strict=True)
        return Split(ImageFiles(paths, channels=3), labels)

    return Dataset(
        partial(split, "test"), partial(split, "train"), SIGNS, default_size=Resize((32, 32))
    )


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
        try:
            return [(folder / row["Filename"], int(row["ClassId"])) for row in rows]
        except (KeyError, TypeError, ValueError) as error:
            expected = "expected Filename and ClassId, separated by semicolons"
            raise InputError(f"{table}:{rows.line_num}: {expected}", option="root") from error


def _unpacked(root: Path) -> Path:
    """The root's archives, if it has any, unpacked in the cache: the root may be read-only."""
    archives = sorted([*root.glob("GTSRB*.zip"), *root.glob("gtsrb/GTSRB*.zip")])
    stamp = "-".join(f"{each.stat().st_size}.{each.stat().st_mtime_ns}" for each in archives)
    folder = cache_folder() / "data" / f"gtsrb-{stamp}"
    if archives and not folder.exists():
        partial_folder = folder.with_name(f"{folder.name}.partial")
        for path in archives:
            try:
                with zipfile.ZipFile(path) as archive:
                    require_modest(archive, path)
                    archive.extractall(partial_folder)
            except zipfile.BadZipFile as error:
                raise InputError(f"{path} is damaged: {describe(error)}", option="root") from error
        partial_folder.rename(folder)
    return folder
