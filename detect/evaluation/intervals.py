"""Intervals and p values, from a metric's values under the patient bootstrap. docs/metrics.md has the method.

The bootstrap gives a variance, and the variance an effective sample size: the number of independent cases
that would be as certain. The interval is a binomial one on that size (Korn and Graubard 1998), so it stays
in the metric's range and has width at a perfect score, where the bootstrap's own percentiles have none.

Resamples lie along the last axis. Axes before it, such as the trials of a simulation, are kept.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

import numpy as np
from scipy import optimize, special

from detect.evaluation.resampling import Resamples, mean_of_defined, ratio

ALPHA = 0.05
FEWEST_PATIENTS = 10  # on each side: the intervals are known to cover from here
# A few patients seldom include the rare one on whom a model fails throughout, so their bootstrap variance is
# too small just where the score looks best. The variance that one such patient would bring is always added.
UNSEEN_PATIENT = 1.0
UNSEEN_IN_DIFFERENCE = 0.25  # such a patient is often hard for both models; benchmarks/coverage.py bears it out
_LEAST_DISTANCE = 1e-6  # keeps 0 / 0 from a perfect score's effective size
_LEAST_P = 1e-12

Bounds = tuple[np.ndarray, np.ndarray]


class Scale(Enum):
    """What kind of number a metric is, which sets its range and its interval."""

    PROPORTION = auto()  # so many cases out of so many: Clopper-Pearson
    SCORE = auto()  # anything else from 0 to 1: Jeffreys, as there are no whole cases to round to
    AGREEMENT = auto()  # from -1 to 1: Jeffreys, stretched
    RATE = auto()  # events an image, or a loss: Garwood's Poisson interval
    COUNT = auto()  # no interval


_RANGES = {Scale.AGREEMENT: (-1.0, 1.0), Scale.RATE: (0.0, np.inf), Scale.COUNT: (0.0, np.inf)}


class Uncertain(ABC):
    """A number with an interval."""

    values: np.ndarray  # under each column of weights; the first is the number itself
    why_undefined: str

    @property
    @abstractmethod
    def limits(self) -> tuple[float, float]:
        """The least and the most that it can be."""

    @abstractmethod
    def bounds(self, alpha: float = ALPHA) -> Bounds:
        """The two-sided interval that misses the truth at a rate of `alpha`."""

    def margins(self, alpha: float) -> Bounds:
        """How far that interval reaches below and above."""
        low, high = self.bounds(alpha)
        return self.values[..., 0] - low, high - self.values[..., 0]

    def _within(self, below: np.ndarray, above: np.ndarray) -> Bounds:
        value = self.values[..., 0]
        return np.clip(value - below, *self.limits), np.clip(value + above, *self.limits)

    @property
    def value(self) -> float:
        return float(self.values[0])

    @property
    def interval(self) -> tuple[float, float]:
        low, high = self.bounds()
        return float(low), float(high)

    @property
    def p_value(self) -> float:
        """Two-sided, against zero: the `alpha` at which the interval just reaches it."""

        def clearance(log_alpha: float) -> float:
            low, high = self.bounds(np.exp(log_alpha))
            return float(max(low, -high))

        usual = clearance(np.log(ALPHA))
        if np.isnan(usual):
            return np.nan
        # Searching one side of ALPHA alone makes p agree with the printed interval.
        furthest = _LEAST_P if usual > 0 else 1.0
        if (clearance(np.log(furthest)) > 0) == (usual > 0):
            return furthest
        return float(np.exp(optimize.brentq(clearance, np.log(ALPHA), np.log(furthest), xtol=1e-6)))


@dataclass(frozen=True)
class Estimate(Uncertain):
    values: np.ndarray
    patients: float  # the effective number that it rests on; of two sides, the scarcer
    why_undefined: str = ""
    scale: Scale = Scale.SCORE
    cases: float = np.inf  # the denominator of a proportion
    unseen: float = UNSEEN_PATIENT

    @classmethod
    def proportion(cls, part: np.ndarray, whole: np.ndarray, rows: Resamples, why_undefined: str) -> Estimate:
        """`rows` are those that `whole` counts."""
        return cls(ratio(part, whole), rows.effective_patients, why_undefined, Scale.PROPORTION, len(rows.units))

    @classmethod
    def share(cls, right: np.ndarray, rows: Resamples, why_undefined: str) -> Estimate:
        """The proportion of `rows` that are `right`."""
        misses, hits = rows.sums(right, 2)
        return cls.proportion(hits, hits + misses, rows, why_undefined)

    def without_interval(self) -> Estimate:
        return replace(self, scale=Scale.COUNT)

    @property
    def limits(self) -> tuple[float, float]:
        return _RANGES.get(self.scale, (0.0, 1.0))

    @property
    def _span(self) -> float:
        return 2.0 if self.scale is Scale.AGREEMENT else 1.0

    @property
    def _share(self) -> np.ndarray:
        """The value, from 0 to 1 unless it is a rate."""
        share = (self.values[..., 0] - self.limits[0]) / self._span
        return share if self.scale is Scale.RATE else share.clip(0, 1)

    @cached_property
    def small_sample_factor(self) -> float:
        """For a bootstrap variance: Bessel's correction, and Student's t in place of the normal."""
        freedom = max(self.patients - 1, 1)
        widening = special.stdtrit(freedom, ALPHA / 2) / special.ndtri(ALPHA / 2)
        return float((freedom + 1) / freedom * widening**2)

    @cached_property
    def _drawn_variance(self) -> np.ndarray:
        return self.small_sample_factor * _covariance(self.values, self.values) / self._span**2

    def _unseen_variance(self, distance: np.ndarray) -> np.ndarray:
        """Of one more patient, whose own score lies `distance` away."""
        return self.unseen * (np.maximum(distance, _LEAST_DISTANCE) / max(self.patients, 1)) ** 2

    @cached_property
    def variance(self) -> np.ndarray:
        """With an unseen patient at the further end of the range."""
        further = np.maximum(self._share, 1 - self._share)
        return (self._drawn_variance + self._unseen_variance(further)) * self._span**2

    def _effective_size(self, distance: np.ndarray) -> np.ndarray:
        """The variance of one case over that of the estimate. For a perfect score it is `patients`."""
        if np.isclose(self.cases, self.patients):  # one case a patient: nothing to estimate
            return np.where(np.isnan(self._drawn_variance), np.nan, self.cases)
        share = self._share
        unseen = self._unseen_variance(distance)
        of_one_case = share if self.scale is Scale.RATE else share * (1 - share)
        size = (of_one_case + unseen * max(self.patients, 1)) / (self._drawn_variance + unseen)
        return np.clip(size, 1, max(self.cases, 1))

    def bounds(self, alpha: float = ALPHA) -> Bounds:
        """For each bound, the unseen patient lies at that end of the range."""
        share = self._share
        if self.scale is Scale.COUNT:
            return np.full_like(share, np.nan), np.full_like(share, np.nan)
        below = self._effective_size(share)
        if self.scale is Scale.RATE:
            above = self._effective_size(np.maximum(share, 1))  # a rate has no upper end: one more event an image
            low = np.where(share == 0, 0, special.gammaincinv(share * below, alpha / 2))
            return low / below, special.gammainccinv(share * above + 1, alpha / 2) / above
        above = self._effective_size(1 - share)
        exact = self.scale is Scale.PROPORTION
        low = np.minimum(share, _binomial_low(share, below, alpha, exact))
        high = np.maximum(share, 1 - _binomial_low(1 - share, above, alpha, exact))
        return self.limits[0] + self._span * low, self.limits[0] + self._span * high

    def __sub__(self, other: Estimate) -> Difference:
        return Difference(
            values=self.values - other.values,
            why_undefined=self.why_undefined or other.why_undefined,
            first=replace(self, unseen=UNSEEN_IN_DIFFERENCE),
            second=replace(other, unseen=UNSEEN_IN_DIFFERENCE),
        )


@dataclass(frozen=True)
class Difference(Uncertain):
    """Paired, since both were measured under the same weights. The interval is MOVER's (Zou and Donner 2008)."""

    values: np.ndarray
    why_undefined: str
    first: Estimate
    second: Estimate

    @property
    def limits(self) -> tuple[float, float]:
        least, most = self.first.limits
        return least - most, most - least

    @cached_property
    def _correlation(self) -> np.ndarray:
        """Under 1 even for models that agree on every patient, as they may not on the unseen one."""
        factor = np.sqrt(self.first.small_sample_factor * self.second.small_sample_factor)
        covariance = factor * _covariance(self.first.values, self.second.values)
        return np.clip(covariance / np.sqrt(self.first.variance * self.second.variance), -1, 1)

    def bounds(self, alpha: float = ALPHA) -> Bounds:
        def joined(one: np.ndarray, other: np.ndarray) -> np.ndarray:
            return np.sqrt(np.maximum(one**2 + other**2 - 2 * self._correlation * one * other, 0))

        first_below, first_above = self.first.margins(alpha)
        second_below, second_above = self.second.margins(alpha)
        return self._within(joined(first_below, second_above), joined(first_above, second_below))


