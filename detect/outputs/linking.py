"""findings.csv of `predict`."""

import pandas as pd

from data_tools.tables import CORNERS


def finding_table(images: pd.DataFrame, boxes: pd.DataFrame) -> pd.DataFrame:
    """One row a finding, with the box and slice of its highest score."""
    placed = boxes.merge(images[["image_id", "group", "series", "position"]], on="image_id").sort_values("position")
    spans = placed.groupby("finding")["image_id"].agg(slices="size", first_image="first", last_image="last")
    best = placed.sort_values("score", ascending=False, kind="stable").drop_duplicates("finding")
    return best[["finding", "group", "series", "class", "score", "image_id", *CORNERS]].join(spans, on="finding")
