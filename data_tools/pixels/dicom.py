"""DICOM: single files and multi-frame, in any transfer syntax that GDCM or Pillow decodes."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi, iter_pixels

from data_tools.pixels.frame import Frame, NotAnImage, Units, Unreadable, check_limits


def read_dicom(path: Path) -> Iterator[Frame]:
    data = pydicom.dcmread(path, force=True, defer_size="16 MB")
    count = _frame_count(data)
    if not any(name in data for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise Unreadable("the header describes an image, but the pixel data is missing")
    if "TransferSyntaxUID" not in data.file_meta:
        data.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    for index, stored in enumerate(iter_pixels(data)):
        if index < count:
            yield _frame(data, stored, index, count)


def read_places(path: Path) -> list[tuple[str, float | None]]:
    """The series and position of each frame, without decoding."""
    data = pydicom.dcmread(path, force=True, stop_before_pixels=True)
    count = _frame_count(data)
    return [(str(data.get("SeriesInstanceUID", "")), _position(data, i)) for i in range(count)]


def _frame_count(data: pydicom.Dataset) -> int:
    kind = data.get("SOPClassUID") or data.file_meta.get("MediaStorageSOPClassUID")
    if "Rows" not in data:
        if not kind or "Image Storage" in kind.name:
            raise Unreadable("the DICOM header is cut short or damaged")
        raise NotAnImage(kind.name)
    if data.get("Modality") in ("SEG", "RTDOSE"):
        raise NotAnImage(f"DICOM {data.Modality}")
    count = int(data.get("NumberOfFrames") or 1)
    check_limits(data.Columns, data.Rows, count)
    return count


def _holder(data: pydicom.Dataset, index: int, macro: str) -> pydicom.Dataset:
    """Enhanced files keep attributes in functional groups: the frame's own, else the shared ones."""
    for name, item in (("PerFrameFunctionalGroupsSequence", index), ("SharedFunctionalGroupsSequence", 0)):
        groups = data.get(name) or []
        if item < len(groups) and groups[item].get(macro):
            return groups[item].get(macro)[0]
    return data


def _position(data: pydicom.Dataset, index: int) -> float | None:
    origin = _holder(data, index, "PlanePositionSequence").get("ImagePositionPatient")
    if not origin:
        return None
    axes = _holder(data, index, "PlaneOrientationSequence").get("ImageOrientationPatient")
    a, b, c, d, e, f = map(float, axes or (1, 0, 0, 0, 1, 0))
    x, y, z = map(float, origin)
    return round((b * f - c * e) * x + (c * d - a * f) * y + (a * e - b * d) * z, 4)


def _frame(data: pydicom.Dataset, stored: np.ndarray, index: int, count: int) -> Frame:
    photometric = data.get("PhotometricInterpretation", "")
    rescale = _holder(data, index, "PixelValueTransformationSequence")
    slope, intercept = float(rescale.get("RescaleSlope") or 1), float(rescale.get("RescaleIntercept") or 0)
    if photometric == "PALETTE COLOR":
        values = apply_color_lut(stored, data)[..., :3]
    elif rescale.get("ModalityLUTSequence"):
        values = apply_modality_lut(stored, rescale)
    elif (slope, intercept) != (1, 0):
        values = stored.astype(np.float32)
        values *= slope
        values += intercept
    else:
        values = stored.astype(stored.dtype.newbyteorder("="), copy=False)

    units: Units = "8-bit" if values.dtype == np.uint8 else "deep"
    if data.get("Modality") == "CT" and values.ndim == 2 and units == "deep":
        units = "hounsfield"
    padding = None
    if (first := data.get("PixelPaddingValue")) is not None and stored.ndim == 2:
        ends = np.array([first, data.get("PixelPaddingRangeLimit", first)])
        low, high = np.sort(ends.astype(stored.dtype))  # the tag is often written with the wrong sign type
        padding = (stored >= low) & (stored <= high)
    return Frame(
        np.atleast_3d(values),
        units,
        index if count > 1 else None,
        inverted=photometric == "MONOCHROME1",
        padding=padding,
        display=_display(_holder(data, index, "FrameVOILUTSequence")) if values.ndim == 2 else None,
        patient=str(data.get("PatientID") or "").strip(),
        series=str(data.get("SeriesInstanceUID", "")),
        position=_position(data, index),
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
    centre, width = float(np.ravel(centres)[0]), float(np.ravel(widths)[0])
    if function == "SIGMOID":
        return 0.5 + 0.5 * np.tanh(2 * (values - centre) / width)
    if function != "LINEAR_EXACT":
        centre, width = centre - 0.5, width - 1
    return (values - centre) / max(width, 1e-6) + 0.5
