"""Masks: one box for each connected component."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from data_tools.errors import UserError
from data_tools.labels.matching import Matcher
from data_tools.labels.source import Source, corners, make_rows
from data_tools.notes import Notes
from data_tools.parallel import map_on_all_cores
from data_tools.pixels.frame import NotAnImage, Unreadable
from data_tools.pixels.read import EXTENSION, read_frames
from data_tools.settings import DataSettings

MASK_SUFFIX = re.compile(r"_mask[^/]*$", re.IGNORECASE)


def read_masks(
    folder: Path, files: list[str], root: Path, matcher: Matcher, settings: DataSettings, notes: Notes
) -> Source:
    names = [MASK_SUFFIX.sub("", EXTENSION.sub("", file)) for file in files]
    images = matcher.find_all(names)
    jobs = [
        (folder / file, name, root / matcher.files[image] if image >= 0 else None)
        for file, name, image in zip(files, names, images, strict=True)
    ]
    rows = []
    for job, (found, specks) in zip(jobs, map_on_all_cores(partial(_read, settings), jobs), strict=True):
        rows += found
        reason = f"under {settings.min_mask_area} pixels (min_mask_area)"
        notes.add("mask specks ignored", [job[0].name] * specks, reason)
    # Of an image's several masks, an empty one says nothing against the others.
    marked = {(row["name"], row["slice"]) for row in rows if row["state"] != "negative"}
    rows = [row for row in rows if row["state"] != "negative" or (row["name"], row["slice"]) not in marked]
    return Source(folder, make_rows(rows))


def _read(settings: DataSettings, job: tuple[Path, str, Path | None]) -> tuple[list[dict[str, Any]], int]:
    path, name, image = job
    rows, specks = [], 0
    try:
        for frame in read_frames(path, image if image and ".nii" in image.name.lower() else None):
            base = {"where": str(path), "name": name, "slice": "" if frame.index is None else str(frame.index)}
            base |= {"stated_width": frame.size[0], "stated_height": frame.size[1]}  # type: ignore[dict-item]
            boxes, small = _components(frame.pixels.max(2), settings)
            specks += small
            # Specks alone are too small to box, yet they are not the absence of a finding.
            rows += [base | box for box in boxes or [{"state": "positive" if small else "negative"}]]
    except (Unreadable, NotAnImage) as error:
        raise UserError(f"{path}: this mask cannot be read: {error}.") from error
    return rows, specks


def _components(mask: np.ndarray, settings: DataSettings) -> tuple[list[dict[str, Any]], int]:
    values = np.unique(mask[mask > 0])
    if len(values) > 8 and values.max() > 127 or (values % 1).any():  # soft edges or JPEG noise
        mask, values = (mask > values.max() / 2) * values.max(), values[-1:]
    boxes, specks = [], 0
    for value in values:
        _, _, stats, _ = cv2.connectedComponentsWithStats((mask == value).astype(np.uint8), connectivity=8)
        large = stats[1:][stats[1:, cv2.CC_STAT_AREA] >= settings.min_mask_area]
        specks += len(stats) - 1 - len(large)
        name = f"{value:g}" if settings.class_names else ""
        boxes += [{"state": "box", "class": name, **corners([x, y, x + w, y + h])} for x, y, w, h, _ in large]
    return boxes, specks
