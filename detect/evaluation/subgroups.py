"""Dividing images by a column of their labels."""

import numpy as np
import pandas as pd

from data_tools.errors import UserError, some
from data_tools.tables import simplify

_MOST_SUBGROUPS = 30
_MOST_GRADES = 8  # a number with more values is a measurement, such as age


def subgroup_values(images: pd.DataFrame, name: str) -> pd.Series:
    """Each image's subgroup. A measurement is cut into quarters."""
    columns = {simplify(column): column for column in images}
    if simplify(name) not in columns:
        raise UserError(f"--subgroup {name}: the dataset has no such column. It has {some(images.columns, 40)}.")
    values = images[columns[simplify(name)]].astype(str)
    numbers = pd.to_numeric(values, errors="coerce")
    all_numbers = (np.isfinite(numbers) | (values == "")).all()
    codes = values.str.match(r"0\d").any()  # such as site 007
    if values.nunique() > _MOST_GRADES and all_numbers and not codes:
        values = _quarters(numbers)
    if values.nunique() > _MOST_SUBGROUPS:
        raise UserError(f"--subgroup {name} has {values.nunique():,} values; the limit is {_MOST_SUBGROUPS}.")
    return values.mask(values == "", "(blank)")


def _quarters(numbers: pd.Series) -> pd.Series:
    by_quarter = numbers.groupby(pd.qcut(numbers, 4, labels=False, duplicates="drop"))
    low = by_quarter.transform("min").map("{:g}".format)
    high = by_quarter.transform("max").map("{:g}".format)
    return (low + " to " + high).mask(numbers.isna(), "")
