"""The stored values of DICOM frames, in any transfer syntax."""

from collections.abc import Iterator
from contextlib import suppress

import imagecodecs
import numpy as np
import pydicom
from pydicom import uid
from pydicom.encaps import generate_frames
from pydicom.pixels import iter_pixels, pixel_array

from data_tools.pixels.encoding import JPEG_END

_HTJ2K = (uid.HTJ2K, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL)
# What archives send CT and MRI in. pydicom's decoders of them are slower, and keep other threads waiting.
_QUICK = {
    uid.JPEGLossless: "jpeg8_decode",
    uid.JPEGLosslessSV1: "jpeg8_decode",
    uid.JPEGLSLossless: "jpegls_decode",
    uid.JPEG2000Lossless: "jpeg2k_decode",
    uid.JPEG2000: "jpeg2k_decode",
}


def stored_values(data: pydicom.Dataset, count: int) -> Iterator[np.ndarray]:
    syntax = data.file_meta.TransferSyntaxUID
    # pydicom's own decoder for 12-bit JPEG is GPL.
    if syntax in _HTJ2K or syntax == uid.JPEGExtended12Bit and data.BitsStored > 8:
        decode = imagecodecs.jpeg2k_decode if syntax in _HTJ2K else imagecodecs.jpeg8_decode
        return (_signed(decode(frame), data) for frame in generate_frames(data.PixelData, number_of_frames=count))
    if syntax in _QUICK and data.get("SamplesPerPixel") == 1 and data.get("BitsAllocated") == 16:
        frames = generate_frames(data.PixelData, number_of_frames=count)
        return (_grey_frame(data, index, frame) for index, frame in enumerate(frames))
    if syntax in uid.JPEG2000TransferSyntaxes:  # iter_pixels fails where the stream's sign is not the header's
        return (pixel_array(data, index=index) for index in range(count))
    return iter_pixels(data)


def _grey_frame(data: pydicom.Dataset, index: int, frame: bytes) -> np.ndarray:
    """pydicom judges any frame that is cut short or disagrees with its header."""
    if frame.rstrip(b"\0").endswith(JPEG_END):
        with suppress(RuntimeError, ValueError):
            stored = getattr(imagecodecs, _QUICK[data.file_meta.TransferSyntaxUID])(frame)
            if _is_as_described(stored, data):
                return _signed(stored, data)
    return pixel_array(data, index=index)


def _is_as_described(stored: np.ndarray, data: pydicom.Dataset) -> bool:
    if stored.shape != (data.Rows, data.Columns) or stored.itemsize != 2:
        return False
    if data.file_meta.TransferSyntaxUID in uid.JPEG2000TransferSyntaxes:  # its streams have a sign of their own
        return (stored.dtype.kind == "i") == bool(data.PixelRepresentation)
    return int(stored.max()) < 2**data.BitsStored


def _signed(stored: np.ndarray, data: pydicom.Dataset) -> np.ndarray:
    """Codecs may return signed values as their unsigned bits."""
    if not data.PixelRepresentation or stored.dtype.kind == "i":
        return stored
    unused = 8 * stored.itemsize - data.BitsStored
    return (stored << unused).view(f"i{stored.itemsize}") >> unused
