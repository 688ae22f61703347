"""From mask files to label rows.

A frame with nothing in it is a negative, unless another label names a finding there. Specks under
`min_mask_area` get no box, but still make their image positive.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from data_tools.catalogue.masks import Content, content_of
from data_tools.console import track
from data_tools.errors import UserError, some
from data_tools.labels.label_file import Context
from data_tools.labels.masks.classes import name_classes
from data_tools.labels.masks.regions import SOFT, Region, find_regions
from data_tools.labels.masks.specks import without_specks
from data_tools.labels.source import Row, Source, State, corners, make_rows
from data_tools.parallel import map_on_all_cores
from data_tools.pixels.frame import Frame, NotAnImage, Unreadable
from data_tools.pixels.read import VOLUME_EXTENSION, read_mask

MASKS = "masks"  # as the setting `label_format` spells it


def read_masks(folder: Path, masks: dict[Path, list[str]], context: Context) -> Source:
    """`masks` gives the images, under the context's root, that each fits."""
    if any(path.parent.name == "SegmentationClass" for path in masks):
        twins = [path for path in masks if path.parent.name == "SegmentationObject"]
        context.notes.add("masks skipped", twins, "SegmentationClass has the same regions, with their classes")
        masks = {path: images for path, images in masks.items() if path.parent.name != "SegmentationObject"}
    on_series = _on_series(masks, context)
    jobs = [(path, images) for path, images in masks.items() if path not in on_series]
    found = track(map_on_all_cores(partial(_read, context.root), jobs), "Reading masks", len(jobs))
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


def _regions(frame: Frame) -> list[Region]:
    if not frame.segments:
        return list(find_regions(frame.pixels, frame.lossy))
    return [
        replace(region, value=name)
        for (layer, value), name in frame.segments.items()
        for region in find_regions((frame.pixels[..., [layer]] == value).view("u1"), lossy=False)
    ]


def _read(root: Path, job: tuple[Path, list[str]]) -> list[Row]:
    path, images = job
    rows = []
    with _reading(path):
        for frame in read_mask(path, root / images[0] if images else None):
            width, height = frame.size
            common = {"where": str(path), "stated_width": width, "stated_height": height}
            common["slice"] = "" if frame.index is None else str(frame.index)
            common["named"] = bool(frame.segments)
            regions = _regions(frame)
            is_soft = any(region.value == SOFT for region in regions)
            common["textured"] = is_soft and content_of(frame.pixels.max(2)) is Content.TEXTURE
            found = [{"class": region.value, "area": region.area, **corners(region.box)} for region in regions]
            rows += [common | region for region in found or [{"state": State.EMPTY}]]
    return [row | {"name": name} for name in images or [str(path)] for row in rows]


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
