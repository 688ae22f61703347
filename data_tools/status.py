"""The four states of an image or a patient. The absence of a box is not a negative.

Tables hold a status as text. Each predicate takes a `status` column, and gives a mask over its rows.
"""

from enum import StrEnum

import pandas as pd


class Status(StrEnum):
    BOXED = "boxed"  # a finding, with a box
    POSITIVE = "positive"  # a finding, with no box drawn
    NEGATIVE = "negative"
    UNKNOWN = "unknown"  # nobody said


def is_boxed(status: pd.Series) -> pd.Series:
    return status == Status.BOXED


def is_unboxed(status: pd.Series) -> pd.Series:
    """A finding without a box."""
    return status == Status.POSITIVE


def is_negative(status: pd.Series) -> pd.Series:
    return status == Status.NEGATIVE


def is_known(status: pd.Series) -> pd.Series:
    """What image metrics count."""
    return status != Status.UNKNOWN


def has_finding(status: pd.Series) -> pd.Series:
    return is_boxed(status) | is_unboxed(status)


def has_box_truth(status: pd.Series) -> pd.Series:
    """What box metrics count: every finding is drawn, so any other box is a false one."""
    return is_boxed(status) | is_negative(status)
