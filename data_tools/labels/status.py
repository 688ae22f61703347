"""The four states. The absence of a box is not a negative."""

import numpy as np
import pandas as pd

from data_tools.errors import UserError, some
from data_tools.notes import Notes
from data_tools.settings import DataSettings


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
    absent_is_negative: bool,
    settings: DataSettings,
    notes: Notes,
) -> pd.DataFrame:
    """`status` and `label` for each image, and `patient_label` where only its patient is known to be ill."""

    def among(selected: pd.Series) -> np.ndarray:
        return images.index.isin(rows["image"][selected])

    finds, denies = rows["state"].isin(["box", "positive"]), rows["state"] == "negative"
    own = ~rows["shared"] | settings.inherit_labels
    boxed, positive, negative = images.index.isin(boxes["image"]), among(finds & own), among(denies)
    ill = among(finds & ~own)

    # Readers may disagree, and then the finding stands. Anything else is a mistake in the labels.
    if (clash := denies & (rows["reader"] == "") & positive[rows["image"]]).any():
        row = rows[clash].iloc[0]
        other = rows["where"][finds & (rows["image"] == row["image"])].iloc[0]
        raise UserError(
            f"{images['image_id'][row['image']]} has no finding by {row['where']}, and has one by {other}. "
            f"Correct one of them ({rows['image'][clash].nunique():,} images have such a conflict)."
        )
    notes.add("images where readers disagree", images["image_id"][positive & negative], "the finding is kept")
    lost = among(rows["state"] == "box") & ~boxed
    notes.add("images that lost their last box", images["image_id"][lost], "kept as positive")

    patient_boxed = images["group"].isin(images["group"][boxed]).to_numpy()
    if settings.fully_boxed_patients:
        negative = negative | patient_boxed
    silent = ~(positive | negative)
    if settings.unlabelled == "negative" or absent_is_negative and settings.unlabelled is None:
        # An ill patient without a single box has the finding somewhere, so no slice can be cleared.
        negative = negative | silent & (~ill | patient_boxed)
    elif settings.unlabelled is None and not negative.any() and (absent := ~among(finds | denies)).any():
        raise UserError(
            f"The labels list no negatives, and leave out {absent.sum():,} images "
            f"({some(images['image_id'][absent], 3)}). Add --unlabelled negative if these have no finding, "
            "or --unlabelled skip if nobody looked at them."
        )

    status = np.select([boxed, positive, negative], ["boxed", "positive", "negative"], "unknown")
    labels = {
        name: joined_classes(rows["image"][selected], rows["class"][selected]).reindex(images.index).fillna("")
        for name, selected in [("label", finds & own), ("patient_label", finds & ~own)]
    }
    return images.assign(status=status, patient_ill=ill, **labels)


def patient_table(images: pd.DataFrame, negative_name: str) -> pd.DataFrame:
    marks = pd.DataFrame({state: images["status"] == state for state in ("boxed", "positive", "unknown")})
    marks["positive"] |= images["patient_ill"]
    seen = marks.groupby(images["group"], sort=False).any()
    patients = images.groupby("group", sort=False)[["split", "cluster"]].first()
    patients["status"] = np.select([seen[state] for state in seen], list(seen), "negative")
    ill = images[(images["status"] != "negative") | images["patient_ill"]]
    classes = ill[["group", "label", "patient_label"]].drop_duplicates()
    classes = classes.assign(name=(classes["label"] + "|" + classes["patient_label"]).str.split("|")).explode("name")
    patients["label"] = joined_classes(classes["group"], classes["name"]).reindex(patients.index).fillna("")
    patients.loc[patients["status"] == "negative", "label"] = negative_name
    return patients.reset_index()[["group", "split", "status", "label", "cluster"]]
