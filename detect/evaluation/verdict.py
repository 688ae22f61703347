"""The one sentence on the primary comparison."""

import numpy as np

from data_tools.status import has_finding, is_negative
from detect.evaluation.cohort import Cohort
from detect.evaluation.intervals import Uncertain

FEWEST_PATIENTS = 10  # on each side: the intervals are known to cover from here
_LEAST_SHOWN = 0.001


def verdict(primary: Uncertain | None, cohort: Cohort, seeds: int = 1) -> str:
    """`primary` is image-level AUROC of the derived classifier minus that of the direct one."""
    if primary is None:
        return "There is no verdict on boxes against direct classification, since only one kind of model was scored."
    ill = cohort.patients_with(has_finding)
    well = cohort.patients_with(is_negative)
    low, high = primary.interval
    if min(ill, well) < FEWEST_PATIENTS or np.isnan(low):
        return (
            f"There are too few patients to say which model classifies better: {ill} with a finding and "
            f"{well} with a negative image, where {FEWEST_PATIENTS} of each are needed."
        )
    subject = "For these two trained models" if seeds == 1 else f"Over runs of {seeds} seeds"
    if low > 0:
        finding = "the detector classifies images better than the direct classifier"
    elif high < 0:
        finding = "the direct classifier classifies images better than the detector"
    else:
        finding = (
            "there is no clear difference between the detector and the direct classifier: "
            "this test cannot tell them apart"
        )
    digits = 3 if min(abs(low), abs(high)) >= _LEAST_SHOWN else 4
    p_value = f"p = {primary.p_value:.3f}" if primary.p_value >= _LEAST_SHOWN else f"p < {_LEAST_SHOWN}"
    return (
        f"{subject}, {finding} (AUROC of detector minus classifier {primary.value:+.{digits}f}, "
        f"95% interval {low:+.{digits}f} to {high:+.{digits}f}, {p_value})."
    )
