"""YOLO: one text file an image, with a line for each box or outline, in shares of the image's size."""

import re
from pathlib import Path
from typing import Any

from data_tools.errors import UserError
from data_tools.files import read_text, read_yaml
from data_tools.labels.source import Source, corners, make_rows, to_floats

NAME_LISTS = ("classes.txt", "labels.txt", "obj.names", "classes.names")
NOT_LABELS = re.compile(r"(^|/)(classes|labels|train|val|valid|test|licen[cs]e|readme[^/]*)\.txt$", re.IGNORECASE)


def read_yolo(folder: Path, files: list[str]) -> Source:
    names = _class_names(folder)
    rows: list[dict[str, Any]] = []
    for file in files:
        path, name = folder / file, file[:-4]
        lines = [(number, line.split()) for number, line in enumerate(read_text(path).splitlines(), 1)]
        boxes = [_box(words, f"{path}, line {number}", names) for number, words in lines if words]
        rows += [{"name": name, **box} for box in boxes or [{"where": str(path), "state": "negative"}]]
    return Source(folder, make_rows(rows), absent_is_negative=True)


def _box(words: list[str], where: str, names: dict[str, str]) -> dict[str, Any]:
    code, *values = to_floats(words, where)
    if len(values) == 4:
        x, y, width, height = values
        box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    elif len(values) >= 6 and len(values) % 2 == 0:
        box = [min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])]
    else:
        raise UserError(f"{where}: expected a class number, then centre x, centre y, width and height.")
    if max(values) > 1.5:
        raise UserError(f"{where}: YOLO coordinates are shares of the image's size, from 0 to 1, not pixels.")
    key = f"{code:g}"
    if not key.isdigit() or names and key not in names:
        raise UserError(f"{where}: {words[0]} is not the number of a class. Classes are numbered from 0.")
    return {"where": where, "class": names.get(key, key), "relative": True, **corners(box)}


def _class_names(folder: Path) -> dict[str, str]:
    for place in (folder, folder.resolve().parent):
        for path in (place / name for name in NAME_LISTS):
            if path.is_file():
                lines = [line.strip() for line in read_text(path).splitlines() if line.strip()]
                return {str(number): line for number, line in enumerate(lines)}
        for path in (place / name for name in ("data.yaml", "data.yml", "dataset.yaml")):
            document = read_yaml(path) if path.is_file() else None
            if isinstance(document, dict) and isinstance(names := document.get("names"), list | dict):
                pairs = names.items() if isinstance(names, dict) else enumerate(names)
                return {str(number): str(name) for number, name in pairs}
    return {}
