"""Which images two runs share, going by the source's pixels and the classes' names."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from harness.records.errors import InputError
from harness.records.wording import some
from harness.reporting.results import Results

SOURCE_IMAGES = "_source_images"
LISTED = 5
SIDES = ("_new", "_old")


@dataclass(frozen=True)
class Pairing:
    """The image at `in_old[i]` of the earlier run's sample is at `in_new[i]` of the later one's.

    `renamed` has the later name of each class whose images now go by another.
    """

    old: Results
    new: Results
    in_old: NDArray[np.int64]
    in_new: NDArray[np.int64]
    renamed: Mapping[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.in_old)

    @property
    def counts(self) -> tuple[int, int]:
        return self.old.record["data"]["samples"], self.new.record["data"]["samples"]

    @property
    def is_whole(self) -> bool:
        return len(self) == max(self.counts)

    @property
    def resizing(self) -> str:
        """Empty if the attacked images have the same shape."""
        return _change("×".join(map(str, r.record["data"]["shape"])) for r in (self.old, self.new))

    @property
    def old_classes(self) -> list[str]:
        """The earlier run's classes in its own order, under their later names."""
        old, new = self.old.class_names, self.new.class_names
        known = dict(self.renamed)
        if len(old) == len(new) and all(new[old.index(name)] == known[name] for name in known):
            # No image shows what became of the other classes, but none has moved.
            gone, fresh = set(old) - set(new), set(new) - set(old)
            known |= {a: b for a, b in zip(old, new, strict=True) if a in gone and b in fresh}
        return [known.get(name, name) for name in old]

    def changes(self) -> Iterator[str]:
        """What the suite need not show, since a model or the data's files can decide it too."""
        fitting = _change(
            run.record["data"].get("resizing") or "as they come" for run in (self.old, self.new)
        )
        is_known = SOURCE_IMAGES in self.old.tables and SOURCE_IMAGES in self.new.tables
        if change := self.resizing or fitting * is_known:
            yield f"images: {change}"
        old, new = self.old_classes, self.new.class_names
        renamed = zip(self.old.class_names, old, strict=True)
        for what, names in {
            "renamed": [f"{before} → {after}" for before, after in renamed if before != after],
            "removed": [name for name in old if name not in new],
            "added": [name for name in new if name not in old],
        }.items():
            if names:
                yield f"classes {what}: {some(names, LISTED)}"
        if [name for name in old if name in new] != [name for name in new if name in old]:
            yield "classes: in another order"

    def cautions(self) -> Iterator[str]:
        if not self.is_whole:
            yield (
                f"Every figure in the table is over the {len(self):,} images that both runs have, "
                "of {:,} before and {:,} after.".format(*self.counts)
            )
        if set(self.old_classes) != set(self.new.class_names):
            yield "The models choose among other classes than before, which can move any figure."


def source_images(index: ArrayLike, label: ArrayLike, image: list[int]) -> pd.DataFrame:
    """What a run stores of its sample. `image` is a digest of pixels, so it names no file."""
    return pd.DataFrame({"index": index, "label": label, "image": np.array(image, np.int64)})


def pair_images(old: Results, new: Results, causes: Iterable[str]) -> Pairing:
    """Refuses runs on different images. `causes` are the changes that may explain that."""
    if old.record["data"]["fingerprint"] == new.record["data"]["fingerprint"]:
        every = np.arange(old.record["data"]["samples"])
        return Pairing(old, new, every, every)
    try:
        shared = _shared_images(old, new)
        renamed = _renamed_classes(shared, old.class_names, new.class_names)
    except InputError as error:
        changed = "; ".join(causes)
        why = f"Changed: {changed}" if changed else "The data's files hold other pixels or labels"
        raise InputError(f"{error}. {why}") from None
    in_old, in_new = shared[["place_old", "place_new"]].to_numpy().T
    return Pairing(old, new, in_old, in_new, renamed)


def _shared_images(old: Results, new: Results) -> pd.DataFrame:
    for run in (old, new):
        if SOURCE_IMAGES not in run.tables:
            raise InputError(
                f"the runs attacked different images or labels, and {run.folder} is from a release "
                "that did not record its source images, so nothing shows that those are the same. "
                "Run its suite again to compare the two"
            )
    before, after = (
        table.assign(place=np.arange(len(table)), copy=table.groupby("image").cumcount())
        for table in (old[SOURCE_IMAGES], new[SOURCE_IMAGES])
    )
    by_index = after.merge(before, on="index", suffixes=SIDES)
    differing = by_index.loc[by_index["image_old"] != by_index["image_new"], "index"]
    by_pixels = after.merge(before, on=["image", "copy"], suffixes=SIDES)
    # Every image of one run is in the other, so the source only lists them in another order.
    if len(by_index) - len(differing) < len(by_pixels) == min(len(before), len(after)):
        return by_pixels
    if len(differing):
        raise InputError(
            "the runs are over different images, so they cannot be paired: the pixels differ at "
            f"{len(differing):,} of the {len(by_index):,} indices that both attacked "
            f"({some(sorted(differing), LISTED)})"
        )
    if by_index.empty:
        raise InputError(
            "the runs are over different images, so they cannot be paired: no image is in both. "
            "If they come from one source, raise data.samples until the samples overlap"
        )
    return by_index


def _renamed_classes(shared: pd.DataFrame, old: list[str], new: list[str]) -> dict[str, str]:
    """A class may take another name as a whole, if it keeps its number or no name changes hands."""
    moves = shared.groupby(["label_old", "label_new"], as_index=False).size()
    is_split = moves.duplicated("label_old", keep=False) | moves.duplicated("label_new", keep=False)
    renamed = {}
    for (was, now, count), split in zip(moves.to_numpy().tolist(), is_split, strict=True):
        if old[was] == new[now]:
            continue
        if split or (was != now and (old[was] in new or new[now] in old)):
            raise InputError(
                "the runs give the same images different classes, so they cannot be paired: "
                f"{count:,} of class '{old[was]}' became '{new[now]}'"
            )
        renamed[old[was]] = new[now]
    return renamed


def _change(texts: Iterable[str]) -> str:
    before, after = texts
    return f"{before} → {after}" * (before != after)
