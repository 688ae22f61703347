"""Resampling patients, as weights.

A metric is a function from weights `[patients, columns]` to one value a column. The first column is
all ones, and gives the estimate itself; each other counts how often a resample drew each patient.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

_COLUMNS_AT_ONCE = 48  # bounds memory: weights are kept as bytes, and used as floats


@dataclass(frozen=True)
class Resamples:
    units: np.ndarray  # for each row of a table, the number of its patient
    weights: np.ndarray

    @classmethod
    def draw(cls, patients: pd.Series, count: int, seed: int = 0) -> Resamples:
        units, names = pd.factorize(patients, sort=True)
        random = np.random.default_rng(seed)
        weights = np.ones((len(names), count + 1), np.uint8)
        for column in range(1, count + 1):
            weights[:, column] = np.bincount(random.integers(len(names), size=len(names)), minlength=len(names))
        return cls(units, weights)

    @classmethod
    def none(cls, rows: int) -> Resamples:
        """For the estimate alone."""
        return cls(np.zeros(rows, int), np.ones((1, 1), np.uint8))

    @property
    def count(self) -> int:
        return len(self.weights)

    @property
    def draws(self) -> int:
        return self.weights.shape[1] - 1

    @property
    def effective_patients(self) -> float:
        """Kish's count of the rows' patients: fewer than there are, where some have more rows than others."""
        rows = np.bincount(self.units).astype(float)
        return float(rows.sum() ** 2 / (rows**2).sum()) if len(rows) else 0.0

    def of(self, rows: np.ndarray) -> Resamples:
        """The same draws, for a selection of the table's rows."""
        return replace(self, units=self.units[rows])

    def map(self, metric: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The metric under every column of weights, along the last axis. NaN where it is undefined."""
        starts = range(0, self.weights.shape[1], _COLUMNS_AT_ONCE)
        blocks = (self.weights[:, start : start + _COLUMNS_AT_ONCE].astype(float) for start in starts)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.concatenate([metric(block) for block in blocks], -1)

    def sums(self, bins: np.ndarray, size: int, values: np.ndarray | None = None) -> np.ndarray:
        """`[size, columns]`: the weighted count, or sum of `values`, of the rows in each bin."""
        matrix = tally(bins, self.units, (size, self.count), values)
        return self.map(lambda weights: matrix @ weights)

    def total(self, values: np.ndarray) -> np.ndarray:
        return self.sums(np.zeros(len(self.units), int), 1, values)[0]


def tally(
    bins: np.ndarray, units: np.ndarray, shape: tuple[int, int], values: np.ndarray | None = None
) -> sparse.csr_array:
    """`[bins, patients]`: the count, or sum of `values`, of each patient's rows in each bin."""
    data = np.ones(len(bins)) if values is None else values.astype(float)
    return sparse.csr_array((data, (bins.astype(int), units)), shape=shape)


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.full(np.broadcast(top, bottom).shape, np.nan), where=bottom != 0)


def mean_of_defined(values: np.ndarray) -> np.ndarray:
    """Along the first axis, without the NaNs."""
    return ratio(np.nansum(values, 0), (~np.isnan(values)).sum(0))
