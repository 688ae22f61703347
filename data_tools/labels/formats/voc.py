"""Pascal VOC: one XML file an image, matched by its own name, since `<filename>` is often stale.

Coordinates are taken as written. A difficult object is an ignored region, and an object's parts are not read.
"""

from collections.abc import Iterator

from data_tools.labels.label_file import Format, LabelFile
from data_tools.labels.source import Row, State, corners, stated_size, to_floats

_CORNER_TAGS = ("xmin", "ymin", "xmax", "ymax")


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


VOC = Format(
    name="voc",
    title="Pascal VOC",
    suffixes=(".xml",),
    recognises=lambda file: file.xml.tag == "annotation",
    read=_read,
    needs="an <annotation> with an <object> for each box",
    per_image=True,
)
