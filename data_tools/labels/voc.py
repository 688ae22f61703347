"""Pascal VOC: one XML file an image, matched by its own name, since `<filename>` is often stale."""

from pathlib import Path
from typing import Any

from defusedxml import DefusedXmlException, ElementTree

from data_tools.errors import UserError
from data_tools.files import check_size
from data_tools.labels.source import Source, corners, make_rows, to_floats


def read_voc(folder: Path, files: list[str]) -> Source:
    return Source(folder, make_rows([row for file in files for row in _read(folder / file, file[:-4])]))


def _read(path: Path, name: str) -> list[dict[str, Any]]:
    check_size(path)
    try:
        root = ElementTree.parse(path).getroot()
    except DefusedXmlException as error:
        raise UserError(f"{path}: XML entities are never expanded. Remove its <!DOCTYPE>.") from error
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(f"{path}: not valid XML: {error}.") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        raise UserError(f"{path}: not Pascal VOC: it starts with <{root.tag}>, not <annotation>.")

    image: dict[str, Any] = {"where": str(path), "name": name}
    size = [root.findtext(f"size/{side}", "").strip() for side in ("width", "height")]
    if all(side not in ("", "0") for side in size):
        image["stated_width"], image["stated_height"] = to_floats(size, f"{path}, <size>", 2)
    rows = []
    for number, item in enumerate(root.findall("object"), 1):
        where = f"{path}, object {number}"
        box = to_floats([item.findtext(f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax")], where, 4)
        rows.append({**image, "where": where, "class": item.findtext("name", ""), **corners(box)})
    return rows or [{**image, "state": "negative"}]
