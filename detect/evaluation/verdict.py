"""Paired differences between models, and the one sentence on the primary comparison."""

from collections.abc import Sequence

import numpy as np

from detect.evaluation.measure import Cohort, Results
from detect.evaluation.resampling import Estimate

FEWEST_PATIENTS = 10
_COMPARED = ("auroc", "average_precision", "sensitivity", "specificity", "f1", "macro_auroc", "ap", "ap50", "froc")


def differences(results: Results, pairs: Sequence[tuple[str, str]]) -> Results:
    return {
        (f"{first} minus {second}", level, metric): estimate - results[second, level, metric]
        for first, second in pairs
        for (model, level, metric), estimate in results.items()
        if model == first and metric in _COMPARED and (second, level, metric) in results
    }


def pool_seeds(estimates: Sequence[Estimate]) -> Estimate:
    """The mean over runs. Each resample of patients also gets a draw of the mean's uncertainty over seeds."""
    values = np.stack([estimate.values for estimate in estimates])
    spread = values[:, 0].std(ddof=1) / np.sqrt(len(values))
    noise = np.random.default_rng(0).standard_t(len(values) - 1, values.shape[1] - 1)
    return Estimate(values.mean(0) + np.append(0, spread * noise), estimates[0].patients, estimates[0].why_undefined)


def verdict(primary: Estimate | None, cohort: Cohort, seeds: int = 1) -> str:
    """`primary` is image-level AUROC of the derived classifier minus that of the direct one."""
    if primary is None:
        return "There is no verdict on boxes against direct classification, since only one kind of model was scored."
    ill, well = cohort.patients_with("boxed", "positive"), cohort.patients_with("negative")
    if min(ill, well) < FEWEST_PATIENTS or np.isnan(primary.interval[0]):
        return (
            f"There are too few patients to say which model classifies better: {ill} with a finding and "
            f"{well} with a negative image, where {FEWEST_PATIENTS} of each are needed."
        )
    low, high = primary.interval
    subject = "For these two trained models" if seeds == 1 else f"Over runs of {seeds} seeds"
    if low > 0:
        finding = "the detector classifies images better than the direct classifier"
    elif high < 0:
        finding = "the direct classifier classifies images better than the detector"
    else:
        finding = "there is no clear difference between the detector and the direct classifier"
    digits = 3 if min(abs(low), abs(high)) >= 0.001 else 4
    p_value = f"p = {primary.p_value:.3f}" if primary.p_value >= 0.001 else "p < 0.001"
    return (
        f"{subject}, {finding} (AUROC of detector minus classifier {primary.value:+.{digits}f}, "
        f"95% interval {low:+.{digits}f} to {high:+.{digits}f}, {p_value})."
    )
