"""The usual names of columns, each kind in groups from the most to the least certain."""

import re
from collections.abc import Sequence

Groups = Sequence[Sequence[str]]

PATH_HEADERS: Groups = (
    ("path", "filename", "file", "filepath", "image", "imagepath"),
    (
        *("paths", "filenames", "files", "filepaths", "images", "fname", "relativepath"),
        *("imagename", "imagefile", "imagefilename", "img", "imgpath", "imgname", "imgfile"),
    ),
    ("imageid", "imgid", "imageindex", "fileid"),
    ("id", "idcode"),
)
LABEL_HEADERS: Groups = (
    ("label", "class", "classid", "target", "category", "truelabel", "trueclass", "groundtruth"),
    (
        *("labels", "classes", "targets", "categories", "tags", "gt", "gtlabel", "categoryid"),
        *("labelid", "labelidx", "labelindex", "classidx", "classindex", "classlabel"),
        *("labelname", "classname", "categoryname", "synset", "wnid", "findinglabels"),
    ),
    ("breed", "species", "diagnosis", "dx"),
)


def plain(header: str) -> str:
    return re.sub(r"[\W_]", "", header.lower())


def matching(header: Sequence[str], usual: Groups, chosen: str | None = None) -> list[int]:
    """The places of the columns with the chosen name, or else with the best usual one."""
    names = [plain(cell) for cell in header]
    for group in [[plain(chosen)]] if chosen else usual:
        if places := [place for place, name in enumerate(names) if name in group]:
            return places
    return []
