"""How one raw score becomes a probability and a decision."""

import numpy as np

from data_tools.settings import Settings
from data_tools.task import column
from detect.evaluation.rules import Rule

DEFAULT_THRESHOLD = 0.5
NO_POSITIVE = "validation has no positive case"
_NO_NEGATIVE = "validation has no negative case"
_FORMAT_1_CLIP = 1e-7
_LEAST_REACH = 16.2  # the log-odds of that clip, so that nothing inside it is compressed
_PROBABILITY_REACH = 20.0  # a float64 probability is exactly 1 from log-odds of 37
_SURE_LOG_ODDS = (-746.0, 38.0)  # for exactly 0 and 1: just past those of any other float64
_WEAK_PENALTY = 1e-4
_FLAT_SLOPE = 1e-6


class Point(Settings):
    slope: float = 1
    intercept: float = 0
    bounded: bool = True  # scores lie in [0, 1], and their logit is taken first
    floor: float = _FORMAT_1_CLIP  # lower scores count as this one
    ceiling: float = 1 - _FORMAT_1_CLIP
    reach: float = _LEAST_REACH  # log-odds beyond it, which validation did not show, are compressed
    threshold: float = DEFAULT_THRESHOLD
    caveat: str = ""  # why it could not be fitted

    def _inputs(self, scores: np.ndarray) -> np.ndarray:
        if not self.bounded:
            return scores
        log_odds = logit(scores.clip(self.floor, self.ceiling))
        return _compressed(log_odds.clip(*_SURE_LOG_ODDS), self.reach)

    def logits(self, scores: np.ndarray) -> np.ndarray:
        """Calibrated log-odds, in the order of the scores and without new ties."""
        return self.slope * self._inputs(np.asarray(scores, float)) + self.intercept

    def columns(self, scores: np.ndarray, model: str, target: str) -> dict[str, np.ndarray]:
        """The score, the probability and the decision, named as in a table of predictions."""
        return {
            column(model, "score", target): scores,
            column(model, "probability", target): probability(self.logits(scores)),
            column(model, "positive", target): (scores >= self.threshold).astype(np.int8),
        }

    @classmethod
    def fit(cls, scores: np.ndarray, truth: np.ndarray, rule: Rule, floor: float = 0) -> Point:
        """`truth` is 1, 0 or NaN; rows with NaN are left out."""
        known = ~np.isnan(truth)
        scores = scores[known]
        positive = truth[known] == 1
        unsure = scores[(scores > floor) & (scores < 1)]
        point = cls(
            bounded=bool(((scores >= 0) & (scores <= 1)).all()),
            floor=floor,
            ceiling=1,
            reach=float(np.abs(logit(unsure)).clip(max=_SURE_LOG_ODDS[1]).max(initial=_LEAST_REACH)),
            threshold=rule.value if rule.kind == "fixed" else DEFAULT_THRESHOLD,
        )
        if positive.all() or not positive.any():
            return point.model_copy(update={"caveat": _NO_NEGATIVE if positive.any() else NO_POSITIVE})
        slope, intercept = _platt_scaling(point._inputs(scores), positive)
        threshold = rule.pick(scores, positive)
        return point.model_copy(update={"slope": slope, "intercept": intercept, "threshold": threshold})


Points = dict[str, Point]  # by the name of the score's column


def probability(log_odds: np.ndarray) -> np.ndarray:
    """The sigmoid, kept from rounding distinct log-odds to the same 0 or 1."""
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-_compressed(log_odds, _PROBABILITY_REACH)))


def logit(shares: np.ndarray) -> np.ndarray:
    """Written out, since importing scipy would take a tenth of the time to predict on one image."""
    with np.errstate(divide="ignore"):
        return np.log(shares) - np.log1p(-shares)


def _compressed(log_odds: np.ndarray, reach: float) -> np.ndarray:
    """Unchanged within `reach`, and logarithmic beyond. Clipping would make ties."""
    inside = log_odds.clip(-reach, reach)
    return inside + np.sign(log_odds) * np.log1p(np.abs(log_odds - inside))


def _platt_scaling(inputs: np.ndarray, positive: np.ndarray) -> tuple[float, float]:
    """The slope and intercept. Platt's smoothed targets keep them finite when validation is perfectly separated."""
    from sklearn.linear_model import LogisticRegression

    centre = inputs.mean()
    spread = inputs.std() or 1
    targets = np.where(positive, (positive.sum() + 1) / (positive.sum() + 2), 1 / ((~positive).sum() + 2))
    # A soft target is the row once as a positive and once as a negative, with weights.
    fitted = LogisticRegression(alpha=_WEAK_PENALTY).fit(
        X=np.tile((inputs - centre) / spread, 2)[:, None],
        y=np.repeat([1, 0], len(targets)),
        sample_weight=np.append(targets, 1 - targets),
    )
    slope = fitted.coef_[0, 0] / spread
    at_centre = fitted.intercept_[0]
    if slope <= 0:  # a useless model says the prevalence; calibration must not turn its ranking round
        slope = _FLAT_SLOPE
        at_centre = logit(targets.mean())
    return float(slope), float(at_centre - slope * centre)
