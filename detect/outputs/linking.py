"""Joining boxes on neighbouring slices into findings."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from data_tools.catalogue.series import neighbours
from data_tools.pixels.geometry import overlaps
from data_tools.tables import CORNERS

LINK_IOU = 0.2


def link_boxes(images: pd.DataFrame, boxes: pd.DataFrame, numbered: bool | Sequence[bool]) -> np.ndarray:
    """A finding number, from 1, for each box.

    Boxes of one class on neighbouring slices are joined, highest IoU first, at most one to a side.
    """
    before = neighbours((images["group"] + "\n" + images["series"]).tolist(), images["position"].tolist(), numbered)[
        :, 0
    ]
    rows = pd.Index(images["image_id"]).get_indexer(boxes["image_id"])
    on_image = pd.Series(rows).groupby(rows).indices
    corners = boxes[CORNERS].to_numpy(float)
    classes = boxes["class"].to_numpy()
    finding = np.arange(len(boxes))
    for row in sorted(on_image, key=images["position"].fillna(0).to_numpy().__getitem__):
        if before[row] == row or before[row] not in on_image:
            continue
        here = on_image[row]
        there = on_image[before[row]]
        iou = overlaps(corners[here], corners[there]) * (classes[here, None] == classes[there])
        while iou.max() >= LINK_IOU:
            one, other = np.unravel_index(iou.argmax(), iou.shape)
            finding[here[one]] = finding[there[other]]
            iou[one] = 0
            iou[:, other] = 0
    return pd.factorize(finding)[0] + 1


def finding_table(images: pd.DataFrame, boxes: pd.DataFrame) -> pd.DataFrame:
    """One row a finding, with the box and slice of its highest score."""
    placed = boxes.merge(images[["image_id", "group", "series", "position"]], on="image_id").sort_values("position")
    spans = placed.groupby("finding")["image_id"].agg(slices="size", first_image="first", last_image="last")
    best = placed.sort_values("score", ascending=False, kind="stable").drop_duplicates("finding")
    return best[["finding", "group", "series", "class", "score", "image_id", *CORNERS]].join(spans, on="finding")
