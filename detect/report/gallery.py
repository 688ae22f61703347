"""Small pictures of a dataset's images with their boxes."""

from collections.abc import Mapping

import cv2
import pandas as pd

from data_tools.dataset.folder import Dataset
from data_tools.pixels.drawing import boxes_of, draw_overlay
from data_tools.pixels.preprocessing import Preprocessing
from data_tools.tables import CORNERS
from detect.report.page import Picture, jpeg_uri

_SIDE = 420


def gallery(
    dataset: Dataset, preprocessing: Preprocessing, captions: Mapping[int, str], predicted: pd.DataFrame | None = None
) -> list[Picture]:
    """`captions` are by row of the dataset. `predicted` holds the boxes to draw beside the true ones."""
    pictures = {}
    for row, frame in dataset.frames(list(captions)):
        image_id, scale = dataset.images["image_id"].iloc[row], _SIDE / max(frame.size)
        size = [max(1, round(side * scale)) for side in frame.size]
        small = cv2.resize(
            preprocessing.shown(frame), size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
        )
        drawn = []
        for table in (dataset.boxes[:0] if predicted is None else predicted, dataset.boxes):
            boxes = table[table["image_id"] == image_id].copy()
            boxes[CORNERS] *= scale
            drawn.append(boxes_of(boxes))
        pictures[row] = Picture(jpeg_uri(draw_overlay(small, drawn[0], drawn[1])), f"{image_id}: {captions[row]}")
    return [pictures[row] for row in captions if row in pictures]
