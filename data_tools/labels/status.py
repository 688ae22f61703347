"""The four states. The absence of a box is not a negative."""

import numpy as np
import pandas as pd

from data_tools.errors import UserError, some
from data_tools.labels.source import FINDINGS, State, of_patients
from data_tools.notes import Notes
from data_tools.settings import DataSettings
from data_tools.status import Status, is_boxed, is_known, is_negative, is_unboxed
from data_tools.task import STATED, Task


def joined_classes(keys: pd.Series, classes: pd.Series) -> pd.Series:
    """For each key, its distinct classes joined by `|`."""
    pairs = pd.DataFrame({"key": keys, "class": classes}).drop_duplicates()
    found: dict[object, list[str]] = {}
    for key, name in pairs[pairs["class"] != ""].sort_values("class").itertuples(index=False):
        found.setdefault(key, []).append(name)
    return pd.Series({key: "|".join(names) for key, names in found.items()}, dtype=str)


def settle_status(
    images: pd.DataFrame,
    rows: pd.DataFrame,
    boxes: pd.DataFrame,
    background: np.ndarray,
    settings: DataSettings,
    notes: Notes,
) -> pd.DataFrame:
    """`images` with six more columns.

    `status` and `label` are the image's own. `patient_ill` and `patient_label` are what is known only of
    its patient, and `patient_stated` is all that a patient's label names.
    `assumed_negative` marks the negatives that no label speaks of.
    `background` marks the images that their format calls negative if they have no label.
    """

    def among(selected: pd.Series) -> np.ndarray:
        return images.index.isin(rows["image"][selected])

    def classes(selected: pd.Series, column: str = "class") -> pd.Series:
        return joined_classes(rows["image"][selected], rows[column][selected]).reindex(images.index).fillna("")

    finds = rows["state"].isin(FINDINGS)
    own = ~rows["shared"] | settings.inherit_labels
    boxed = images.index.isin(boxes["image"])
    positive = among(finds & own)
    ill = among(finds & ~own)
    denied = among(rows["state"] == State.NEGATIVE)
    uncertain = among(rows["state"] == State.UNCERTAIN)
    _refuse_conflicts(images, rows, positive)
    notes.add("images where readers disagree", images["image_id"][positive & denied], "the finding is kept")
    lost = among(rows["state"] == State.BOX) & ~boxed
    notes.add("images that lost their last box", images["image_id"][lost], "kept as positive")
    notes.add("uncertain images", images["image_id"][uncertain & ~positive & ~denied], "kept as unknown")

    # An ill patient without a single box has the finding somewhere, so no slice can be cleared.
    patient_boxed = images["group"].isin(images["group"][boxed]).to_numpy()
    clearable = (~ill | patient_boxed) & ~uncertain
    empty = among(rows["state"] == State.EMPTY)
    negative = denied | empty & clearable
    silent = ~(positive | negative) & clearable
    assumed = np.zeros(len(images), bool)
    if settings.fully_boxed_patients:
        assumed |= silent & patient_boxed
    if settings.unlabelled == "negative":
        assumed |= silent
    elif settings.unlabelled is None:
        assumed |= silent & background
        absent = ~among(rows["state"] != State.SILENT)
        if absent.any() and not (denied | empty | assumed).any():
            raise UserError(
                f"The labels list no negatives, and leave out {absent.sum():,} images "
                f"({some(images['image_id'][absent], 3)}). Add --unlabelled negative if these have no finding, "
                "or --unlabelled skip if nobody looked at them."
            )

    cleared = pd.Series((negative | assumed) & ~positive, images.index).groupby(images["group"]).transform("all")
    notes.add("ill patients whose images are all negative", images["group"][ill & cleared].unique(), "kept as ill")

    cases = {Status.BOXED: boxed, Status.POSITIVE: positive, Status.NEGATIVE: negative | assumed}
    return images.assign(
        status=np.select(list(cases.values()), list(cases), Status.UNKNOWN),
        label=classes(finds & own),
        patient_ill=ill,
        patient_label=classes(finds & ~own),
        patient_stated=classes(finds & of_patients(rows), "stated"),
        assumed_negative=assumed & ~among((rows["state"] != State.SILENT) & ~rows["shared"]),
    )


def _refuse_conflicts(images: pd.DataFrame, rows: pd.DataFrame, positive: np.ndarray) -> None:
    """Readers may disagree, and then the finding stands. Anything else is a mistake in the labels."""
    clash = (rows["state"] == State.NEGATIVE) & (rows["reader"] == "") & positive[rows["image"]]
    if not clash.any():
        return
    row = rows[clash].iloc[0]
    other = rows[rows["state"].isin(FINDINGS) & (rows["image"] == row["image"])].iloc[0]
    choose = "" if other["source"] == row["source"] else ", or choose one with --labels or --set label_format=NAME"
    raise UserError(
        f"{images['image_id'][row['image']]} has no finding by {row['where']}, and has one by {other['where']}. "
        f"Correct one of them{choose} ({rows['image'][clash].nunique():,} images have such a conflict)."
    )


def patient_table(images: pd.DataFrame, task: Task) -> pd.DataFrame:
    """A patient has the first status that any of their images has, and is negative only if all are."""
    status = images["status"]
    marks = {
        Status.BOXED: is_boxed(status),
        Status.POSITIVE: is_unboxed(status) | images["patient_ill"],
        Status.UNKNOWN: ~is_known(status) | images.get("patient_unsure", False),
    }
    seen = pd.DataFrame(marks).groupby(images["group"], sort=False).any()
    patients = images.groupby("group", sort=False)[["split", "cluster"]].first()
    patients["status"] = np.select([seen[state] for state in marks], list(marks), Status.NEGATIVE)
    classes = images[["group", "label", "patient_label"]].assign(label=images["label"].mask(is_negative(status), ""))
    classes = classes.drop_duplicates()
    classes = classes.assign(name=(classes["label"] + "|" + classes["patient_label"]).str.split("|")).explode("name")
    patients["label"] = joined_classes(classes["group"], classes["name"]).reindex(patients.index).fillna("")
    patients.loc[is_negative(patients["status"]), "label"] = task.negative
    patients = patients[["split", "status", "label", "cluster"]]
    if task.patient_classes:
        patients[STATED] = images.groupby("group")["patient_stated"].max()
    return patients.reset_index()
