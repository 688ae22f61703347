"""PNG, JPEG, BMP, PPM and TIFF."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import cv2
import imagecodecs
import numpy as np
import tifffile
from PIL import BmpImagePlugin, ExifTags, Image, ImageOps, JpegImagePlugin, PngImagePlugin, PpmImagePlugin

from data_tools.pixels.encoding import JPEG_END
from data_tools.pixels.frame import Frame, Unreadable, check_limits, frame_indices, plain_frame
from data_tools.pixels.header import Header

_OPENERS: dict[bytes, Callable[[BinaryIO], Image.Image]] = {
    b"\xff": JpegImagePlugin.JpegImageFile,
    b"\x89": PngImagePlugin.PngImageFile,
    b"B": BmpImagePlugin.BmpImageFile,
    b"P": PpmImagePlugin.PpmImageFile,
}


def picture_headers(path: Path) -> list[Header]:
    return [Header()]


def read_picture(path: Path, indices: bool = False) -> Iterator[Frame]:
    """With `indices`, a palette image gives the numbers of its colours, and not the colours."""
    with path.open("rb") as file:
        # Not through Image.open, whose guard on size belongs to the whole process. Ours is check_limits.
        try:
            image = _OPENERS[file.peek(1)[:1]](file)
        except SyntaxError as error:  # Pillow's word for it
            raise Unreadable("its header is cut short or damaged") from error
        check_limits(*image.size)
        if _has_deep_colour(image):
            deep = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
            if deep is None:
                raise Unreadable("damaged pixel data")
            yield plain_frame(np.atleast_3d(deep)[..., ::-1])
            return
        pixels = _plain_jpeg(image, path) if image.format == "JPEG" else None
        if pixels is None:
            pixels = displayed_pixels(image, indices)
        yield replace(plain_frame(pixels), lossy=image.format == "JPEG")


def _plain_jpeg(image: Image.Image, path: Path) -> np.ndarray | None:
    """The pixels that Pillow would give, without its two copies. None for any file that is unusual or cut short."""
    if image.mode in ("L", "RGB") and image.getexif().get(ExifTags.Base.Orientation, 1) == 1:
        content = path.read_bytes()
        with suppress(RuntimeError, ValueError):
            return imagecodecs.jpeg8_decode(content) if content.endswith(JPEG_END) else None
    return None


def displayed_pixels(image: Image.Image, indices: bool = False) -> np.ndarray:
    """Grey or RGB, without alpha. The image is turned in place, as its EXIF says."""
    ImageOps.exif_transpose(image, in_place=True)
    as_stored = image.mode in ("L", "RGB", "F") or image.mode.startswith("I") or indices and image.mode == "P"
    return np.asarray(image if as_stored else image.convert("L" if image.mode in ("1", "LA") else "RGB"))


def _has_deep_colour(image: Image.Image) -> bool:
    """Pillow would cut these to 8 bits."""
    if image.mode not in ("RGB", "RGBA") or image.format not in ("PNG", "PPM"):
        return False
    coding = image.tile[0].args  # type: ignore[attr-defined]
    return ";16" in coding if isinstance(coding, str) else coding[-1] > 255


@dataclass(frozen=True)
class _Layout:
    """Which of a TIFF's axes are frames, and which are channels."""

    axes: str
    shape: tuple[int, ...]
    pages: range | None  # where each page is a series of its own

    @classmethod
    def of(cls, tiff: tifffile.TiffFile) -> _Layout:
        page = tiff.pages.first
        if len(tiff.series) > 1 and all(other.shape == page.shape for other in tiff.series):
            layout = cls("I" + page.axes, (len(tiff.pages), *page.shape), range(len(tiff.pages)))
        else:
            layout = cls(tiff.series[0].axes, tiff.series[0].shape, None)
        check_limits(page.imagewidth, page.imagelength, layout.frames, layout.channels)
        return layout

    @property
    def frame_axes(self) -> list[int]:
        return [number for number, axis in enumerate(self.axes) if axis not in "YXSC"]

    @property
    def channel_axes(self) -> list[int]:
        return [number for number, axis in enumerate(self.axes) if axis in "SC"]

    @property
    def frames(self) -> int:
        return math.prod(self.shape[axis] for axis in self.frame_axes)

    @property
    def channels(self) -> int:
        return math.prod(self.shape[axis] for axis in self.channel_axes)


def tiff_headers(path: Path) -> list[Header]:
    with tifffile.TiffFile(path) as tiff:
        return [Header(index) for index in frame_indices(_Layout.of(tiff).frames)]


def read_tiff(path: Path, indices: bool = False) -> Iterator[Frame]:
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        layout = _Layout.of(tiff)
        values = tiff.asarray(key=layout.pages)
        plane_axes = layout.axes.index("Y"), layout.axes.index("X")
        values = values.transpose(*layout.frame_axes, *plane_axes, *layout.channel_axes)
        values = values.reshape(layout.frames, page.imagelength, page.imagewidth, layout.channels)
        if page.extrasamples and page.extrasamples[-1] != tifffile.EXTRASAMPLE.UNSPECIFIED:
            values = values[..., :-1]  # alpha
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE and page.colormap is not None and not indices:
            values = (page.colormap.T[values[..., 0]] >> 8).astype(np.uint8)
        inverted = page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and values.dtype != bool
        orientation = int(page.tags.valueof("Orientation", 1))
        lossy = page.compression == tifffile.COMPRESSION.JPEG
        for index, pixels in zip(frame_indices(layout.frames), values, strict=True):
            yield replace(plain_frame(_as_displayed(pixels, orientation), index), inverted=inverted, lossy=lossy)


def _as_displayed(pixels: np.ndarray, orientation: int) -> np.ndarray:
    pixels = pixels.swapaxes(0, 1) if orientation > 4 else pixels
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
