"""Joining boxes on neighbouring slices into findings, for `predict` and for the lesion metrics alike."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from data_tools.catalogue.series import neighbours
from data_tools.pixels.geometry import overlaps
from data_tools.tables import CORNERS

LINK_IOU = 0.2


def link_boxes(images: pd.DataFrame, boxes: pd.DataFrame, numbered: bool | Sequence[bool]) -> np.ndarray:
    """A finding number, from 1, for each box."""
    before = boxes_before(images, boxes, numbered)
    first = np.where(before >= 0, before, np.arange(len(boxes)))
    for _ in range(len(boxes).bit_length()):  # each round looks twice as far back
        first = first[first]
    return pd.factorize(first)[0] + 1


def boxes_before(
    images: pd.DataFrame, boxes: pd.DataFrame, numbered: bool | Sequence[bool], ranks: np.ndarray | None = None
) -> np.ndarray:
    """For each box, the one on the slice before that it continues, or -1.

    Boxes of one class on neighbouring slices are joined, highest IoU first, at most one to a side. With `ranks`, a
    pair waits for those whose lower rank is higher, so no box changes the links among those that outrank it.
    """
    series = (images["group"] + "\n" + images["series"]).tolist()
    slice_before = neighbours(series, images["position"].tolist(), numbered)[:, 0]
    rows = pd.Index(images["image_id"]).get_indexer(boxes["image_id"])
    on_image = pd.Series(rows).groupby(rows).indices
    corners = boxes[CORNERS].to_numpy(float)
    classes = pd.factorize(boxes["class"])[0]
    ranks = np.zeros(len(boxes)) if ranks is None else ranks
    before = np.full(len(boxes), -1)
    continued = np.zeros(len(boxes), bool)
    for row, here in on_image.items():
        if slice_before[row] == row or slice_before[row] not in on_image:
            continue
        there = on_image[slice_before[row]]
        iou = overlaps(corners[here], corners[there]) * (classes[here, None] == classes[there])
        ones, others = np.nonzero(iou >= LINK_IOU)
        order = np.lexsort((-iou[ones, others], -np.minimum(ranks[here[ones]], ranks[there[others]])))
        for one, other in zip(here[ones[order]], there[others[order]], strict=True):
            if before[one] < 0 and not continued[other]:
                before[one] = other
                continued[other] = True
    return before
