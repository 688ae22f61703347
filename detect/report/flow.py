"""Which images were found, left out and analysed. Each count is the sum of those that follow from it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from data_tools.dataset.build import PATIENTS_LEFT_OUT
from data_tools.dataset.folder import NOTES, Dataset
from data_tools.dataset.splits import LEAKS
from data_tools.status import has_finding, is_known, is_negative
from data_tools.tables import read_table
from detect.evaluation.cohort import Cohort
from detect.evaluation.question import Endpoint, Question

SPLIT_TITLES = {"train": "Training", "val": "Validation", "test": "Test"}
EXTERNAL = "External test"
# The notes that are of one image each, with the reason to give. Without one, the note's own is given.
EXCLUSIONS = {
    "unreadable files skipped": "the file could not be read",
    "scouts skipped": "a scout or a dose report",
    "repeated slices skipped": "a second copy of a slice",
    LEAKS: "the patient, or a copy, is in another split",
    "images left out": "",
}


@dataclass(frozen=True)
class Part:
    """A split, or the whole dataset."""

    title: str
    images: pd.DataFrame
    patients: pd.DataFrame

    def by_status(self, level: str, has_any: bool) -> dict[str, int]:
        status = (self.images if level == "image" else self.patients)["status"]
        counts = {
            "with a finding" if has_any else "labelled": has_finding(status).sum(),
            "without a finding": is_negative(status).sum(),
            "of unknown status": (~is_known(status)).sum(),
        }
        return {name: int(count) for name, count in counts.items()}


@dataclass(frozen=True)
class Flow:
    question: Question
    excluded: dict[str, int]  # images, by reason
    patients_excluded: int  # who lost all of their images in splitting
    whole: Part
    parts: list[Part]  # the last is what was scored
    not_analysed: dict[str, int]  # of that one's images or patients, as the question asks, by reason
    analysed: dict[str, int]

    @property
    def found(self) -> int:
        return len(self.whole.images) + sum(self.excluded.values())

    @classmethod
    def of(cls, dataset: Dataset, notes: pd.DataFrame, cohort: Cohort, question: Question, external: bool) -> Flow:
        whole = Part("All", dataset.images, dataset.patients)
        left_out = notes[notes["what"].isin(list(EXCLUSIONS))]
        reasons = [EXCLUSIONS[what] or reason.partition(";")[0] for what, reason in left_out[["what", "reason"]].values]
        cases, _ = cohort.level(question.level)
        not_analysed, analysed = _analysis(cases, question)
        return cls(
            question=question,
            excluded=pd.Series(reasons, dtype=str).value_counts(sort=False).to_dict(),
            patients_excluded=int((notes["what"] == PATIENTS_LEFT_OUT).sum()),
            whole=whole,
            parts=[Part(EXTERNAL, whole.images, whole.patients)] if external else split_parts(dataset),
            not_analysed={reason: int(count) for reason, count in not_analysed.items() if count},
            analysed={name: int(count) for name, count in analysed.items()},
        )


def split_parts(dataset: Dataset) -> list[Part]:
    return [
        Part(title, *(table[table["split"] == split] for table in (dataset.images, dataset.patients)))
        for split, title in SPLIT_TITLES.items()
        if len(dataset.rows(split))
    ]


def read_notes(dataset: Dataset) -> pd.DataFrame:
    """What `prepare` dropped, left out or decided."""
    columns = ["what", "item", "reason"]
    path = dataset.path / NOTES
    return read_table(path, columns, strip=False) if path.exists() else pd.DataFrame(columns=columns, dtype=str)


def _analysis(cases: pd.DataFrame, question: Question) -> tuple[dict[str, np.integer], dict[str, np.integer]]:
    known = is_known(cases["status"]).to_numpy()
    not_analysed = {"unknown status": (~known).sum()}
    if not question.defined:
        return not_analysed, {"labelled": known.sum()}
    truth = question.truth(cases)
    endpoint = question.endpoint
    if endpoint is None:
        return not_analysed, {"with a finding": (truth == 1).sum(), "without a finding": (truth == 0).sum()}
    has_first = Endpoint(endpoint.task, endpoint.positive).truth(cases)
    not_analysed |= {
        "a finding of unstated class": (known & np.isnan(has_first)).sum(),
        "neither class": (np.isnan(truth) & (has_first == 0)).sum(),
        "both classes": (np.isnan(truth) & (has_first == 1)).sum(),
    }
    return not_analysed, {
        endpoint.positive: (truth == 1).sum(),
        endpoint.other or f"not {endpoint.positive}": (truth == 0).sum(),
    }
