"""One decoded 2D image, with what is needed to map and order it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from data_tools.limits import MAX_CHANNELS, MAX_FRAMES, MAX_PIXELS, MAX_VOXELS
from data_tools.pixels.header import Header

Units = Literal["8-bit", "hounsfield", "deep"]  # deep: more than 8 bits, on no physical scale


class NotAnImage(Exception):
    """A file that never was an image, and is skipped: a report, a DICOMDIR, a text file."""


class Unrecognised(NotAnImage):
    """A file of no known format. Only its name beside the others' tells whether it once was an image."""


class Unreadable(Exception):
    """An image that cannot be decoded, or cannot be mapped as the model needs."""


@dataclass(frozen=True)
class Frame:
    pixels: np.ndarray  # [H, W, C] as displayed, after any rescale, before any window or inversion
    units: Units
    header: Header = Header()
    inverted: bool = False  # low values are shown white
    padding: np.ndarray | None = None  # [H, W], true outside the scanned field
    display: Callable[[np.ndarray], np.ndarray] | None = None  # the file's own mapping to [0, 1]
    lossy: bool = False  # stored as JPEG, so that flat areas have ripples
    also_deep: bool = False  # datasets and runs of format 1 list such a file's units as "deep"
    segments: Mapping[tuple[int, int], str] = field(default_factory=dict)  # a mask's names, by channel and value
    first_file: Frame | None = None  # where the channels come from several files, for a model of just one

    @property
    def index(self) -> int | None:
        """Within a volume."""
        return self.header.index

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[1], self.pixels.shape[0]


def check_limits(width: int, height: int, frames: int = 1, channels: int = 1) -> None:
    for count, limit, what in [
        (width * height, MAX_PIXELS, "pixels an image"),
        (frames, MAX_FRAMES, "frames"),
        (channels, MAX_CHANNELS, "channels"),
        (width * height * frames * channels, MAX_VOXELS, "values in all"),
    ]:
        if not 0 < count <= limit:
            raise Unreadable(f"{count:,} {what}; the limit is {limit:,}")


def plain_frame(pixels: np.ndarray, index: int | None = None) -> Frame:
    """A frame from an array that has no header."""
    pixels = np.atleast_3d(pixels)
    if pixels.dtype == bool:
        pixels = pixels.astype(np.uint8) * 255
    if pixels.dtype.kind == "f":
        pixels = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
    return Frame(pixels, "8-bit" if pixels.dtype == np.uint8 else "deep", Header(index))


def frame_indices(count: int) -> list[int | None]:
    """A file of one image is no volume, and its frame has no index."""
    return list(range(count)) if count > 1 else [None]
