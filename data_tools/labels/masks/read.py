"""From mask files to label rows.

A frame with nothing in it is a negative, unless another label names a finding there. Specks under
`min_mask_area` get no box, but still make their image positive.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from data_tools.catalogue.masks import Content, content_of
from data_tools.console import track
from data_tools.errors import UserError, some
from data_tools.labels.label_file import Context
from data_tools.labels.masks.classes import name_classes, zero_is_a_class
from data_tools.labels.masks.regions import SOFT, Region, find_regions
from data_tools.labels.masks.specks import without_specks
from data_tools.labels.source import Row, Source, State, corners, make_rows
from data_tools.parallel import map_on_all_cores
from data_tools.pixels.frame import Frame, NotAnImage, Unreadable
from data_tools.pixels.read import VOLUME_EXTENSION, decoding, read_mask

MASKS = "masks"  # as the setting `label_format` spells it
_OBJECT_FOLDERS = ("SegmentationObject", "instances")  # of Pascal VOC and KiTS


def read_masks(folder: Path, masks: dict[Path, list[str]], context: Context) -> Source:
    """`masks` gives the images, under the context's root, that each fits."""
    masks = _without_twins(masks, context)
    on_series = _on_series(masks, context)
    jobs = [(path, images) for path, images in masks.items() if path not in on_series]
    read = partial(_read, context.root, zero_is_a_class(context.settings.class_names))
    found = track(map_on_all_cores(read, jobs), "Reading masks", len(jobs))
    rows = make_rows(
        [{"textured": False, "named": False} | row for part in [*found, *on_series.values()] for row in part]
    )
    if (rows["state"] == State.BOX).any():
        _refuse_pictures(rows)
        rows = name_classes(rows, context)
    if not (rows["state"] == State.BOX).any():
        raise UserError(
            f"{folder}: every mask is empty ({some(masks, 3)}). A mask needs its findings in values above 0, "
            "and not only in its transparency."
        )
    _refuse_filled(rows)
    rows = without_specks(rows, context)
    return Source(folder, MASKS, rows.drop(columns=["area", "textured", "named"]).reset_index(drop=True))


def _without_twins(masks: dict[Path, list[str]], context: Context) -> dict[Path, list[str]]:
    """Some sets have the regions of their class masks again, object by object."""
    others = {path: images for path, images in masks.items() if path.parent.name not in _OBJECT_FOLDERS}
    covered = {image for images in others.values() for image in images}
    twins = {path: None for path in masks if others and path not in others and covered.issuperset(masks[path])}
    context.notes.add("masks skipped", twins, "another mask has the same regions, with their classes")
    return {path: images for path, images in masks.items() if path not in twins}


def _on_series(masks: dict[Path, list[str]], context: Context) -> dict[Path, list[Row]]:
    """The rows of the volumes that fit no other volume, and do fit a DICOM series."""
    loose = [path for path, images in masks.items() if _is_volume(path.name) and not any(map(_is_volume, images))]
    if not loose:
        return {}
    from data_tools.labels.masks.on_series import rows_on_series

    found = {}
    for path in loose:
        with _reading(path):
            found[path] = rows_on_series(path, context)
    return {path: rows for path, rows in found.items() if rows}


def _is_volume(name: str) -> bool:
    return bool(VOLUME_EXTENSION.search(name))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (Unreadable, NotAnImage, OSError) as error:
        raise UserError(f"{path}: this mask cannot be read: {error}.") from error


def _regions(frame: Frame, with_zero: bool) -> list[Region]:
    def named(inside: np.ndarray, name: str) -> list[Region]:
        return [replace(region, value=name) for region in find_regions(inside.view("u1"), lossy=False)]

    if frame.segments:
        parts = [named(frame.pixels[..., [layer]] == value, name) for (layer, value), name in frame.segments.items()]
        return [region for part in parts for region in part]
    regions = list(find_regions(frame.pixels, frame.lossy))
    return regions + named(frame.pixels.max(2, keepdims=True) == 0, "0") if with_zero else regions


def _read(root: Path, with_zero: bool, job: tuple[Path, list[str]]) -> list[Row]:
    path, images = job
    rows = []
    with _reading(path):
        for name in _drawn_on(path, images, root) or [""]:
            frames = read_mask(path, root / name if name else None)
            rows += [row | {"name": name or str(path)} for frame in frames for row in _rows(path, frame, with_zero)]
    return rows


def _drawn_on(path: Path, images: list[str], root: Path) -> list[str]:
    """Of a case's sequences, those on the mask's grid, if any is. The patient may have moved before the others."""
    if len(images) < 2 or not all(map(_is_volume, [path.name, *images])):
        return images
    from data_tools.pixels.alignment import shares_grid

    with decoding():
        return [image for image in images if shares_grid(path, root / image)] or images


def _rows(path: Path, frame: Frame, with_zero: bool) -> list[Row]:
    width, height = frame.size
    common = {"where": str(path), "stated_width": width, "stated_height": height}
    common["slice"] = "" if frame.index is None else str(frame.index)
    common["named"] = bool(frame.segments)
    regions = _regions(frame, with_zero)
    is_soft = any(region.value == SOFT for region in regions)
    common["textured"] = is_soft and content_of(frame.pixels.max(2)) is Content.TEXTURE
    found = [{"class": region.value, "area": region.area, **corners(region.box)} for region in regions]
    return [common | region for region in found or [{"state": State.EMPTY}]]


def _refuse_pictures(rows: pd.DataFrame) -> None:
    """A folder of images given as labels would give a box around each bright part."""
    textured = rows[rows["state"] == State.BOX].groupby("where")["textured"].any()
    if textured.mean() > 0.5 and not all("mask" in "/".join(Path(path).parts[-2:]).lower() for path in textured.index):
        raise UserError(f"{textured.idxmax()} is a picture, and not a mask with a few flat regions. Check --labels.")


def _refuse_filled(rows: pd.DataFrame) -> None:
    regions = rows[rows["state"] == State.BOX]
    across = regions["x2"] - regions["x1"] == regions["stated_width"]
    down = regions["y2"] - regions["y1"] == regions["stated_height"]
    filled = regions[across & down]
    if filled["where"].nunique() > regions["where"].nunique() / 2:
        raise UserError(
            f"{filled['where'].iloc[0]}: a region reaches all four edges, as in most of the masks. If that is the "
            "background, save the masks with it as 0, or name its value with --set class_names.VALUE=background."
        )
