"""What a dataset's series are like, by which the plan decides how to use neighbouring slices. Needs no torch."""

import numpy as np
import pandas as pd

from data_tools.dataset.folder import Dataset
from data_tools.status import has_finding, is_negative


def share_with_neighbours(dataset: Dataset, rows: np.ndarray) -> float:
    before, _, after = dataset.neighbours[rows].T
    return float((before != after).mean())


def slice_spacing(dataset: Dataset, rows: np.ndarray) -> float | None:
    """The median in mm. None where slices are only numbered: by their names, or by their place in a volume."""
    positions = dataset.images["position"].to_numpy(float)
    frames = pd.to_numeric(dataset.images["frame"].iloc[rows], errors="coerce").to_numpy(float, na_value=np.nan)
    if dataset.settings.get("series") or (positions[rows] == frames).all():
        return None
    steps = positions[dataset.neighbours[rows, 2]] - positions[rows]
    return float(np.median(steps[steps > 0]))


def share_going_on(dataset: Dataset, rows: np.ndarray) -> float:
    """Of the positive slices, those with a neighbour that is not known to be negative."""
    status = dataset.images["status"]
    positives = rows[has_finding(status).to_numpy()[rows]]
    around = dataset.neighbours[positives]
    goes_on = (around != positives[:, None]) & ~is_negative(status).to_numpy()[around]
    return float(goes_on.any(1).mean()) if len(positives) else 1
