"""COCO JSON. An image that is listed and has no annotation is a negative, and a crowd is an ignored region.

CVAT and Datumaro also mark each brush mask as a crowd, so where such crowds are many, the setting `crowds` must say.
An annotation needs a `bbox` or polygons: run-length masks are not decoded.
"""

from collections.abc import Iterator
from typing import Any

from data_tools.errors import UserError, some
from data_tools.labels.formats.label_studio import file_name
from data_tools.labels.label_file import Format, LabelFile
from data_tools.labels.shapes import around_outline, around_rectangle
from data_tools.labels.source import EXTRA, Row, State, stated_size, to_floats

_STRAY_CROWDS = 2
_STRAY_SHARE = 0.1  # of the annotations; COCO itself has about 1%


def _recognises(file: LabelFile) -> bool:
    return isinstance(file.json, dict) and {"images", "annotations"} <= file.json.keys()


def _read(file: LabelFile) -> Iterator[Row]:
    field = _class_field(file)
    categories = file.json.get(field.replace("category_id", "categories")) or []
    classes = {str(item["id"]): str(item["name"] or "") for item in categories}
    ignores_crowds = _ignores_crowds(file)
    file.context.category_ids.update(classes)
    images = _images(file)
    empty = dict(images)
    for number, annotation in enumerate(file.json["annotations"], 1):
        where = f"{file.path}, annotation {annotation.get('id', number)}"
        key = str(annotation["image_id"])
        category = str(annotation.get(field, ""))
        if key not in images:
            raise UserError(f"{where}: its image_id {key} is not among the file's images.")
        if classes and category not in classes:
            raise UserError(f"{where}: its {field} {category} is not among the file's categories.")
        crowd = ignores_crowds and _is_crowd(annotation)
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


def _class_field(file: LabelFile) -> str:
    """Some sets class each box in several ways, as category_id_1 and category_id_2."""
    fields = sorted({key for item in file.json["annotations"] for key in item if key.startswith("category_id")})
    if (chosen := file.context.settings.columns.get("class", "")) in fields:
        return chosen
    if len(fields) > 1 and "category_id" not in fields:
        raise UserError(
            f"{file.path}: its boxes have several classes ({some(fields)}). "
            f"Choose one, as in --set columns.class={fields[-1]}."
        )
    return next(iter(fields), "category_id")


def _is_crowd(annotation: Any) -> bool:
    return annotation.get("iscrowd") in (1, "1")


def _ignores_crowds(file: LabelFile) -> bool:
    if choice := file.context.settings.crowds:
        return choice == "ignore"
    total = len(file.json["annotations"])
    painted = sum(_is_crowd(item) and isinstance(item.get("segmentation"), dict) for item in file.json["annotations"])
    if painted > max(_STRAY_CROWDS, _STRAY_SHARE * total) or 0 < painted == total:
        raise UserError(
            f"{file.path}: {painted:,} of {total:,} annotations have iscrowd=1, which CVAT and Datumaro give to every "
            "brush mask. If they are findings, add --set crowds=keep. If they are regions that should be neither "
            "trained on nor scored, add --set crowds=ignore."
        )
    return True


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
