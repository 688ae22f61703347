"""The primary comparison in words."""

import math
from dataclasses import dataclass

import numpy as np

from detect.evaluation.cohort import Cohort
from detect.evaluation.intervals import FEWEST_PATIENTS, OverSeeds, Uncertain
from detect.evaluation.question import Question
from detect.evaluation.sample_size import MOST_PATIENTS, POWER, patients_needed

NO_QUESTION = "There is no verdict, since no class means that there is no finding. Choose one with --endpoint."
NO_RIVAL = "There is no verdict on boxes against direct classification, since only one kind of model was scored."
_FEWEST_FOR_VARIANCE = 5  # on each side, to guess from them how many would be enough
_LEAST_SHOWN = 0.001


@dataclass(frozen=True)
class Patients:
    """Those whom the question is asked of. One may have images on both sides; patients tied by a copy count once."""

    positive: int
    negative: int
    total: int

    @classmethod
    def of(cls, cohort: Cohort, question: Question) -> Patients:
        table, resamples = cohort.level(question.level)
        truth = question.truth(table)
        return cls(*(len(np.unique(resamples.units[rows])) for rows in (truth == 1, truth == 0, ~np.isnan(truth))))

    @property
    def scarcer(self) -> int:
        return min(self.positive, self.negative)


def verdict(primary: Uncertain, question: Question, patients: Patients, seeds: int = 1, subject: str = "") -> str:
    """`primary` is the detector's AUROC minus the classifier's. `subject` opens the sentence in place of the usual."""
    low, high = primary.interval
    about = f" for {question.endpoint}" if question.endpoint else ""
    if patients.scarcer < FEWEST_PATIENTS or np.isnan(low):
        positive, negative = question.sides()
        return (
            f"There are too few patients to say which model classifies better{about}: {patients.positive} with "
            f"{positive} and {patients.negative} with {negative}, where {FEWEST_PATIENTS} of each are needed."
        ) + _what_would_settle_it(primary, patients)
    subject = subject or ("For these two trained models" if seeds == 1 else f"Over runs of {seeds} seeds")
    advice = ""
    if low > 0:
        finding = f"the detector classifies {question.level}s better than the classifier{about}"
    elif high < 0:
        finding = f"the classifier classifies {question.level}s better than the detector{about}"
    else:
        level = " on patients" if question.level == "patient" else ""
        finding = (
            f"there is no clear difference between the detector and the classifier{level}{about}: "
            "this test cannot tell them apart"
        )
        advice = _what_would_settle_it(primary, patients)
    digits = 3 if min(abs(low), abs(high)) >= _LEAST_SHOWN else 4
    p_value = f"p = {primary.p_value:.3f}" if primary.p_value >= _LEAST_SHOWN else f"p < {_LEAST_SHOWN}"
    return (
        f"{subject}, {finding} (AUROC of detector minus classifier {primary.value:+.{digits}f}, "
        f"95% interval {low:+.{digits}f} to {high:+.{digits}f}, {p_value}).{advice}"
    )


def lone_result(model: str, auroc: Uncertain, question: Question) -> str:
    """In place of a verdict, where there is no detector and classifier to compare."""
    low, high = auroc.interval
    if np.isnan(low):
        return NO_RIVAL
    return f"{model}: AUROC {auroc.value:.3f} (95% interval {low:.3f} to {high:.3f}) for {question}. {NO_RIVAL}"


def _what_would_settle_it(primary: Uncertain, patients: Patients) -> str:
    if patients.scarcer < _FEWEST_FOR_VARIANCE or np.isnan(primary.interval[0]):
        return ""
    needed = max(patients_needed(primary, patients.total), patients.total * FEWEST_PATIENTS / patients.scarcer)
    if math.isinf(needed):
        if isinstance(primary, OverSeeds) and math.isfinite(patients_needed(primary.over_patients, patients.total)):
            return (
                f" The seeds gave differences from {primary.by_seed.min():+.3f} to {primary.by_seed.max():+.3f}, "
                "a spread that more patients would not overcome: train more seeds."
            )
        return f" Not even {MOST_PATIENTS:,} patients would settle a difference so small."
    step = 10 ** max(len(str(int(needed))) - 2, 0)  # two digits
    return (
        f" About {math.ceil(needed / step) * step:,} patients like these {patients.total:,} would settle "
        f"a difference of the size seen ({primary.value:+.2g}), with {POWER:.0%} power."
    )
