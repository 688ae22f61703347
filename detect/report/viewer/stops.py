"""The images at which a patient opens, and those that "next finding" visits. Images are in reading order."""

import numpy as np
import pandas as pd

from data_tools.status import has_finding
from detect.report.viewer.content import Coded
from detect.report.viewer.readings import Outcome, Tone, with_outcome


def opening_rows(images: pd.DataFrame, patients: pd.DataFrame, verdicts: Coded, suspicion: np.ndarray) -> np.ndarray:
    """Each patient's most suspicious image; for one who was missed, of those that truly show the finding."""
    patient = pd.Index(patients["group"]).get_indexer(images["group"])
    missed = with_outcome(verdicts, Outcome.MISS)[patient] & has_finding(images["status"]).to_numpy()
    order = np.lexsort((-np.nan_to_num(suspicion, nan=-1), ~missed, patient))
    _, firsts = np.unique(patient[order], return_index=True)
    return order[firsts]


def finding_rows(
    images: pd.DataFrame, tones: pd.Series, suspicion: np.ndarray, linked: pd.DataFrame | None = None
) -> np.ndarray:
    """The most suspicious image of each run of flagged slices, and of each true finding that those pass over.

    One run may hold several findings. With boxes that are `linked` into findings, each is visited at its best box.
    """
    ranked = pd.Series(np.nan_to_num(suspicion), images.index)
    stops = ranked.groupby(_runs(images, tones == Tone.FINDING)).idxmax().to_numpy(int)
    if linked is not None:
        ids = images["image_id"]
        best = linked.sort_values("score", ascending=False).drop_duplicates("finding")["image_id"]
        unboxed = stops[~ids.iloc[stops].isin(linked["image_id"])]
        stops = np.union1d(np.flatnonzero(ids.isin(best)), unboxed)
    true_runs = _runs(images, has_finding(images["status"]))
    passed_over = true_runs.mask(true_runs.isin(true_runs.iloc[stops]))
    return np.union1d(stops, ranked.groupby(passed_over).idxmax().to_numpy(int))


def _runs(images: pd.DataFrame, marked: pd.Series) -> pd.Series:
    """A number for each unbroken run of marked slices; missing for the other images."""
    keys = images[["group", "series"]].assign(marked=marked)
    starts = (keys != keys.shift()).any(axis=1) | (images["series"] == "")
    return starts.cumsum().where(marked)
