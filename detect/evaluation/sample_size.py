"""How many patients would settle a difference of the size seen. benchmarks/sample_size.py checks it."""

from dataclasses import replace

import numpy as np
from scipy import optimize, special

from detect.evaluation.intervals import ALPHA, Difference, Estimate, OverSeeds, Uncertain

POWER = 0.8
MOST_PATIENTS = 100_000


def patients_needed(gap: Uncertain, patients: int) -> float:
    """The size of a test like this one of `patients` whose interval would miss zero with the chance POWER.

    It takes the difference seen for the true one. Infinite past MOST_PATIENTS.
    """
    error = np.nanstd(gap.values[1:], ddof=1)

    def clearance(log_times: float) -> float:
        """Of the interval around the least difference that POWER of such tests would see."""
        times = np.exp(log_times)
        below, above = _enlarged(gap, times).margins(ALPHA)
        least_seen = abs(gap.value) - special.ndtri(POWER) * error / np.sqrt(times)
        return float(least_seen - (below if gap.value > 0 else above))

    most = np.log(max(MOST_PATIENTS / patients, 1))
    if not clearance(most) > 0:
        return np.inf
    if clearance(0) >= 0:
        return patients
    return patients * float(np.exp(optimize.brentq(clearance, 0, most, xtol=1e-3)))


def _enlarged(found: Uncertain, times: float) -> Uncertain:
    """As if measured on `times` as many patients. The spread over seeds stays."""
    if isinstance(found, OverSeeds):
        return replace(found, over_patients=_enlarged(found.over_patients, times))
    assert isinstance(found, Difference)
    return _enlarged_estimate(found.first, times) - _enlarged_estimate(found.second, times)


def _enlarged_estimate(found: Estimate, times: float) -> Estimate:
    values = found.value + (found.values - found.value) / np.sqrt(times)
    return replace(found, values=values, patients=found.patients * times, cases=found.cases * times)
