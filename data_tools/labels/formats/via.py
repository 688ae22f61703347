"""VGG Image Annotator 1 and 2: a project, or its annotations as JSON or CSV. A file with no region is a negative.

The class is a region's one attribute; of several, the one named like a class or by `columns.class`.
A file's own attributes become extra columns, but for one named like a class.
VIA 3, which is for video, is not read.
"""

import json
from collections.abc import Iterable, Iterator
from math import degrees
from typing import Any

from data_tools.errors import UserError, some
from data_tools.labels.label_file import TABLES, Format, LabelFile
from data_tools.labels.shapes import around_ellipse, around_points, around_rectangle
from data_tools.labels.source import EXTRA, Row, State, to_floats
from data_tools.labels.tabular.columns import ALIASES
from data_tools.tables import require, simplify


def _recognises(file: LabelFile) -> bool:
    if file.suffix in TABLES:
        return any("regionshapeattributes" in map(simplify, table) for table in file.tables.values())
    if not isinstance(file.json, dict):
        return False
    first = next(iter(file.json.values()), None)
    return "_via_img_metadata" in file.json or isinstance(first, dict) and {"filename", "regions"} <= first.keys()


def _read(file: LabelFile) -> Iterator[Row]:
    entries = dict(_table_entries(file) if file.suffix in TABLES else _json_entries(file))
    key = _class_attribute(file, [region for entry in entries.values() for region in entry["regions"]])
    for where, entry in entries.items():
        image = {"where": where, "name": file.locate(str(entry["filename"]))}
        about = {name: _text(value) for name, value in (entry.get("file_attributes") or {}).items()}
        own_class = about.pop(_named_like_a_class(file, about), "")
        image |= {EXTRA + name: value for name, value in about.items()}
        if own_class:
            yield image | {"state": State.POSITIVE, "class": own_class}
        elif not entry["regions"]:
            yield image | {"state": State.NEGATIVE}
        for region in entry["regions"]:
            name = _text(region.get("region_attributes", {}).get(key, ""))
            for each in name.split("|"):
                yield image | {"class": each} | _region(region["shape_attributes"], where)


def _json_entries(file: LabelFile) -> Iterator[tuple[str, Any]]:
    for key, entry in file.json.get("_via_img_metadata", file.json).items():
        regions = entry["regions"]
        if isinstance(regions, dict):  # VIA 1 numbers them
            regions = list(regions.values())
        yield f"{file.path}, {key}", entry | {"regions": regions}


def _table_entries(file: LabelFile) -> Iterator[tuple[str, Any]]:
    columns = ["filename", "file_attributes", "region_shape_attributes", "region_attributes"]
    for origin, table in file.tables.items():
        for number, name, *cells in require(table, origin, columns)[columns].itertuples():
            about_file, shape, about_region = (json.loads(cell or "{}") for cell in cells)
            regions = [{"shape_attributes": shape, "region_attributes": about_region}] if shape else []
            yield f"{origin}, row {number}", {"filename": name, "file_attributes": about_file, "regions": regions}


def _named_like_a_class(file: LabelFile, names: Iterable[str]) -> str:
    settings = file.context.settings
    spelled = {simplify(name): name for name in names if name not in settings.extra_columns}
    wanted = map(simplify, [settings.columns.get("class", ""), *ALIASES["class"]]) if spelled else []
    return next((spelled[name] for name in wanted if name in spelled), "")


def _class_attribute(file: LabelFile, regions: list[Any]) -> str:
    names = {name for region in regions for name, value in region.get("region_attributes", {}).items() if value}
    if name := _named_like_a_class(file, names):
        return name
    if len(names) > 1:
        raise UserError(
            f"{file.path}: which of the VIA attributes {some(sorted(names))} is the class? "
            "Name it with --set columns.class=NAME."
        )
    return next(iter(names), "")


def _text(value: Any) -> str:
    """A checkbox holds each option that is ticked."""
    return "|".join(name for name, on in value.items() if on) if isinstance(value, dict) else str(value).strip()


def _region(shape: Any, where: str) -> Row:
    def values(*names: str) -> list[float]:
        return to_floats([shape[name] for name in names], where)

    match shape["name"]:
        case "rect":
            x, y, width, height = values("x", "y", "width", "height")
            return around_rectangle(x, y, width, height)
        case "circle":
            x, y, radius = values("cx", "cy", "r")
            return around_ellipse(x, y, radius, radius)
        case "ellipse":
            x, y, radius_x, radius_y = values("cx", "cy", "rx", "ry")
            return around_ellipse(x, y, radius_x, radius_y, degrees(shape.get("theta", 0)))
        case "point":
            return {"state": State.POSITIVE}
    xs, ys = (to_floats(shape[name], where) for name in ("all_points_x", "all_points_y"))
    return around_points(list(zip(xs, ys, strict=True)))


VIA = Format(
    name="via",
    title="VIA",
    suffixes=(".json", *TABLES),
    recognises=_recognises,
    read=_read,
    needs="a filename for each image, and the shape's attributes as JSON for each region",
)
