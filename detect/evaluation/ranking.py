"""Metrics that depend on the order of scores. Sorted once; a resample is then two sparse products."""

import numpy as np

from detect.evaluation.resampling import tally

_RECALLS = np.linspace(0, 1, 101)  # COCO's


class Ranking:
    """Scored items, each a hit or a miss. Only the scores of hits matter as thresholds."""

    def __init__(self, scores: np.ndarray, hit: np.ndarray, units: np.ndarray, count: int) -> None:
        levels = np.unique(-scores[hit])
        level = np.searchsorted(levels, -scores)  # the highest threshold that the item reaches
        shape = len(levels) + 1, count
        tied = ~hit & np.isin(-scores, levels)
        self._hits, self._misses, self._tied = (tally(level[rows], units[rows], shape) for rows in (hit, ~hit, tied))

    def _counts(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """At each threshold, from the highest: the new hits, all hits, and all misses."""
        new = self._hits @ weights
        return new, new.cumsum(0), (self._misses @ weights).cumsum(0)

    def auroc(self, weights: np.ndarray) -> np.ndarray:
        new, hits, misses = self._counts(weights)
        return 1 - (new * (misses - self._tied @ weights / 2)).sum(0) / (hits[-1] * misses[-1])

    def roc(self, weights: np.ndarray, rates: np.ndarray) -> np.ndarray:
        """`[rates, columns]`: the sensitivity at each false positive rate. Ties make a slope."""
        new, hits, misses = self._counts(weights)
        corners = (2 * len(hits), -1)  # before and after each threshold
        across = np.stack([misses - self._tied @ weights, misses], 1).reshape(corners) / misses[-1]
        up = np.stack([hits - new, hits], 1).reshape(corners) / hits[-1]
        curves = np.transpose([np.interp(rates, x, y) for x, y in zip(across.T, up.T, strict=True)])
        return np.where(hits[-1] * misses[-1] > 0, curves, np.nan)

    def average_precision(self, weights: np.ndarray) -> np.ndarray:
        """As scikit-learn defines it, without interpolation."""
        new, hits, misses = self._counts(weights)
        return (new * hits / np.maximum(hits + misses, 1)).sum(0) / hits[-1]

    def coco_precision(self, weights: np.ndarray, true_boxes: np.ndarray) -> np.ndarray:
        """The mean, over 101 recalls, of the best precision at that recall or more."""
        _, hits, misses = self._counts(weights)
        best = np.maximum.accumulate((hits / np.maximum(hits + misses, 1))[::-1], 0)[::-1]
        result = np.full(len(true_boxes), np.nan)
        for column in np.flatnonzero(true_boxes):
            reached = np.searchsorted(hits[:, column] / true_boxes[column], _RECALLS)
            result[column] = best[reached[reached < len(best)], column].sum() / len(_RECALLS)
        return result

    def hits_within(self, weights: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """The most hits at a threshold with no more misses than each row of `allowed`."""
        new, _, misses = self._counts(weights)
        return np.stack([(new * (misses <= limit)).sum(0) for limit in allowed])
