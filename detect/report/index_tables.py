"""The tables of `predict`, in the viewer's order and joined with the truth."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from data_tools.status import Status, has_finding, is_boxed, is_known, is_negative
from data_tools.tables import CORNERS
from detect.inference.result import FAILED
from detect.outputs.truth import Truth
from detect.report.viewer.content import in_reading_order


def viewer_tables(
    images: pd.DataFrame, patients: pd.DataFrame, truths: Mapping[str, Truth]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Both gain `status`, `label`, `split`, `problem` and `undecided`. Every image has a patient, and the reverse."""
    images = pd.concat([images, _stand_ins(patients[~patients["group"].isin(images["group"])])], ignore_index=True)
    images = images.fillna({"group": "", "series": "", "error": ""})
    images = images.copy()  # in one piece: pandas warns of each column added to a wide table in many
    images["group"] = images["group"].mask(images["group"] == "", images["image_id"])
    images["problem"] = images["error"]
    images = in_reading_order(images).reset_index(drop=True)
    for name in ("status", "label", "split", "patient_status"):
        known = {image_id: str(getattr(truth, name)) for image_id, truth in truths.items()}
        images[name] = images["image_id"].map(known).astype(object).fillna("")

    patients = patients.copy().set_index("group").reindex(images["group"].unique()).rename_axis("group").reset_index()
    patients["result"] = patients["result"].fillna(FAILED)
    patients["undecided"] = patients["incomplete"] != 0
    images["undecided"] = images["group"].isin(patients["group"][patients["undecided"]]) | (images["error"] != "")
    return images, patients.assign(**_patient_truth(images))


def _stand_ins(patients: pd.DataFrame) -> pd.DataFrame:
    """A failed image for each patient of whom no file has a row, so that there is something to open."""
    groups = patients["group"]
    return pd.DataFrame({"image_id": groups, "group": groups, "result": FAILED, "error": patients["problem"]})


def _joined_by_patient(labels: pd.Series, groups: pd.Series) -> np.ndarray:
    """For each patient, every name in their images' labels."""
    pairs = pd.DataFrame({"group": groups, "label": labels})[labels != ""].drop_duplicates()
    names: dict[str, set[str]] = {}
    for group, label in pairs.itertuples(index=False):
        names.setdefault(group, set()).update(label.split("|"))
    return np.array(["|".join(sorted(names.get(group, ()))) for group in groups.unique()], object)


def _patient_truth(images: pd.DataFrame) -> dict[str, np.ndarray]:
    """From the images that were given, which may be only some of those that the dataset has for a patient."""
    groups = images["group"]
    status = images["status"]
    patient_status = images["patient_status"]

    def anywhere(mask: pd.Series) -> np.ndarray:
        return mask.groupby(groups, sort=False).any().to_numpy()

    # Where an image is unlabelled or was not seen, only the dataset can speak for the patient.
    open_question = ~is_known(status) | images["undecided"] & (status != "")
    ill = anywhere(has_finding(status) | open_question & has_finding(patient_status))
    first_that_holds = {
        Status.BOXED: anywhere(is_boxed(status)),
        Status.POSITIVE: ill,
        Status.UNKNOWN: anywhere(open_question & ~is_negative(patient_status)),
        Status.NEGATIVE: anywhere(status != ""),
    }
    # The name of the healthy class says nothing of a patient who is ill on another image.
    labels = images["label"].mask(is_negative(status) & ill[pd.factorize(groups)[0]], "")
    return {
        "status": np.select(list(first_that_holds.values()), list(first_that_holds), ""),
        "label": _joined_by_patient(labels, groups),
        "split": _joined_by_patient(images["split"], groups),
    }


def true_box_table(truths: Mapping[str, Truth]) -> pd.DataFrame:
    rows = [(image_id, box.name, *box.corners) for image_id, truth in truths.items() for box in truth.boxes]
    return pd.DataFrame(rows, columns=["image_id", "class", *CORNERS])


def boxed_elsewhere(boxes: pd.DataFrame, true_boxes: pd.DataFrame, images: pd.DataFrame, by: str) -> set[str]:
    """The images or patients, `by` that column of `images`, who have both kinds of box and none touching a true one."""

    def owners(image_ids: pd.Series) -> set[str]:
        return set(images[by][images["image_id"].isin(image_ids)])

    pairs = boxes.astype({"image_id": object}).merge(
        true_boxes.astype({"image_id": object}), on="image_id", suffixes=("", "_true")
    )
    across = (pairs["x1"] < pairs["x2_true"]) & (pairs["x1_true"] < pairs["x2"])
    down = (pairs["y1"] < pairs["y2_true"]) & (pairs["y1_true"] < pairs["y2"])
    with_both = owners(boxes["image_id"]) & owners(true_boxes["image_id"])
    return with_both - owners(pairs["image_id"][across & down])
