"""The boxes of a table, whichever four columns give them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from data_tools.errors import UserError
from data_tools.labels.tabular.columns import Roles
from data_tools.settings import DataSettings
from data_tools.tables import CORNERS, numbers, simplify

_CENTRED = ["cx", "cy", "width", "height"]
_LAYOUTS = [CORNERS, ["x", "y", "width", "height"], ["x1", "y1", "width", "height"], _CENTRED, ["box"]]
_LARGEST_SHARE = 1.01  # of the image's size, allowing for rounding
_SAME_SIZE = 1.5  # pixels, since some count both ends of a side


@dataclass(frozen=True)
class TableBoxes:
    rows: pd.DataFrame  # corners, NaN where blank, and any stated size of the image
    columns: list[str]  # of the table, that went into them


def box_layout(roles: Roles) -> list[str]:
    """The roles that make the table's boxes; none if it has no boxes."""
    return next((layout for layout in _LAYOUTS if set(layout) <= roles.keys()), [])


def read_boxes(table: pd.DataFrame, roles: Roles, origin: str, settings: DataSettings) -> TableBoxes:
    layout = box_layout(roles)
    columns = [roles[role] for role in layout]
    if layout == ["box"]:
        values = np.array(table[roles["box"]].tolist(), float)
        has_sizes = _packed_has_sizes(roles["box"], origin, settings)
    else:
        values = numbers(table[columns], origin).to_numpy(copy=True)
        has_sizes = layout != CORNERS or settings.box_format == "xywh"
    blank = np.isnan(values)
    if (torn := blank.any(1) & ~blank.all(1)).any():
        raise UserError(
            f"{origin}, row {table.index[torn.argmax()]}: some of the box's coordinates are blank. "
            "Give all four, or none for an image without a finding."
        )
    values[(values == 0).all(1) | (values == -1).all(1)] = np.nan  # how tables without blanks say "no box"
    if layout == _CENTRED:
        values[:, :2] -= values[:, 2:] / 2
    if has_sizes:  # a negative size is a box that was drawn backwards
        ends = values[:, :2] + values[:, 2:]
        values = np.hstack([np.minimum(values[:, :2], ends), np.maximum(values[:, :2], ends)])

    drawn = values[~np.isnan(values[:, 0])]
    if not settings.relative_boxes and (drawn % 1).any() and drawn.max() <= _LARGEST_SHARE:
        raise UserError(
            f"{origin}: no coordinate is above 1. If they are shares of the image's size, "
            "add --set relative_boxes=true."
        )
    rows = pd.DataFrame(values, index=table.index, columns=CORNERS).assign(relative=settings.relative_boxes)
    for side, length in [("width", rows["x2"] - rows["x1"]), ("height", rows["y2"] - rows["y1"])]:
        spare = side not in layout and {"width", "height"} <= roles.keys()
        if name := roles.get(f"stated_{side}") or (roles[side] if spare else None):
            stated = numbers(table[[name]], origin)[name]
            # Beside corners, this column repeats the size of the box, or gives that of the image.
            repeats = ((stated - length.abs()).abs() <= _SAME_SIZE)[length.notna()].mean() > 0.5
            rows[f"stated_{side}"] = np.nan if repeats else stated
            columns.append(name)
    return TableBoxes(rows, columns)


def _packed_has_sizes(name: str, origin: str, settings: DataSettings) -> bool:
    if settings.box_format:
        return settings.box_format == "xywh"
    if simplify(name).endswith("xywh"):
        return True
    if simplify(name).endswith("xyxy") or simplify(name) == "boundingboxes":  # the second is DeepLesion's
        return False
    raise UserError(
        f"{origin}: the four numbers in {name} could be corners, or a corner and a size. "
        "Add --set box_format=corners or --set box_format=xywh."
    )
