"""8-bit pictures as the bytes of files. On large images this is most of what overlays cost."""

import cv2
import imagecodecs
import numpy as np

JPEG_END = b"\xff\xd9"  # of every kind of JPEG stream that is whole


def jpeg_bytes(picture: np.ndarray, quality: int, smallest: bool = False) -> bytes:
    """Of grey or RGB pixels. `smallest` saves about a tenth of the bytes, in twice the time."""
    if picture.ndim == 3:
        picture = cv2.cvtColor(picture, cv2.COLOR_RGB2BGR)
    options = (cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_OPTIMIZE, int(smallest))
    _, content = cv2.imencode(".jpg", picture, options)
    return content.tobytes()


def png_bytes(picture: np.ndarray) -> bytes:
    """Of grey, RGB or RGBA pixels. Run lengths of each row's difference from the last are the quickest to write."""
    png = imagecodecs.PNG
    return bytes(
        imagecodecs.png_encode(np.ascontiguousarray(picture), level=1, strategy=png.STRATEGY.RLE, filter=png.FILTER.UP)
    )
