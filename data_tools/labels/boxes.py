"""From box rows to boxes.csv: scaled, clipped, and without repeats."""

import numpy as np
import pandas as pd

from data_tools.errors import UserError
from data_tools.notes import Notes
from data_tools.pixels.geometry import overlaps
from data_tools.tables import CORNERS


def check_stated_sizes(rows: pd.DataFrame, images: pd.DataFrame) -> None:
    actual = images[["width", "height"]].to_numpy()[rows["image"]]
    stated = rows[["stated_width", "stated_height"]].to_numpy()
    if (wrong := (np.abs(stated - actual) > 0.5).any(1)).any():
        first = int(wrong.argmax())
        raise UserError(
            f"{rows['where'].iloc[first]}: it is for an image of {stated[first, 0]:g}×{stated[first, 1]:g}, but "
            f"{images['image_id'].iloc[rows['image'].iloc[first]]} is {actual[first, 0]}×{actual[first, 1]} as "
            f"displayed ({wrong.sum():,} labels disagree so). Use the images that were labelled, "
            "or correct the labels."
        )


def clean_boxes(rows: pd.DataFrame, images: pd.DataFrame, merge_iou: float | None, notes: Notes) -> pd.DataFrame:
    """`image` (a row number of `images`), `class` and the corners."""
    rows = rows[rows["state"] == "box"]
    sizes = np.tile(images[["width", "height"]].to_numpy()[rows["image"]], 2)
    drawn = rows[CORNERS].to_numpy() * np.where(rows[["relative"]], sizes, 1)
    if (backwards := (drawn[:, 2:] < drawn[:, :2]).any(1)).any():
        raise UserError(
            f"{rows['where'][backwards].iloc[0]}: the box has a negative width or height. Correct it or, if "
            "the columns hold sizes and not corners, name them with --set columns.width=NAME."
        )
    clipped = drawn.clip(0, sizes).round(4)
    empty = (clipped[:, 2:] - clipped[:, :2] < 0.01).any(1)
    moved = (np.abs(clipped - drawn) > 0.01).any(1)
    notes.add("boxes clipped", rows["where"][moved & ~empty], "they reach past the edge of the image")
    notes.add("boxes dropped", rows["where"][empty & ~moved], "they have no area")
    notes.add("boxes dropped", rows["where"][empty & moved], "they lie outside the image")

    boxes = rows[["image", "class", "reader", "where"]].copy()
    boxes[CORNERS] = clipped
    boxes = boxes[~empty]
    repeated = boxes.duplicated(["image", "class", *CORNERS])
    notes.add("boxes dropped", boxes["where"][repeated], "they repeat another box exactly")
    boxes = boxes[~repeated]
    if merge_iou is not None:
        boxes = _merge(boxes, merge_iou, notes)
    elif boxes["reader"].nunique() > 1:
        several = boxes.groupby(["image", "class"])["reader"].nunique().loc[lambda count: count > 1]
        shared = images["image_id"].iloc[several.index.get_level_values(0).unique()]
        notes.add("images with several readers' boxes", shared, "each counts unless you --set merge_iou=0.4")
    return boxes.sort_values("image", kind="stable")[["image", "class", *CORNERS]]


def _merge(boxes: pd.DataFrame, least: float, notes: Notes) -> pd.DataFrame:
    """Average boxes of one class that overlap by `least`. Two boxes of one reader are two findings."""
    values, readers = boxes[CORNERS].to_numpy(copy=True), boxes["reader"].to_numpy()
    merged = np.zeros(len(boxes), bool)
    for members in boxes.groupby(["image", "class"]).indices.values():
        overlap = overlaps(values[members], values[members])
        free = np.ones(len(members), bool)
        for seed in np.argsort(-overlap.sum(1), kind="stable"):
            if not free[seed]:
                continue
            free[seed], cluster = False, [members[seed]]
            for other in np.argsort(-overlap[seed], kind="stable"):
                reader = readers[members[other]]
                if free[other] and overlap[seed, other] >= least and not (reader and reader in readers[cluster]):
                    free[other] = False
                    cluster.append(members[other])
            values[cluster[0]] = values[cluster].mean(0).round(4)
            merged[cluster[1:]] = True
    notes.add("boxes merged", boxes["where"][merged], f"they overlap another reader's by {least:g} or more")
    return boxes.assign(**dict(zip(CORNERS, values.T, strict=True)))[~merged]
