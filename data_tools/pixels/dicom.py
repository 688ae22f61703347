"""DICOM pixels: single files and multi-frame, in any transfer syntax."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi

from data_tools.pixels.dicom_codecs import stored_values
from data_tools.pixels.dicom_header import frame_headers, frame_views, holder, is_ct
from data_tools.pixels.frame import Frame, Units, Unreadable
from data_tools.pixels.header import Header


def read_dicom(path: Path, indices: bool = False, whose: bool = True) -> Iterator[Frame]:
    data = pydicom.dcmread(path, force=True, defer_size="16 MB")
    headers = frame_headers(data) if whose else frame_views(data)
    if not any(name in data for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise Unreadable("the header describes an image, but the pixel data is missing")
    if "TransferSyntaxUID" not in data.file_meta:
        data.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    decoded = stored_values(data, len(headers))
    for header in headers:
        if (stored := next(decoded, None)) is None:
            raise Unreadable(f"the pixel data ends before the last of its {len(headers):,} frames")
        yield _frame(data, stored, header)


def _values(data: pydicom.Dataset, stored: np.ndarray, index: int) -> np.ndarray:
    """After the palette, or the rescale."""
    if data.get("PhotometricInterpretation") == "PALETTE COLOR":
        colours = apply_color_lut(stored, data)[..., :3]
        # Palettes are written with 16 bits, whether or not their entries use the upper eight.
        return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)
    rescale = holder(data, index, "PixelValueTransformationSequence")
    if rescale.get("ModalityLUTSequence"):
        return apply_modality_lut(stored, rescale)
    slope = float(rescale.get("RescaleSlope") or 1)
    intercept = float(rescale.get("RescaleIntercept") or 0)
    if (slope, intercept) == (1, 0):
        return stored.astype(stored.dtype.newbyteorder("="), copy=False)
    values = stored.astype(np.float32)
    values *= slope
    values += intercept
    return values


def _padding(data: pydicom.Dataset, stored: np.ndarray) -> np.ndarray | None:
    first = data.get("PixelPaddingValue")
    if first is None or stored.ndim != 2:
        return None
    ends = np.array([first, data.get("PixelPaddingRangeLimit", first)])
    low, high = np.sort(ends.astype(stored.dtype))  # the tag is often written with the wrong sign type
    return (stored >= low) & (stored <= high)


def _frame(data: pydicom.Dataset, stored: np.ndarray, header: Header) -> Frame:
    index = header.index or 0
    values = _values(data, stored, index)
    grey = values.ndim == 2
    units: Units = "8-bit" if values.dtype == np.uint8 else "deep"
    if grey and units == "deep" and is_ct(data):
        units = "hounsfield"
    photometric = data.get("PhotometricInterpretation")
    return Frame(
        np.atleast_3d(values),
        units,
        header,
        inverted=photometric == "MONOCHROME1",
        padding=_padding(data, stored),
        display=_display(holder(data, index, "FrameVOILUTSequence")) if grey else None,
        also_deep=photometric == "PALETTE COLOR" or units == "hounsfield" and data.get("Modality") != "CT",
    )


def _display(voi: pydicom.Dataset) -> Callable[[np.ndarray], np.ndarray] | None:
    """The first VOI lookup table if there is one, else the first window."""
    if voi.get("VOILUTSequence"):
        top = 2 ** voi.VOILUTSequence[0].LUTDescriptor[2] - 1
        return lambda values: apply_voi(values.round().astype(np.int32), voi).astype(np.float32) / top
    if voi.get("WindowCenter") is not None and voi.get("WindowWidth"):
        return partial(_window, voi.WindowCenter, voi.WindowWidth, voi.get("VOILUTFunction"))
    return None


def _window(centres: Any, widths: Any, function: str | None, values: np.ndarray) -> np.ndarray:
    """DICOM PS3.3 C.11.2.1, onto [0, 1]. pydicom's version needs tags that enhanced files keep elsewhere."""
    centre = float(np.ravel(centres)[0])
    width = float(np.ravel(widths)[0])
    if function == "SIGMOID":
        return 0.5 + 0.5 * np.tanh(2 * (values - centre) / width)
    if function != "LINEAR_EXACT":
        centre -= 0.5
        width -= 1
    return (values - centre) / max(width, 1e-6) + 0.5
