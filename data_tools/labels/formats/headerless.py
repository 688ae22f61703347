"""The two tables of boxes that are written without a header, told apart by where the image's name stands.

makesense, before it wrote one:  class, x, y, width, height, image, image width, image height
RetinaNet, as Roboflow exports:  image, x1, y1, x2, y2, class (all five blank for a negative)
"""

import csv
import io
import re
from collections.abc import Callable, Iterator

from data_tools.labels.label_file import Format, LabelFile
from data_tools.labels.shapes import around_rectangle
from data_tools.labels.source import Row, State, corners, stated_size, to_floats

_FIRST_LINE = re.compile(r"^.*\w.*", re.MULTILINE)
_LONGEST_ROW = 2000  # characters
_FOUR_NUMBERS = r"(,-?[\d.]+([eE][-+]?\d+)?){4}"
_IMAGE = r"[^,]+\.[A-Za-z]{3,4}"
_MAKESENSE = re.compile(rf"[^,]*{_FOUR_NUMBERS},{_IMAGE},\d+,\d+")
_RETINANET = re.compile(rf"{_IMAGE}({_FOUR_NUMBERS},[^,]+|,{{5}})")


def _cells(text: str) -> Iterator[list[str]]:
    separator = max(",;\t", key=text[:_LONGEST_ROW].count)
    for cells in csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True):
        yield [cell.strip() for cell in cells]


def _row_reader(file: LabelFile) -> Callable[[list[str], str], Row] | None:
    first = _FIRST_LINE.search(file.text)
    plain = ",".join(cell.replace(",", " ") for cell in next(_cells(first[0][:_LONGEST_ROW]))) if first else ""
    if _MAKESENSE.fullmatch(plain):
        return _makesense
    return _retinanet if _RETINANET.fullmatch(plain) else None


def _read(file: LabelFile) -> Iterator[Row]:
    read_row = _row_reader(file) or _retinanet
    for number, cells in enumerate(_cells(file.text), 1):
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
    recognises=lambda file: _row_reader(file) is not None,
    read=_read,
    needs="the same columns in every row",
)
