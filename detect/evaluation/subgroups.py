"""Dividing images by a column of their labels, or of their DICOM headers."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from data_tools.dataset.traits import BESIDE_TABLE, TRAITS
from data_tools.errors import UserError, some
from data_tools.tables import BLANKS, simplify

BLANK = "(blank)"
_MOST_SUBGROUPS = 30
_MOST_GRADES = 8  # a number with more values is a measurement, such as age
_UNASKED = ("sex", "age", "manufacturer", "view", "slice_thickness")  # scored wherever headers vary in them
_TAGS = {
    "patientsex": "sex",
    "gender": "sex",
    "patientage": "age",
    "vendor": "manufacturer",
    "manufacturermodelname": "scanner",
    "institution": "site",
    "institutionname": "site",
    "viewposition": "view",
    "thickness": "slice_thickness",
}


@dataclass(frozen=True)
class Division:
    name: str
    values: pd.Series  # each image's subgroup
    asked: bool = True  # the others get no box metrics, which take most of the time

    @property
    def subgroups(self) -> list[str]:
        return sorted(self.values.unique(), key=natural_order)


def leading_number(value: str) -> float:
    """Of a grade or a range, such as 4A or 18 to 36. Infinite without one."""
    number = re.match(r"-?\d+(\.\d+)?", value)
    return float(number[0]) if number else np.inf


def natural_order(value: str) -> tuple[bool, float, str]:
    """A key that sorts by the leading number, and puts the blank subgroup last."""
    return value == BLANK, leading_number(value), value


def column_named(name: str, columns: Collection[str]) -> str | None:
    """Whatever the letter case. A column from headers also answers to the name of its DICOM tag."""
    plain = {simplify(column): column for column in columns}
    return plain.get(simplify(name)) or plain.get(simplify(_TAGS.get(simplify(name), "")))


def is_of_headers(name: str) -> bool:
    return column_named(name, [*TRAITS, *(BESIDE_TABLE + trait for trait in TRAITS)]) is not None


def divisions(images: pd.DataFrame, asked: Sequence[str], header_columns: Sequence[str]) -> list[Division]:
    found = [Division(name, subgroup_values(images, name)) for name in asked]
    taken = {column_named(name, images.columns) for name in asked}
    for name in header_columns:
        if name.removeprefix(BESIDE_TABLE) in _UNASKED and name in images and name not in taken:
            values = _grouped(images, name)
            if 1 < values[values != BLANK].nunique() <= _MOST_GRADES:
                found.append(Division(name, values, asked=False))
    return found


def subgroup_values(images: pd.DataFrame, name: str) -> pd.Series:
    """Each image's subgroup. A measurement is cut into quarters."""
    found = column_named(name, images.columns)
    if found is None:
        cause = "no DICOM header states it, and " if is_of_headers(name) else ""
        raise UserError(f"--subgroup {name}: {cause}the dataset has no such column. It has {some(images.columns, 40)}.")
    values = _grouped(images, found)
    if values.nunique() > _MOST_SUBGROUPS:
        raise UserError(f"--subgroup {name} has {values.nunique():,} values; the limit is {_MOST_SUBGROUPS}.")
    return values


def measurements(values: pd.Series) -> pd.Series | None:
    """Text as numbers, if it is a measurement and no grade or code."""
    numbers = pd.to_numeric(values, errors="coerce")
    all_numbers = (np.isfinite(numbers) | values.str.lower().isin(BLANKS)).all()
    codes = values.str.match(r"0\d").any()  # such as site 007
    return numbers if values.nunique() > _MOST_GRADES and all_numbers and not codes else None


def _grouped(images: pd.DataFrame, name: str) -> pd.Series:
    values = images[name].astype(str)
    if (numbers := measurements(values)) is not None:
        values = _quarters(numbers, images["group"])
    return values.mask(values.str.lower().isin(BLANKS), BLANK)


def _quarters(numbers: pd.Series, patients: pd.Series) -> pd.Series:
    """Of the patients, so that a long series weighs no more than a short one."""
    once = numbers[~pd.concat([numbers, patients], axis=1).duplicated()]
    quarter = np.searchsorted(once.quantile([0.25, 0.5, 0.75]), numbers)
    by_quarter = numbers.groupby(quarter)
    low = by_quarter.transform("min").map("{:g}".format)
    high = by_quarter.transform("max").map("{:g}".format)
    return (low + " to " + high).mask(low == high, low).mask(numbers.isna(), "")
