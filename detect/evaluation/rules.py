"""Picking a threshold from validation scores."""

import math
from dataclasses import dataclass

import numpy as np

_ABOVE_ALL = 1e-6  # over the highest score, for a threshold that calls nothing positive
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Rule:
    kind: str  # youden, f1, sensitivity, specificity or fixed
    value: float = 0

    @classmethod
    def parse(cls, text: str) -> Rule:
        kind, _, number = text.strip().lower().replace("=", ":").rpartition(":")
        if not kind and number in ("youden", "f1"):
            return cls(number)
        try:
            value = float(number)
        except ValueError:
            value = math.nan
        if not kind and math.isfinite(value) or kind in ("sensitivity", "specificity") and 0 < value <= 1:
            return cls(kind or "fixed", value)
        raise ValueError("use youden, f1, sensitivity:0.95, specificity:0.95, or a fixed score such as 0.5")

    def __str__(self) -> str:
        return {
            "youden": "the highest Youden index on validation",
            "f1": "the highest F1 on validation",
            "fixed": f"a fixed score of {self.value:g}",
        }.get(self.kind, f"a {self.kind} of at least {self.value:g} on validation")

    def pick(self, scores: np.ndarray, truth: np.ndarray, missed: int = 0) -> float:
        """Scores at or above the result are positive. It lies midway between two validation scores.

        `missed` counts positives that have no score at all.
        """
        if self.kind == "fixed":
            return self.value
        levels, level = np.unique(-scores, return_inverse=True)
        levels = -levels
        # Between neighbouring floats the midpoint rounds to one of them, and it must not be the lower.
        between = np.maximum((levels[:-1] + levels[1:]) / 2, np.nextafter(levels[1:], np.inf))
        cuts = np.concatenate([[levels[0] + _ABOVE_ALL], between, [levels[-1]]])
        hits = np.append(0, np.bincount(level, truth).cumsum())
        alarms = np.append(0, np.bincount(level, ~truth).cumsum())
        positives = hits[-1] + missed
        negatives = alarms[-1]
        if self.kind == "f1":
            merit = 2 * hits / (hits + alarms + positives)
        elif self.kind == "youden":
            merit = hits * negatives - alarms * positives
        elif self.kind == "sensitivity":
            enough = hits >= self.value * positives - _ROUNDING
            merit = np.where(enough, hits - alarms * (positives + 1), -np.inf)  # fewest alarms, then most hits
        else:
            enough = negatives - alarms >= self.value * negatives - _ROUNDING
            merit = np.where(enough, hits * (negatives + 1) - alarms, -np.inf)  # most hits, then fewest alarms
        best = np.flatnonzero(merit == merit.max())
        return float(cuts[best[len(best) // 2]])
