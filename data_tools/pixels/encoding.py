"""8-bit pictures as the bytes of files. On large images this is most of what overlays cost."""

import struct
import zlib

import cv2
import imagecodecs
import numpy as np

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_COLOUR_TYPES = {1: 0, 3: 2, 4: 6}  # by channels: grey, RGB and RGBA
_FILTER_UP = 2  # a row holds its difference from the row above


def jpeg_bytes(picture: np.ndarray, quality: int, smallest: bool = False) -> bytes:
    """Of grey or RGB pixels. `smallest` saves about a tenth of the bytes, in twice the time."""
    if picture.ndim == 3:
        picture = cv2.cvtColor(picture, cv2.COLOR_RGB2BGR)
    options = (cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_OPTIMIZE, int(smallest))
    _, content = cv2.imencode(".jpg", picture, options)
    return content.tobytes()


def png_bytes(picture: np.ndarray) -> bytes:
    """Of grey, RGB or RGBA pixels. libdeflate takes a third of the time of the zlib that PNG writers are tied to."""
    height, width, channels = np.atleast_3d(picture).shape
    rows = picture.reshape(height, width * channels)
    filtered = np.full((height, 1 + width * channels), _FILTER_UP, np.uint8)
    filtered[0, 1:] = rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    chunks = {
        b"IHDR": struct.pack(">IIBB3x", width, height, 8, _COLOUR_TYPES[channels]),
        b"IDAT": imagecodecs.deflate_encode(filtered, level=1),  # type: ignore[arg-type] # any buffer will do
        b"IEND": b"",
    }
    parts: list[bytes | bytearray] = [_SIGNATURE]
    for name, content in chunks.items():
        checksum = zlib.crc32(content, zlib.crc32(name))
        parts += [struct.pack(">I", len(content)), name, content, struct.pack(">I", checksum)]
    return b"".join(parts)
