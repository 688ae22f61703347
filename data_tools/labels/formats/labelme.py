"""LabelMe: one JSON file an image, matched by its own name. One with no shape and no flag set is a negative.

Shapes that share a label and a `group_id` are one finding. Points and flags give findings without a box.
"""

from collections.abc import Iterator
from math import dist
from typing import Any

from data_tools.labels.label_file import Format, LabelFile
from data_tools.labels.shapes import Point, around_points
from data_tools.labels.source import Row, State, stated_size, to_floats

# LabelMe's own examples reserve these two labels.
_BACKGROUND = "_background_"
_IGNORE = "__ignore__"


def _read(file: LabelFile) -> Iterator[Row]:
    where = str(file.path)
    size = stated_size(file.json.get("imageWidth"), file.json.get("imageHeight"), where)
    image = {"where": where, "name": file.namesake, **size}
    flags = [name for name, on in (file.json.get("flags") or {}).items() if on and name != _IGNORE]
    findings: dict[tuple[str, str], list[Point]] = {}
    for number, shape in enumerate(file.json["shapes"], 1):
        part = f"shape {number}" if shape.get("group_id") is None else f"group {shape['group_id']}"
        if shape["label"] != _BACKGROUND:
            findings.setdefault((part, str(shape["label"])), []).extend(_points(shape, f"{where}, {part}"))

    for (part, label), points in findings.items():
        kind = {"state": State.IGNORED, "crowd": True} if label == _IGNORE else {"class": label}
        yield image | {"where": f"{where}, {part}"} | kind | around_points(points)
    for flag in flags:
        yield image | {"state": State.POSITIVE, "class": flag}
    if not findings and not flags:
        yield image | {"state": State.NEGATIVE}


def _points(shape: Any, where: str) -> list[Point]:
    points: list[Point] = [to_floats(point, where, 2) for point in shape["points"]]
    if shape.get("shape_type") == "circle":  # the centre, and a point on the rim
        (x, y), rim = points
        radius = dist((x, y), rim)
        return [(x - radius, y - radius), (x + radius, y + radius)]
    if shape.get("shape_type") == "mask":  # the first and the last pixel
        first, (right, bottom) = points
        return [first, (right + 1, bottom + 1)]
    return points


LABELME = Format(
    name="labelme",
    title="LabelMe",
    suffixes=(".json",),
    recognises=lambda file: isinstance(file.json, dict) and "shapes" in file.json,
    read=_read,
    needs="`shapes`, each with a label and points",
    per_image=True,
)
