"""COCO JSON. An image that is listed and has no annotation is a negative, and a crowd is an ignored region.

An annotation needs a `bbox` or polygons: run-length masks are not decoded.
"""

from collections.abc import Iterator
from typing import Any

from data_tools.errors import UserError
from data_tools.labels.formats.label_studio import file_name
from data_tools.labels.label_file import Format, LabelFile
from data_tools.labels.shapes import around_outline, around_rectangle
from data_tools.labels.source import EXTRA, Row, State, stated_size, to_floats


def _recognises(file: LabelFile) -> bool:
    return isinstance(file.json, dict) and {"images", "annotations"} <= file.json.keys()


def _read(file: LabelFile) -> Iterator[Row]:
    classes = {str(item["id"]): str(item["name"] or "") for item in file.json.get("categories") or []}
    file.context.category_ids.update(classes)
    images = _images(file)
    empty = dict(images)
    for number, annotation in enumerate(file.json["annotations"], 1):
        where = f"{file.path}, annotation {annotation.get('id', number)}"
        key = str(annotation["image_id"])
        category = str(annotation.get("category_id", ""))
        if key not in images:
            raise UserError(f"{where}: its image_id {key} is not among the file's images.")
        if classes and category not in classes:
            raise UserError(f"{where}: its category_id {category} is not among the file's categories.")
        crowd = annotation.get("iscrowd") in (1, "1")
        yield {
            **images[key],
            "where": where,
            "class": classes.get(category, category),
            "state": State.IGNORED if crowd else State.BOX,
            "crowd": crowd,
            **_box(annotation, where),
        }
        empty.pop(key, None)
    for image in empty.values():
        yield image | {"state": State.NEGATIVE}


def _images(file: LabelFile) -> dict[str, Row]:
    images: dict[str, Row] = {}
    for image in file.json["images"]:
        key = str(image["id"])
        where = f"{file.path}, image {key}"
        if key in images:
            raise UserError(f"{where}: two images have this id.")
        images[key] = {
            "where": where,
            "name": _name(file, str(image["file_name"])),
            EXTRA + "coco_id": key,
            **stated_size(image.get("width"), image.get("height"), where),
        }
    return images


def _name(file: LabelFile, written: str) -> str:
    name = file.locate(written)
    return name if file.context.matcher.knows(name) else file_name(file, name)


def _box(annotation: Any, where: str) -> Row:
    outlines = annotation.get("segmentation")
    if not annotation.get("bbox") and outlines and isinstance(outlines, list):
        return around_outline(to_floats([value for outline in outlines for value in outline], where))
    x, y, width, height = to_floats(annotation["bbox"], where, 4)
    return around_rectangle(x, y, width, height)


COCO = Format(
    name="coco",
    title="COCO",
    suffixes=(".json",),
    recognises=_recognises,
    read=_read,
    needs="`images` with id and file_name, and `annotations` with image_id, category_id and bbox",
)
