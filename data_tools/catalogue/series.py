"""Where each slice lies in its series, and the slices on either side of it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

GAP = 1.5  # times the usual spacing: a longer step has left a slice out


def neighbours(series: Sequence[object], positions: Sequence[float], numbered: bool | Sequence[bool]) -> np.ndarray:
    """`[N, 3]`: the row before, the row itself, and the row after.

    At the end of a series and at a gap, a slice stands in for its missing neighbour. The usual spacing
    of `numbered` slices is 1.
    """
    codes = pd.factorize(pd.Series(series))[0]
    where = np.asarray(positions, float)
    order = np.lexsort((where, codes))
    steps = pd.Series(np.diff(where[order])).where(np.diff(codes[order]) == 0)
    series_of_step = codes[order][1:]
    # The lower median, so that of two steps the longer one is the gap.
    median = steps.where(steps > 0).groupby(series_of_step).quantile(0.5, "lower").reindex(series_of_step)
    usual = np.where(np.broadcast_to(numbered, where.shape)[order][1:], 1, median.to_numpy())
    joined = ((steps > 0) & (steps <= GAP * usual)).to_numpy()
    rows = np.arange(len(where))[:, None].repeat(3, 1)
    rows[order[1:][joined], 0] = order[:-1][joined]
    rows[order[:-1][joined], 2] = order[1:][joined]
    return rows


def places(series: Sequence[object], positions: Sequence[float]) -> np.ndarray:
    """From 0 for the first slice of a series to 1 for its last. NaN for a lone image, or one without a position."""
    where = pd.Series(positions, dtype=float)
    by_series = where.groupby(pd.factorize(pd.Series(series))[0])
    first = by_series.transform("min")
    return ((where - first) / (by_series.transform("max") - first)).to_numpy()
