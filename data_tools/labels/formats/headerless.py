"""The two tables of boxes that are written without a header, told apart by where the image's name stands.

makesense, before it wrote one:  class, x, y, width, height, image, image width, image height
RetinaNet, as Roboflow exports:  image, x1, y1, x2, y2, class (all five blank for a negative)
"""

import csv
import io
import re
from collections.abc import Iterator

from data_tools.labels.label_file import Format, LabelFile
from data_tools.labels.shapes import around_rectangle
from data_tools.labels.source import Row, State, corners, stated_size, to_floats

_NUMBERS = r"(,-?[\d.]+){4}"
_IMAGE = r"[^,\r\n]+\.[A-Za-z]{3,4}"
_MAKESENSE = re.compile(rf"\s*[^,\r\n]*{_NUMBERS},{_IMAGE},\d+,\d+\r?$", re.MULTILINE)
_RETINANET = re.compile(rf"\s*{_IMAGE}({_NUMBERS},[^,\r\n]+|,{{5}})\r?$", re.MULTILINE)


def _read(file: LabelFile) -> Iterator[Row]:
    read_row = _makesense if _MAKESENSE.match(file.text) else _retinanet
    for number, cells in enumerate(csv.reader(io.StringIO(file.text, newline=None)), 1):
        if any(cells):
            where = f"{file.path}, row {number}"
            row = read_row(cells, where)
            yield row | {"where": where, "name": file.locate(row["name"])}


def _makesense(cells: list[str], where: str) -> Row:
    label, *box, name, image_width, image_height = cells
    x, y, width, height = to_floats(box, where, 4)
    size = stated_size(image_width, image_height, where)
    return {"name": name, "class": label, **around_rectangle(x, y, width, height), **size}


def _retinanet(cells: list[str], where: str) -> Row:
    name, *box, label = cells
    if not any(box) and not label:
        return {"name": name, "state": State.NEGATIVE}
    return {"name": name, "class": label, **corners(to_floats(box, where, 4))}


HEADERLESS = Format(
    name="headerless",
    title="makesense or RetinaNet CSV",
    suffixes=(".csv",),
    recognises=lambda file: bool(_MAKESENSE.match(file.text) or _RETINANET.match(file.text)),
    read=_read,
    needs="the same columns in every row",
)
