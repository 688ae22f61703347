"""The images that are scored, with their truth and the resamples that every model shares."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from data_tools.dataset.folder import Dataset
from data_tools.status import Status, has_finding, is_boxed, is_known, is_negative
from data_tools.task import STATED, Task
from detect.evaluation.resampling import Resamples


@dataclass(frozen=True)
class Cohort:
    task: Task
    images: pd.DataFrame
    boxes: pd.DataFrame
    ignored: pd.DataFrame
    patients: pd.DataFrame  # in the order of their first images
    resamples: Resamples
    numbered: bool = False  # the positions of slices are their numbers
    of_challenge: bool = False  # the RSNA challenge's metric applies

    @classmethod
    def of(cls, dataset: Dataset, rows: np.ndarray, task: Task, resamples: int) -> Cohort:
        images = dataset.images.iloc[rows].reset_index(drop=True)
        return cls(
            task=task,
            images=images,
            boxes=dataset.boxes,
            ignored=dataset.ignored,
            patients=_patients_of(images, dataset.patients),
            resamples=Resamples.draw(images["cluster"], resamples),
            numbered=bool(dataset.settings.get("series")),
            of_challenge=bool(dataset.settings.get("challenge")),
        )

    def part(self, selected: np.ndarray) -> Cohort:
        """A subgroup. A patient who is only partly in it is judged by the images that are."""
        images = self.images[selected].reset_index(drop=True)
        patients = _patients_of(images, self.patients)
        divided = patients["group"].isin(self.images["group"][~selected]) & ~is_negative(patients["status"])
        if divided.any():
            shown = _shown_by(images, self.task).loc[patients["group"][divided]]
            patients.loc[divided, ["status", "label"]] = shown[["status", "label"]].to_numpy()
            if STATED in patients:
                patients.loc[divided, STATED] = ""
        return replace(self, images=images, patients=patients, resamples=self.resamples.of(selected))

    @cached_property
    def patient_of_image(self) -> np.ndarray:
        return pd.factorize(self.images["group"])[0]

    def level(self, name: str) -> tuple[pd.DataFrame, Resamples]:
        if name == "image":
            return self.images, self.resamples
        _, first_images = np.unique(self.patient_of_image, return_index=True)
        return self.patients, self.resamples.of(first_images)


def _patients_of(images: pd.DataFrame, patients: pd.DataFrame) -> pd.DataFrame:
    return patients.set_index("group").loc[images["group"].unique()].reset_index()


def _shown_by(images: pd.DataFrame, task: Task) -> pd.DataFrame:
    """By group, the status and label that these images alone give a patient."""
    status = images["status"]
    marks = {
        Status.BOXED: is_boxed(status),
        Status.POSITIVE: has_finding(status),
        Status.UNKNOWN: ~is_known(status),
    }
    seen = pd.DataFrame(marks).groupby(images["group"]).any()
    shown = pd.DataFrame({"status": np.select(seen.to_numpy().T, list(marks), Status.NEGATIVE)}, seen.index)
    labels = images["label"][has_finding(status)].groupby(images["group"]).agg(_joined_labels)
    shown["label"] = labels.reindex(shown.index, fill_value="").mask(is_negative(shown["status"]), task.negative)
    return shown


def _joined_labels(labels: pd.Series) -> str:
    return "|".join(sorted({name for label in labels for name in label.split("|") if name}))
