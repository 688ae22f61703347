"""What every label reader returns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from data_tools.errors import UserError
from data_tools.tables import CORNERS


class State(StrEnum):
    """What one row of labels says."""

    BOX = "box"
    IGNORED = "ignored"  # a finding whose region is neither trained on nor scored
    POSITIVE = "positive"  # a finding, with no box
    NEGATIVE = "negative"
    EMPTY = "empty"  # nothing is drawn: negative, unless another label names a finding
    UNCERTAIN = "uncertain"  # someone looked, and could not tell
    SILENT = "silent"  # the row is there for its other columns


DRAWN = [State.BOX, State.IGNORED]
FINDINGS = [*DRAWN, State.POSITIVE]

# A row is one box, or one statement about an image, a volume or a patient.
COLUMNS: dict[str, Any] = {
    "where": "",  # the file and row, for messages
    "name": "",  # the image as the source names it; empty in a table of patients
    "slice": "",  # a frame of the volume `name`, from 0, or the number of one of the patient's files
    "patient": "",
    "state": State.BOX.value,
    "class": "",
    **dict.fromkeys(CORNERS, np.nan),
    "relative": False,  # the corners are shares of the image's size
    "crowd": False,  # an ignored region that holds many objects
    "doubtful": False,  # of some class, the row says that nobody knows
    "stated_width": np.nan,
    "stated_height": np.nan,
    "split": "",
    "reader": "",
}
EXTRA = "extra:"  # marks further columns, which are carried into images.csv

Row = dict[str, Any]  # some of COLUMNS


@dataclass(frozen=True)
class Source:
    """One file's rows, or those of a folder with a file for each image."""

    path: Path
    format: str
    rows: pd.DataFrame
    absent_is_negative: bool = False
    found_in: Path | None = None  # the folder, if the user did not name this file itself


def make_rows(data: pd.DataFrame | Iterable[Row]) -> pd.DataFrame:
    """Records or columns, completed with the defaults of COLUMNS."""
    rows = pd.DataFrame(data).reset_index(drop=True)
    for name, default in COLUMNS.items():
        rows[name] = rows[name].fillna(default) if name in rows else default
        rows[name] = rows[name].astype(type(default))
    return rows


def of_patients(rows: pd.DataFrame) -> pd.Series:
    """Of rows that are attached to images, those about a whole patient or volume, even one of a single image."""
    return rows["shared"] | (rows["name"] == "") & (rows["slice"] == "")


def to_floats(values: Any, where: str, count: int | None = None) -> list[float]:
    try:
        found = [float(value.replace(",", ".") if isinstance(value, str) else value) for value in values]
    except TypeError, ValueError, OverflowError:
        found = []
    if not found or len(found) != (count or len(found)) or not np.isfinite(found).all():
        raise UserError(f"{where}: expected {count or 'only'} numbers, found {str(values)[:80]}.")
    return found


def corners(values: Sequence[float]) -> Row:
    return dict(zip(CORNERS, values, strict=True))


def stated_size(width: Any, height: Any, where: str) -> Row:
    """Tools write nothing or 0 for a size that they do not know."""
    if not width or not height:
        return {}
    width, height = to_floats([width, height], where, 2)
    return {"stated_width": width, "stated_height": height} if width and height else {}
