"""Picking a threshold from validation scores."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Rule:
    kind: str  # youden, f1, sensitivity, specificity or fixed
    value: float = 0

    @classmethod
    def parse(cls, text: str) -> "Rule":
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
        cuts = np.concatenate([[levels[0] + 1e-6], (levels[:-1] + levels[1:]) / 2, [levels[-1]]])
        hits, alarms = (np.append(0, np.bincount(level, side).cumsum()) for side in (truth, ~truth))
        positives, negatives = hits[-1] + missed, alarms[-1]
        if self.kind == "f1":
            merit = 2 * hits / (hits + alarms + positives)
        elif self.kind == "youden":
            merit = hits * negatives - alarms * positives
        elif self.kind == "sensitivity":
            merit = np.where(hits >= self.value * positives - 1e-9, hits - alarms * (positives + 1), -np.inf)
        else:
            merit = np.where(
                negatives - alarms >= self.value * negatives - 1e-9, hits * (negatives + 1) - alarms, -np.inf
            )
        best = np.flatnonzero(merit == merit.max())
        return float(cuts[best[len(best) // 2]])
