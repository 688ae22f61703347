"""Ordering slices, and finding their neighbours."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd


def place(file: str, frame: int | None, series: str, position: float | None, pattern: str | None) -> tuple[str, float]:
    """The series of an image and its position there: an empty name and NaN if it has no order."""
    folder = file.rpartition("/")[0]
    if pattern is not None and frame is None and (found := re.search(pattern, file)):
        if not (found[2] or "").isdecimal():
            return "", np.nan
        return f"{folder}/{found[1]}".lstrip("/"), float(found[2])
    if frame is not None:
        return file, float(frame if position is None else position)
    return (series, position) if series and position is not None else ("", np.nan)


def neighbours(series: Sequence[object], positions: Sequence[float], numbered: bool) -> np.ndarray:
    """`[N, 3]`: the row before, the row itself, and the row after.

    At the end of a series and at a gap, a slice stands in for its missing neighbour. A gap is over
    1.5 times the series' usual spacing, which is 1 for `numbered` files.
    """
    codes, where = pd.factorize(pd.Series(series))[0], np.asarray(positions, float)
    order = np.lexsort((where, codes))
    steps = pd.Series(np.diff(where[order])).where(np.diff(codes[order]) == 0)
    # The lower median, so that of two steps the longer one is the gap.
    usual = steps.where(steps > 0).groupby(codes[order][1:]).quantile(0.5, "lower").reindex(codes[order][1:])
    joined = ((steps > 0) & (steps <= 1.5 * (1 if numbered else usual.to_numpy()))).to_numpy()
    rows = np.arange(len(where))[:, None].repeat(3, 1)
    rows[order[1:][joined], 0] = order[:-1][joined]
    rows[order[:-1][joined], 2] = order[1:][joined]
    return rows
