"""PNG, JPEG, BMP, PPM and TIFF."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import tifffile
from PIL import Image, ImageOps

from data_tools.pixels.frame import Frame, Unreadable, check_limits, plain_frame

Image.MAX_IMAGE_PIXELS = None  # check_limits applies ours
FORMATS = ["JPEG", "PNG", "BMP", "PPM"]


def read_picture(path: Path) -> Iterator[Frame]:
    with Image.open(path, formats=FORMATS) as image:
        check_limits(*image.size)
        if _has_deep_colour(image):
            deep = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
            if deep is None:
                raise Unreadable("damaged pixel data")
            yield plain_frame(np.atleast_3d(deep)[..., ::-1])
            return
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode in ("L", "RGB", "F") or image.mode.startswith("I"):
            yield plain_frame(np.asarray(image))
        else:
            yield plain_frame(np.asarray(image.convert("L" if image.mode in ("1", "LA") else "RGB")))


def _has_deep_colour(image: Image.Image) -> bool:
    """Pillow would cut these to 8 bits."""
    if image.mode not in ("RGB", "RGBA") or image.format not in ("PNG", "PPM"):
        return False
    coding = image.tile[0].args  # type: ignore[attr-defined]
    return ";16" in coding if isinstance(coding, str) else coding[-1] > 255


def read_tiff(path: Path) -> Iterator[Frame]:
    with tifffile.TiffFile(path) as tiff:
        page, series = tiff.pages.first, tiff.series[0]
        if len(tiff.series) > 1 and all(other.shape == page.shape for other in tiff.series):
            axes, shape, pages = "I" + page.axes, (len(tiff.pages), *page.shape), range(len(tiff.pages))
        else:
            axes, shape, pages = series.axes, series.shape, None
        stack = [i for i, axis in enumerate(axes) if axis not in "YXSC"]
        colour = [i for i, axis in enumerate(axes) if axis in "SC"]
        frames, channels = (int(np.prod([shape[i] for i in part])) for part in (stack, colour))
        check_limits(page.imagewidth, page.imagelength, frames, channels)
        if page.compression in tifffile.TIFF.DECOMPRESSORS:
            values = tiff.asarray(key=pages)
        else:  # LZW and JPEG, for which tifffile needs a further package
            _, decoded = cv2.imreadmulti(str(path), flags=cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
            if not decoded:
                raise Unreadable("damaged pixel data, or an unknown TIFF compression")
            for index, pixels in enumerate(decoded):
                yield plain_frame(np.atleast_3d(pixels)[..., ::-1], index if len(decoded) > 1 else None)
            return
        values = values.transpose(*stack, axes.index("Y"), axes.index("X"), *colour)
        values = values.reshape(frames, page.imagelength, page.imagewidth, channels)
        if page.extrasamples and page.extrasamples[-1] != tifffile.EXTRASAMPLE.UNSPECIFIED:
            values = values[..., :-1]  # alpha
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE and page.colormap is not None:
            values = (page.colormap.T[values[..., 0]] >> 8).astype(np.uint8)
        inverted = page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and values.dtype != bool
        orientation = int(page.tags.valueof("Orientation", 1))
        for index, pixels in enumerate(values):
            frame = plain_frame(_as_displayed(pixels, orientation), index if frames > 1 else None)
            yield replace(frame, inverted=inverted)


def _as_displayed(pixels: np.ndarray, orientation: int) -> np.ndarray:
    pixels = pixels.swapaxes(0, 1) if orientation > 4 else pixels
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
