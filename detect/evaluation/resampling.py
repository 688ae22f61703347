"""Resampling patients, as weights.

A metric is a function from weights `[patients, columns]` to one value a column. The first column is
all ones, and gives the estimate itself; each other counts how often a resample drew each patient.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse, special

_COLUMNS_AT_ONCE = 48


@dataclass(frozen=True)
class Resamples:
    units: np.ndarray  # for each row of a table, the number of its patient
    weights: np.ndarray

    @classmethod
    def draw(cls, patients: pd.Series, count: int, seed: int = 0) -> "Resamples":
        units, names = pd.factorize(patients, sort=True)
        random, weights = np.random.default_rng(seed), np.ones((len(names), count + 1), np.uint8)
        for column in range(1, count + 1):
            weights[:, column] = np.bincount(random.integers(len(names), size=len(names)), minlength=len(names))
        return cls(units, weights)

    @classmethod
    def none(cls, rows: int) -> "Resamples":
        return cls(np.zeros(rows, int), np.ones((1, 1), np.uint8))

    @property
    def count(self) -> int:
        return len(self.weights)

    def of(self, rows: np.ndarray) -> "Resamples":
        """The same draws, for a selection of the table's rows."""
        return replace(self, units=self.units[rows])

    def map(self, metric: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The metric under every column of weights, along the last axis. NaN where it is undefined."""
        starts = range(0, self.weights.shape[1], _COLUMNS_AT_ONCE)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.concatenate([metric(self.weights[:, s : s + _COLUMNS_AT_ONCE].astype(float)) for s in starts], -1)

    def sums(self, bins: np.ndarray, size: int, values: np.ndarray | None = None) -> np.ndarray:
        """`[size, columns]`: the weighted count, or sum of `values`, of the rows in each bin."""
        matrix = tally(bins, self.units, (size, self.count), values)
        return self.map(lambda weights: matrix @ weights)

    def total(self, values: np.ndarray) -> np.ndarray:
        return self.sums(np.zeros(len(self.units), int), 1, values)[0]


def tally(
    bins: np.ndarray, units: np.ndarray, shape: tuple[int, int], values: np.ndarray | None = None
) -> sparse.csr_array:
    data = np.ones(len(bins)) if values is None else values.astype(float)
    return sparse.csr_array((data, (bins.astype(int), units)), shape=shape)


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.full(np.broadcast(top, bottom).shape, np.nan), where=bottom != 0)


@dataclass(frozen=True)
class Estimate:
    values: np.ndarray  # under each column of weights
    patients: int  # on the scarcer side, which sets how far the interval is widened
    why_undefined: str = ""

    @property
    def value(self) -> float:
        return float(self.values[0])

    @property
    def _drawn(self) -> np.ndarray:
        drawn = self.values[1:]
        return drawn[~np.isnan(drawn)] if self.patients > 1 and not np.isnan(self.value) else drawn[:0]

    @property
    def _widening(self) -> float:
        return float(np.sqrt(self.patients / (self.patients - 1)))

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% expanded percentile interval: plain percentiles are too narrow with few patients."""
        if not len(self._drawn):
            return np.nan, np.nan
        tail = special.ndtr(self._widening * special.stdtrit(self.patients - 1, 0.025))
        low, high = np.quantile(self._drawn, [tail, 1 - tail])
        return float(low), float(high)

    @property
    def p_value(self) -> float:
        """Two-sided, against zero: the level at which that interval would just reach it."""
        if not len(drawn := self._drawn):
            return np.nan
        tail = min(0.5, (min((drawn <= 0).sum(), (drawn >= 0).sum()) + 1) / (len(drawn) + 1))
        return float(2 * special.stdtr(self.patients - 1, special.ndtri(tail) / self._widening))

    def __sub__(self, other: "Estimate") -> "Estimate":
        """Paired, since both were measured under the same weights."""
        return Estimate(
            self.values - other.values, min(self.patients, other.patients), self.why_undefined or other.why_undefined
        )
