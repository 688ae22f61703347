"""The `group` of each image in a dataset, where labels too may name the patient."""

import pandas as pd

from data_tools.catalogue.names import Pattern
from data_tools.catalogue.people import EACH_IMAGE
from data_tools.errors import UserError, some


def assign_groups(images: pd.DataFrame, by_labels: pd.Series, pattern: str | None) -> pd.Series:
    """From `--group`, else a patient column, else the DICOM header. Empty where none of them tells."""
    if pattern == EACH_IMAGE:
        return images["file"]  # the frames of a volume stay together
    if pattern is not None:
        groups = pd.Series(map(Pattern(pattern).capture, images["image_id"].tolist()), images.index)
        if (missed := groups == "").any():
            raise UserError(
                f"--group '{pattern}' captures nothing in {missed.sum():,} images: "
                f"{some(images['image_id'][missed], 3)}. {suggestion(images['file'])}"
            )
        return groups
    # An image that the table leaves out takes the table's name for the patient in its header.
    both = pd.DataFrame({"header": images["person"], "table": by_labels}).drop_duplicates()
    both = both[(both != "").all(axis=1)].drop_duplicates("header", keep=False)
    by_header = images["person"].map(both.set_index("header")["table"]).astype("string").fillna(images["person"])
    return by_labels.mask(by_labels == "", by_header).astype(str)


def require_groups(images: pd.DataFrame) -> pd.Series:
    """An image that is neither trained on nor scored may go without a patient; no other."""
    missing = images["group"] == ""
    if (needed := missing & (images["status"] != "unknown")).any():
        raise UserError(
            f"No patient is known for {needed.sum():,} images ({some(images['image_id'][needed], 3)}), so one "
            f"patient could end up in two splits. (A PatientID such as ANONYMOUS, or one that most studies share, "
            f"names nobody.) Add a patient_id column to the labels. {suggestion(images['file'])}"
        )
    return images["group"].mask(missing, images["file"])


def suggestion(files: pd.Series) -> str:
    sample = files.head(5000)
    for pattern in (r"([^/_]+)_[^/]*$", r"([^/]+)[_-][^/_-]*$", r"([^/]+)/[^/]+$"):
        found = sample.str.extract(pattern)[0]
        if found.notna().all() and 6 <= found.nunique() < len(sample):
            break
    else:
        pattern, found = r"([^/_.]+)[^/]*$", sample.str.extract(r"([^/_.]+)[^/]*$")[0]
    return (
        f"If the path names the patient, give a pattern such as --group '{pattern}', which reads "
        f"'{found.iloc[0]}' from {sample.iloc[0]}. If every image is a different patient, use --group image."
    )
