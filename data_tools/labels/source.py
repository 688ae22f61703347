"""What every label reader returns."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from data_tools.errors import UserError
from data_tools.tables import CORNERS

# A row is one box, or one statement about an image, a volume or a patient.
COLUMNS: dict[str, Any] = {
    "where": "",  # the file and row, for messages
    "name": "",  # the image as the source names it; empty in a table of patients
    "slice": "",
    "patient": "",
    "state": "box",  # box, positive, negative or unknown
    "class": "",
    **dict.fromkeys(CORNERS, np.nan),
    "relative": False,  # the corners are shares of the image's size
    "stated_width": np.nan,
    "stated_height": np.nan,
    "split": "",
    "reader": "",
}
EXTRA = "extra:"  # marks further columns, which are carried into images.csv


@dataclass(frozen=True)
class Source:
    path: Path
    rows: pd.DataFrame
    absent_is_negative: bool = False
    category_ids: dict[str, str] = field(default_factory=dict)  # a COCO file's own, to class names


def make_rows(data: Any) -> pd.DataFrame:
    """Records or columns, completed with the defaults of COLUMNS."""
    rows = pd.DataFrame(data).reset_index(drop=True)
    for name, default in COLUMNS.items():
        rows[name] = rows[name].fillna(default) if name in rows else default
        rows[name] = rows[name].astype(type(default))
    return rows


def to_floats(values: Any, where: str, count: int | None = None) -> list[float]:
    try:
        found = [float(value.replace(",", ".") if isinstance(value, str) else value) for value in values]
    except (TypeError, ValueError, OverflowError):
        found = []
    if not found or len(found) != (count or len(found)) or not np.isfinite(found).all():
        raise UserError(f"{where}: expected {count or 'only'} numbers, found {str(values)[:80]}.")
    return found


def corners(values: Any) -> dict[str, float]:
    return dict(zip(CORNERS, values, strict=True))
