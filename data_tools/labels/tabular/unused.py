"""Columns that look like boxes or classes, and that reading the table would leave unused."""

import re

import pandas as pd

from data_tools.errors import UserError, some
from data_tools.tables import BLANKS, simplify

_PLACE = r"(coords?|coordinates?|pos|position|px|pixels?|mm|min|max|start|end|cent(er|re)|top|bottom|left|right|\d)"
_NOT_A_PLACE = re.compile(r"spacing|size|resolution|dim|shape|ray|scale")
_REGIONS = re.compile(r"b?box|boundingbox|polygon|contour|^points$|encodedpixels|^rle|rle$|^segmentation$|^rois?$")
_CLASS_WORDS = re.compile(r"class|label|categor|diagnos|finding|patholog|disease|abnormal")
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_FEWEST_BOXES = 4  # with fewer, any column may follow the boxes by chance
_MOST_CLASSES = 20
_KEEP = "If it is only further information, add --set 'extra_columns=[{}]'."


def refuse_unused_boxes(extras: pd.DataFrame, used: list[str], origin: str) -> None:
    """`used` are the columns that the table's boxes came from, if it has any."""
    if used:
        stems = {simplify(name).rstrip("0123456789") for name in used}
        suspects = [name for name in extras if re.sub(r"\d+$", "", simplify(name)) in stems - {simplify(name)}]
        suspects = suspects if len(suspects) >= 4 else []
    else:
        across, down = ([name for name in extras if _is_coordinate(name, axis)] for axis in "xy")
        suspects = across + down if across and down else []
        suspects += [name for name in extras if _REGIONS.search(simplify(name)) and _holds_shapes(extras[name])]
    if suspects:
        raise UserError(
            f"{origin}: {some(suspects, 8)} look like the places of findings, but do not make a box. A box is "
            "x1, y1, x2, y2 or x, y, width, height, in pixels, one to a row: name such columns with --set "
            "columns.x1=NAME. Points, millimetres and run-length masks are not read from tables. "
            + _KEEP.format(", ".join(suspects))
        )


def _is_coordinate(name: str, axis: str) -> bool:
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    joined = re.fullmatch(rf"{_PLACE}*{axis}{_PLACE}*", simplify(name))
    is_side = simplify(name) in (["left"] if axis == "x" else ["top"])
    return bool(joined or is_side or axis in words) and not _NOT_A_PLACE.search(simplify(name))


def _holds_shapes(cells: pd.Series) -> bool:
    return any(len(_NUMBER.findall(cell)) >= 4 and re.search(r"[\s,;]", cell) for cell in cells.unique())


def refuse_unused_classes(extras: pd.DataFrame, drawn: pd.Series, origin: str) -> None:
    """For a table of boxes with no class column: one named like a class, or filled in only beside boxes."""
    for name, cells in extras.items():
        filled = ~cells.str.lower().isin(BLANKS)
        values = cells[drawn & filled]
        if values.nunique() < 2 or not filled[drawn].all():
            continue
        are_words = not values.str.contains(r"\d").any() and values.nunique() <= min(_MOST_CLASSES, len(values) / 2)
        follows_boxes = are_words and not drawn.all() and not filled[~drawn].any()
        if _CLASS_WORDS.search(simplify(name)) or follows_boxes or are_words and simplify(name) in ("name", "type"):
            raise UserError(
                f"{origin}: {name} ({some(values.unique(), 3)}) looks like the class of each box. "
                f"If so, add --set 'columns.class={name}'. " + _KEEP.format(name)
            )


def refuse_unused_flags(extras: pd.DataFrame, drawn: pd.Series, cleared: pd.Series, origin: str) -> None:
    """A column that says yes beside every box, and beside some of the rows that are `cleared` for having none."""
    if drawn.sum() < _FEWEST_BOXES:
        return
    for name, cells in extras.items():
        yes = cells.isin(["1", "1.0", "yes", "Yes", "true", "True", "TRUE"])
        if yes[drawn].all() and yes[cleared].any() and not yes[cleared].all():
            raise UserError(
                f"{origin}, row {(yes & cleared).idxmax()}: {name} is {cells[drawn].iloc[0]}, as beside every box, but "
                f"the row has no box. If that is a finding, add --set 'columns.present={name}'. " + _KEEP.format(name)
            )
