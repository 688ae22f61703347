"""COCO JSON. An image that is listed and has no annotation is a negative."""

from pathlib import Path
from typing import Any

from data_tools.errors import UserError
from data_tools.files import read_json
from data_tools.labels.source import EXTRA, Source, corners, make_rows, to_floats
from data_tools.labels.splits import SPLIT_WORDS


def read_coco(path: Path) -> Source:
    document = read_json(path)
    try:
        return _read(document, path)
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"{path}: not COCO ({type(error).__name__}: {error}). It needs `images` with id and file_name, "
            "and `annotations` with image_id, category_id and bbox."
        ) from error


def _read(document: Any, path: Path) -> Source:
    classes = {str(item["id"]): str(item["name"] or "") for item in document.get("categories") or []}
    # One file for each split, inside that split's folder, names its images from there.
    folder = f"{path.parent.name}/" if path.parent.name.lower() in SPLIT_WORDS else ""
    images: dict[str, dict[str, Any]] = {}
    for image in document["images"]:
        key, where = str(image["id"]), f"{path}, image {image['id']}"
        if key in images:
            raise UserError(f"{where}: two images have this id.")
        images[key] = {"where": where, "name": folder + image["file_name"], EXTRA + "coco_id": key}
        if image.get("width") and image.get("height"):
            size = to_floats([image["width"], image["height"]], where, 2)
            images[key] |= {"stated_width": size[0], "stated_height": size[1]}

    rows, empty = [], dict(images)
    for number, annotation in enumerate(document["annotations"], 1):
        where = f"{path}, annotation {annotation.get('id', number)}"
        key, category = str(annotation["image_id"]), str(annotation.get("category_id", ""))
        if key not in images:
            raise UserError(f"{where}: its image_id {key} is not among the file's images.")
        if classes and category not in classes:
            raise UserError(f"{where}: its category_id {category} is not among the file's categories.")
        x, y, width, height = to_floats(annotation["bbox"], where, 4)
        box = corners([x, y, x + width, y + height])
        rows.append({**images[key], "where": where, "class": classes.get(category, category), **box})
        empty.pop(key, None)
    rows += [{**image, "state": "negative"} for image in empty.values()]
    return Source(path, make_rows(rows), category_ids=classes)
