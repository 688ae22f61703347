"""From drawn rows to boxes.csv and ignored.csv: scaled, clipped, and without repeats."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from data_tools.errors import UserError
from data_tools.labels.source import DRAWN, State
from data_tools.notes import Notes
from data_tools.pixels.geometry import overlaps
from data_tools.settings import DataSettings
from data_tools.tables import CORNERS

_HAIR = 0.01  # pixels: less is rounding
_DECIMALS = 4
_FEWEST = 3  # odd boxes that can show a fault of the whole file
_MOST_OFF_IMAGE = 0.05  # the share of boxes that may lie mostly past the edge
_MOST_REVERSED = 0.2  # and that may have their corners in reverse; with sizes taken for corners, most do


@dataclass(frozen=True)
class Drawn:
    """Each table has `image` (a row number of `images`), `class` and the corners."""

    boxes: pd.DataFrame
    ignored: pd.DataFrame  # also has `crowd`


def check_stated_sizes(rows: pd.DataFrame, images: pd.DataFrame) -> None:
    actual = images[["width", "height"]].to_numpy()[rows["image"]]
    stated = rows[["stated_width", "stated_height"]].to_numpy()
    if (wrong := (np.abs(stated - actual) > 0.5).any(1)).any():
        first = int(wrong.argmax())
        row = rows.iloc[first]
        image = images.iloc[row["image"]]
        raise UserError(
            f"{row['where']}: it is for an image of {row['stated_width']:g}×{row['stated_height']:g}, but "
            f"{image['image_id']} is {image['width']}×{image['height']} as displayed ({wrong.sum():,} labels "
            "disagree so). Use the images that were labelled, or correct the labels."
        )


def clean_boxes(rows: pd.DataFrame, images: pd.DataFrame, settings: DataSettings, notes: Notes) -> Drawn:
    rows = rows[rows["state"].isin(DRAWN)]
    rows = rows.assign(image_id=images["image_id"].array.take(rows["image"].to_numpy(int)))
    sizes = np.tile(images[["width", "height"]].to_numpy()[rows["image"]], 2)
    drawn = _ordered(rows, settings, notes) * np.where(rows[["relative"]], sizes, 1)
    clipped = drawn.clip(0, sizes).round(_DECIMALS)
    _refuse_off_image(rows, drawn, clipped, images)
    empty = (_sides(clipped) < _HAIR).any(1)
    moved = (np.abs(clipped - drawn) > _HAIR).any(1)
    _note(notes, "boxes clipped", rows[moved & ~empty], "they reach past the edge of the image")
    _note(notes, "boxes dropped", rows[empty & ~moved], "they have no area")
    _note(notes, "boxes dropped", rows[empty & moved], "they lie outside the image")

    kept = rows[["image", "image_id", "class", "reader", "where", "state", "crowd"]].copy()
    kept[CORNERS] = clipped
    kept = kept[~empty].sort_values("image", kind="stable")
    repeated = kept.duplicated(["image", "class", "state", *CORNERS])
    _note(notes, "boxes dropped", kept[repeated], "they repeat another box exactly")
    kept = kept[~repeated]
    ignored = kept[kept["state"] == State.IGNORED].astype({"crowd": int})
    _note(notes, "regions ignored", ignored, "they are crowds, or marked difficult")
    boxes = kept[kept["state"] == State.BOX]
    if settings.merge_iou is not None:
        boxes = _merge(boxes, settings.merge_iou, notes)
    elif boxes["reader"].nunique() > 1:
        several = boxes.groupby(["image", "class"])["reader"].nunique().loc[lambda count: count > 1]
        shared = images["image_id"].iloc[several.index.get_level_values(0).unique()]
        notes.add("images with several readers' boxes", shared, "each counts unless you --set merge_iou=0.4")
    return Drawn(boxes[["image", "class", *CORNERS]], ignored[["image", "class", *CORNERS, "crowd"]])


def _note(notes: Notes, what: str, rows: pd.DataFrame, reason: str) -> None:
    notes.add(what, rows["where"], reason, images=rows["image_id"])


def _sides(boxes: np.ndarray) -> np.ndarray:
    return boxes[:, 2:] - boxes[:, :2]


def _ordered(rows: pd.DataFrame, settings: DataSettings, notes: Notes) -> np.ndarray:
    """The corners with the top left first, whichever the box was drawn from."""
    values = rows[CORNERS].to_numpy()
    backwards = (_sides(values) < 0).any(1)
    is_habit = backwards.mean() > _MOST_REVERSED if backwards.sum() >= _FEWEST else backwards.any() and backwards.all()
    if is_habit and settings.box_format != "corners":
        raise UserError(
            f"{rows['where'][backwards].iloc[0]}: the box has a negative width or height, as {backwards.sum():,} of "
            f"{len(rows):,} do. If they were drawn backwards, add --set box_format=corners. If a table's last two "
            "coordinates are sizes, add --set box_format=xywh."
        )
    _note(notes, "boxes with reversed corners", rows[backwards], "they are put in order")
    return np.hstack([np.minimum(values[:, :2], values[:, 2:]), np.maximum(values[:, :2], values[:, 2:])])


def _refuse_off_image(rows: pd.DataFrame, drawn: np.ndarray, clipped: np.ndarray, images: pd.DataFrame) -> None:
    """Boxes in the pixels of larger originals: those that still fall on the image are wrong too."""
    area = _sides(clipped).prod(1)
    off = area < _sides(drawn).prod(1) / 2
    # A label that states the image's size, or is a share of it, has been checked against it.
    unchecked = off & ~rows["relative"].to_numpy() & rows["stated_width"].isna().to_numpy()
    is_many = unchecked.sum() >= _FEWEST and off.mean() > _MOST_OFF_IMAGE
    is_most = off.sum() >= _FEWEST and off.mean() > 0.5
    none_is_left = off.any() and not area.any()
    if not (is_many or is_most or none_is_left):
        return
    first = int(off.argmax())
    image = images.iloc[rows["image"].iloc[first]]
    raise UserError(
        f"{rows['where'].iloc[first]}: the box {', '.join(f'{value:g}' for value in drawn[first])} lies mostly "
        f"outside {image['image_id']}, which is {image['width']}×{image['height']}, as {off.sum():,} of {len(rows):,} "
        "boxes do. If the images were resized, use the originals or scale the boxes. If corners were taken for a "
        "width and height, name them with --set columns.x2=NAME."
    )


def _merge(boxes: pd.DataFrame, least_iou: float, notes: Notes) -> pd.DataFrame:
    """Average the boxes of one class that overlap. Two boxes of one reader are two findings."""
    values = boxes[CORNERS].to_numpy(copy=True)
    readers = boxes["reader"].to_numpy()
    merged = np.zeros(len(boxes), bool)
    for members in boxes.groupby(["image", "class"]).indices.values():
        iou = overlaps(values[members], values[members])
        free = np.ones(len(members), bool)
        for seed in np.argsort(-iou.sum(1), kind="stable"):
            if not free[seed]:
                continue
            free[seed] = False
            cluster = [members[seed]]
            for other in np.argsort(-iou[seed], kind="stable"):
                reader = readers[members[other]]
                if free[other] and iou[seed, other] >= least_iou and not (reader and reader in readers[cluster]):
                    free[other] = False
                    cluster.append(members[other])
            values[cluster[0]] = values[cluster].mean(0).round(_DECIMALS)
            merged[cluster[1:]] = True
    _note(notes, "boxes merged", boxes[merged], f"their IoU with another reader's is {least_iou:g} or more")
    return boxes.assign(**dict(zip(CORNERS, values.T, strict=True)))[~merged]
