"""CVAT for images 1.1: one XML file for a task or a project. An image with no shape and no tag is a negative.

Boxes, ellipses, polygons, polylines and masks give boxes. Tags and points give findings without one.
Cuboids, skeletons and the tracks of "CVAT for video" are refused.
"""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from data_tools.errors import UserError
from data_tools.labels.label_file import Format, LabelFile
from data_tools.labels.shapes import around_ellipse, around_outline, around_rectangle
from data_tools.labels.source import Row, State, stated_size, to_floats
from data_tools.labels.splits import SPLIT_WORDS


def _read(file: LabelFile) -> Iterator[Row]:
    if file.xml.find("track") is not None:
        raise UserError(f"{file.path}: CVAT's tracks are not read. Export the task as 'CVAT for images 1.1'.")
    for element in file.xml.findall("image"):
        name = element.attrib["name"]
        where = f"{file.path}, image {name}"
        image = {
            "where": where,
            "name": file.locate(name),
            "split": SPLIT_WORDS.get(element.get("subset", "").lower(), ""),
            **stated_size(element.get("width"), element.get("height"), where),
        }
        if not len(element):
            yield image | {"state": State.NEGATIVE}
        for shape in element:
            yield image | {"class": shape.attrib["label"]} | _region(shape, where)


def _region(shape: Element, where: str) -> Row:
    def values(*names: str) -> list[float]:
        return to_floats([shape.get(name) for name in names], where, len(names))

    (angle,) = to_floats([shape.get("rotation", 0)], where)
    match shape.tag:
        case "box":
            left, top, right, bottom = values("xtl", "ytl", "xbr", "ybr")
            return around_rectangle(left, top, right - left, bottom - top, angle)
        case "ellipse":
            x, y, radius_x, radius_y = values("cx", "cy", "rx", "ry")
            return around_ellipse(x, y, radius_x, radius_y, angle)
        case "mask":
            left, top, width, height = values("left", "top", "width", "height")
            return around_rectangle(left, top, width, height)
        case "polygon" | "polyline":
            return around_outline(to_floats(shape.attrib["points"].replace(";", ",").split(","), where))
        case "tag" | "points":
            return {"state": State.POSITIVE}
    raise UserError(f"{where}: CVAT's <{shape.tag}> is not read. Draw a box or a polygon in its place.")


CVAT = Format(
    name="cvat",
    title="CVAT",
    suffixes=(".xml",),
    recognises=lambda file: file.xml.tag == "annotations",
    read=_read,
    needs="an <image> with a name for each image, and a label on each shape",
)
