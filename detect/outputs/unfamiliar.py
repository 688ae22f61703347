"""What `predict` says of images that are unlike those that the model was trained on."""

import pandas as pd

_MOST_IMAGES = 0.5  # of a patient's. A few odd slices, as at the end of a scan, do not make the scan unfamiliar
_MEANING = "They are unlike the images that the model was trained on, so its results for them may mean nothing."
_CHANCE = "Of images like those, about 1% or fewer are flagged by chance."


def is_unfamiliar(table: pd.DataFrame) -> pd.Series:
    """For images or patients. A run of format 1 or 2 gives no such column, and a failed file an empty cell."""
    return table["unfamiliar"].astype(float) == 1 if "unfamiliar" in table else pd.Series(False, table.index)


def with_unfamiliar(patients: pd.DataFrame, scored: pd.DataFrame) -> pd.DataFrame:
    if "unfamiliar" not in scored:
        return patients
    mostly = scored.groupby("group")["unfamiliar"].mean() > _MOST_IMAGES
    return patients.assign(unfamiliar=patients["group"].map(mostly.astype(int)).astype("Int64"))


def unfamiliar_warning(images: pd.DataFrame, patients: pd.DataFrame) -> str:
    """Empty if no image is unfamiliar."""
    count = is_unfamiliar(images).sum()
    if not count:
        return ""
    of_images = f"{count:,} of {images['unfamiliar'].count():,} images"
    of_patients = f"{is_unfamiliar(patients).sum():,} of {patients['unfamiliar'].count():,} patients"
    return f"Unfamiliar: {of_images}, and {of_patients}. {_MEANING} {_CHANCE}"
