"""Pascal VOC: one XML file an image, matched by its own name, since `<filename>` is often stale.

Coordinates are taken as written. A difficult object is an ignored region, and an object's parts are not read.
The lists in ImageSets give the splits.
"""

from collections.abc import Iterator

from data_tools.labels.label_file import Format, LabelFile
from data_tools.labels.source import Row, State, corners, stated_size, to_floats
from data_tools.labels.splits import SPLIT_WORDS

_CORNER_TAGS = ("xmin", "ymin", "xmax", "ymax")
_LISTS = {**SPLIT_WORDS, "trainval": "train"}  # an image that val.txt lists too goes to that higher split


def _read(file: LabelFile) -> Iterator[Row]:
    width, height = (file.xml.findtext(f"size/{side}", "").strip() for side in ("width", "height"))
    image = {"where": str(file.path), "name": file.namesake, **stated_size(width, height, f"{file.path}, <size>")}
    objects = list(file.xml.iter("object"))
    if not objects:
        yield image | {"state": State.NEGATIVE}
    for number, item in enumerate(objects, 1):
        where = f"{file.path}, object {number}"
        difficult = item.findtext("difficult", "").strip().lower() in ("1", "true")
        yield {
            **image,
            "where": where,
            "class": item.findtext("name", ""),
            "state": State.IGNORED if difficult else State.BOX,
            **corners(to_floats([item.findtext(f"bndbox/{tag}") for tag in _CORNER_TAGS], where, 4)),
        }


def _is_image_set(file: LabelFile) -> bool:
    """Those for segmentation are other splits of fewer images, and count only where there is no Main."""
    folder = file.path.parent
    if file.path.stem.lower() not in _LISTS or folder.parent.name != "ImageSets":
        return False
    return folder.name == ("Main" if (folder.parent / "Main").is_dir() else "Segmentation")


def _read_image_set(file: LabelFile) -> Iterator[Row]:
    split = _LISTS[file.path.stem.lower()]
    for name in filter(None, map(str.strip, file.text.splitlines())):
        yield {"where": str(file.path), "name": name, "state": State.SILENT, "split": split}


VOC_SETS = Format(
    name="voc",
    title="Pascal VOC's splits",
    suffixes=(".txt",),
    recognises=_is_image_set,
    read=_read_image_set,
    needs="an image's name on each line",
)

VOC = Format(
    name="voc",
    title="Pascal VOC",
    suffixes=(".xml",),
    recognises=lambda file: file.xml.tag == "annotation",
    read=_read,
    needs="an <annotation> with an <object> for each box",
    per_image=True,
)
