"""What is kept of an image to recognise its copies."""

import hashlib

import cv2
import numpy as np

from data_tools.pixels.frame import Frame

_SIDE = 16
SKETCH_BYTES = _SIDE**2


def pixel_hash(frame: Frame) -> str:
    """Equal for equal pixels in any file format. Empty for a blank image, which is nobody's copy."""
    pixels = frame.pixels
    if pixels.shape[2] == 3 and all((pixels[..., 0] == pixels[..., other]).all() for other in (1, 2)):
        pixels = pixels[..., :1]
    inside = pixels if frame.padding is None else pixels[~frame.padding]
    if not inside.size or inside.min() == inside.max():
        return ""
    digest = hashlib.sha256(str(pixels.shape).encode())
    digest.update(np.ascontiguousarray(pixels, None if frame.units == "8-bit" else np.float32).data)
    return "p" + digest.hexdigest()[:20]


def sketch(frame: Frame) -> bytes:
    """SKETCH_BYTES by which likely copies are found."""
    plane = frame.pixels[..., min(1, frame.pixels.shape[2] - 1)]
    small = cv2.resize(plane.astype(np.float32), (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    small = ((small - small.min()) * (255 / (np.ptp(small) or 1))).astype(np.uint8)
    return (255 - small if frame.inverted else small).tobytes()