@dataclass(frozen=True)
class OverSeeds(Uncertain):
    """The mean over runs. Its margins join those over patients and Student's over seeds, in quadrature."""

    values: np.ndarray
    why_undefined: str
    over_patients: Uncertain
    by_seed: np.ndarray

    @classmethod
    def of(cls, runs: Sequence[Uncertain]) -> OverSeeds:
        mean = _mean_of_runs(runs)
        return cls(mean.values, mean.why_undefined, mean, np.stack([run.values[..., 0] for run in runs]))

    @property
    def limits(self) -> tuple[float, float]:
        return self.over_patients.limits

    def bounds(self, alpha: float = ALPHA) -> Bounds:
        seeds = len(self.by_seed)
        over_seeds = special.stdtrit(seeds - 1, alpha / 2) * self.by_seed.std(0, ddof=1) / np.sqrt(seeds)
        below, above = self.over_patients.margins(alpha)
        return self._within(np.hypot(below, over_seeds), np.hypot(above, over_seeds))


def mean_over_classes(estimates: Sequence[Estimate], most_patients: float, why_undefined: str) -> Estimate:
    """Over the classes for which the metric is defined."""
    values = mean_of_defined(np.stack([estimate.values for estimate in estimates]))
    counts = np.array([max(estimate.patients, 1) for estimate in estimates if not np.isnan(estimate.value)])
    # The variance of a mean is set by its rarest classes.
    patients = len(counts) ** 2 / (1 / counts).sum() if len(counts) else 0
    return Estimate(values, min(patients, most_patients), why_undefined)


