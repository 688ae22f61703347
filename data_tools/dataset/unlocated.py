"""Findings that are known of a patient, and of none of their images."""

import pandas as pd

from data_tools.dataset.folder import Dataset
from data_tools.status import Status, has_finding, is_known


def unlocated(dataset: Dataset) -> pd.Series:
    """For each image, whether it is an `unknown` one of a patient who is ill, and has no image known to show it."""
    images = dataset.images
    ill = dataset.patients["group"][has_finding(dataset.patients["status"])]
    located = images["group"][has_finding(images["status"])]
    return ~is_known(images["status"]) & images["group"].isin(ill) & ~images["group"].isin(located)


def with_patient_labels(dataset: Dataset) -> pd.DataFrame:
    """The images, where each of those stands for the finding that is on one of them."""
    images = dataset.images
    ill = unlocated(dataset)
    labels = images["group"].map(dataset.patients.set_index("group")["label"])
    return images.assign(status=images["status"].mask(ill, Status.POSITIVE), label=images["label"].mask(ill, labels))
