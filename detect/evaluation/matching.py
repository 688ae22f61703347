"""Matching found boxes to true ones. pycocotools does it, so that every box metric follows COCO's rules."""

import io
from contextlib import redirect_stdout

import numpy as np
import pandas as pd
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from data_tools.tables import CORNERS

# pycocotools ignores a true box whose stated area is out of range. Unless it is a crowd, it absorbs one found box.
_AREA_RANGE = [0, 2]
_COUNTED_AREA = 1
_IGNORED_AREA = 3
_MOST_CLASSES = 2**20


def match_boxes(true: pd.DataFrame, found: pd.DataFrame, ious: np.ndarray) -> np.ndarray:
    """`[ious, found]`: the row of `true` that each found box matches at each least IoU, or -1.

    Both tables have the corners, `row` (their image) and `kind` (their class). `true` also has `ignored`
    and `crowd`. `found` is in order of falling score.
    """
    partner = np.full((len(ious), len(found)), -1, np.int32)
    # A box with its corners the wrong way round matches nothing.
    upright = (found["x2"] >= found["x1"]) & (found["y2"] >= found["y1"])
    candidates = found[upright & _key(found).isin(_key(true))]
    if candidates.empty:
        return partner
    images = _key(true).unique().tolist()
    with redirect_stdout(io.StringIO()):
        job = COCOeval(_as_coco(true, images), _as_coco(candidates.assign(ignored=False, crowd=0), images), "bbox")
        job.params.iouThrs = ious
        job.params.areaRng = [_AREA_RANGE]
        job.params.maxDets = [len(found)]
        job.evaluate()
    for image in filter(None, job.evalImgs):
        partner[:, np.array(image["dtIds"], int) - 1] = image["dtMatches"] - 1
    return partner


def _key(boxes: pd.DataFrame) -> pd.Series:
    """Each pair of image and class is one COCO image, so that empty pairs cost nothing."""
    return boxes["row"] * _MOST_CLASSES + boxes["kind"]


def _as_coco(table: pd.DataFrame, images: list[int]) -> COCO:
    boxes = table[CORNERS].to_numpy(float, copy=True)
    boxes[:, 2:] -= boxes[:, :2]
    rows = zip(table.index, _key(table), boxes.tolist(), table["ignored"], table["crowd"], strict=True)
    coco = COCO()
    coco.dataset = {
        "images": [{"id": key} for key in images],
        "categories": [{"id": 1}],
        "annotations": [
            {
                "id": row + 1,  # pycocotools takes 0 for no match
                "image_id": key,
                "category_id": 1,
                "bbox": box,
                "area": _IGNORED_AREA if ignored else _COUNTED_AREA,
                "iscrowd": int(crowd),
                "score": -row,
            }
            for row, key, box, ignored, crowd in rows
        ],
    }
    coco.createIndex()
    return coco
