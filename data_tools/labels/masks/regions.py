"""The regions of one frame of a mask."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

SOFT = "soft"  # stands for the value where compression or blurring has left no exact one
_NEIGHBOURS = np.ones((3, 3), np.uint8)
_JPEG_REACH = np.ones((17, 17), np.uint8)  # ringing stays within a block of 8 pixels of its edge
_NOISE = 1 / 8  # of the highest value
_BRIGHT = 128  # blurred masks are scaled to be seen; small codes are never blurred


@dataclass(frozen=True)
class Region:
    value: str  # a number, a colour as #rrggbb, or SOFT
    box: tuple[int, int, int, int]
    area: int


def find_regions(pixels: np.ndarray, lossy: bool) -> Iterator[Region]:
    """`pixels` is [H, W, C], and 0 is the background."""
    if not pixels.any():
        return
    brightest = pixels.max(2).astype(np.float32)
    is_grey = pixels.shape[2] in (1, 3) and (pixels == pixels[..., :1]).all()
    if lossy or _has_soft_edges(brightest):
        nearby = cv2.dilate(brightest, _JPEG_REACH)
        yield from _components(brightest > np.maximum(nearby / 2, _NOISE * brightest.max()), SOFT)
    elif is_grey:
        yield from _by_value(pixels[..., 0], "{:.10g}")
    elif pixels.shape[2] == 3 and pixels.dtype == np.uint8:
        yield from _by_value(pixels.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1]), "#{:06x}")
    else:  # a channel for each class
        for channel in range(pixels.shape[2]):
            yield from _components(pixels[..., channel] > 0, str(channel + 1))


def _has_soft_edges(values: np.ndarray) -> bool:
    """Blurring leaves values that fill no area, and lie on the slopes of higher ones."""
    present = np.unique(values[values > 0])
    if len(present) < 2:
        return False
    if (present % 1).any():
        return True
    highest = cv2.dilate(values, _NEIGHBOURS)
    thin = np.setdiff1d(present, values[cv2.erode(values, _NEIGHBOURS) == highest])
    if present[-1] < _BRIGHT or len(thin) < max(2, len(present) / 2):
        return False
    return bool((highest > values)[np.isin(values, thin)].mean() > 0.5)


def _by_value(values: np.ndarray, spelling: str) -> Iterator[Region]:
    """Each value is searched only where it occurs, since an instance mask may have thousands."""
    from scipy.ndimage import find_objects

    inside = values != 0
    present, codes = np.unique(values[inside], return_inverse=True)
    numbered = np.zeros(values.shape, np.int32)
    numbered[inside] = codes + 1
    for number, (down, across) in enumerate(find_objects(numbered), 1):
        value = spelling.format(present[number - 1])
        yield from _components(numbered[down, across] == number, value, left=across.start, top=down.start)


def _components(inside: np.ndarray, value: str, left: int = 0, top: int = 0) -> Iterator[Region]:
    _, _, stats, _ = cv2.connectedComponentsWithStats(inside.astype(np.uint8), connectivity=8)
    for x, y, width, height, area in stats[1:].tolist():
        yield Region(value, (left + x, top + y, left + x + width, top + y + height), area)
