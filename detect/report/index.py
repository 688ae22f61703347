"""The page for browsing what `predict` found."""

from pathlib import Path

import pandas as pd

from detect.inference.predictor import Predictor
from detect.outputs.pictures import Pictures
from detect.report.page import write_page

INDEX_FILES = ("index.html",)


def write_index(
    folder: Path,
    images: pd.DataFrame,
    boxes: pd.DataFrame,
    patients: pd.DataFrame,
    predictor: Predictor,
    pictures: Pictures,
) -> None:
    """One entry for each series or loose image, the most suspicious first."""
    failed, scored = images[images["result"] == "failed"], images[images["result"] != "failed"]
    wanted = [
        name for name in ("fused_probability", "detector_probability", "classifier_probability") if name in scored
    ]
    suspicion = scored[wanted[0]] if wanted else scored.filter(like="_probability:").max(axis=1)
    scored = scored.assign(suspicion=suspicion.astype(float).round(4)).sort_values("position", kind="stable")
    entries: dict[str, list[tuple[str, str, float, str]]] = {}
    for series, *row in scored[["series", "image_id", "result", "suspicion", "overlay"]].itertuples(index=False):
        entries.setdefault(series or row[0], []).append(tuple(row))
    write_page(
        folder / "index.html",
        "index.html",
        entries=sorted(entries.values(), key=lambda slices: -max(row[2] for row in slices)),
        measure="calibrated probability of a finding" if wanted else "probability of the likeliest class",
        count=len(scored),
        failed=failed[["image_id", "error"]].to_numpy().tolist(),
    )