def _mean_of_runs(runs: Sequence[Uncertain]) -> Uncertain:
    if gaps := [run for run in runs if isinstance(run, Difference)]:
        return _mean_estimate([gap.first for gap in gaps]) - _mean_estimate([gap.second for gap in gaps])
    return _mean_estimate([run for run in runs if isinstance(run, Estimate)])


def _mean_estimate(runs: Sequence[Estimate]) -> Estimate:
    scarcest = min(runs, key=lambda run: run.patients)
    return replace(scarcest, values=np.mean([run.values for run in runs], 0))


def _binomial_low(share: np.ndarray, size: np.ndarray, alpha: float, exact: bool) -> np.ndarray:
    """Clopper-Pearson's lower bound if `exact`, else Jeffreys'."""
    events = share * size
    if exact:
        return np.where(events == 0, 0, special.betaincinv(events, size - events + 1, alpha / 2))
    return special.betaincinv(events + 0.5, size - events + 0.5, alpha / 2)


def _covariance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Over the resamples in which both are defined. NaN without two of them."""
    defined = ~np.isnan(first[..., 1:] + second[..., 1:])
    count = defined.sum(-1)
    one = np.where(defined, first[..., 1:], 0)
    other = np.where(defined, second[..., 1:], 0)
    return ratio((one * other).sum(-1) - ratio(one.sum(-1) * other.sum(-1), count), count - 1)
