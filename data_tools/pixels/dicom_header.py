"""DICOM headers: what an image is, whose it is, and where it lies."""

import hashlib
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from sys import intern
from typing import Any

import numpy as np
import pydicom

from data_tools.pixels.frame import NotAnImage, Unreadable, check_limits, frame_indices
from data_tools.pixels.geometry import Turn
from data_tools.pixels.header import DETAILS, Header

_AXIAL = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)
# By the axis across the plane, in DICOM's coordinates (left, posterior, superior): the plane's name, the way
# in which its slices are counted, and where rows and columns run in the radiological view.
_VIEWS = [
    ("sagittal", -1, (0, 1, 0), (0, 0, -1)),
    ("coronal", -1, (1, 0, 0), (0, 0, -1)),
    ("axial", 1, (1, 0, 0), (0, 1, 0)),
]
_ACQUISITION = (
    "AcquisitionNumber",
    "EchoNumbers",
    "TemporalPositionIdentifier",
    "ConvolutionKernel",
    "ImageType",
    "SeriesNumber",
)
_SCOUT = re.compile("LOCALIZER|SCOUT|SCREEN SAVE|DOSE_INFO|CT_SOM\\d PROT")
_MOST_OBLONG = 50  # a pixel's sides; past this the tag is wrong
_AIR = -1000  # HU. Only CT is stored with so low an intercept


def read_headers(path: Path) -> list[Header]:
    return frame_headers(pydicom.dcmread(path, force=True, stop_before_pixels=True))


def salvage_header(path: Path) -> Header:
    """Whose a damaged file is, if it was cut only after saying so in full."""
    data = pydicom.dcmread(path, force=True, stop_before_pixels=True)
    last = max(data.keys())
    del data[last]  # it may be cut short
    return Header(**_whose(data)) if last > pydicom.tag.Tag("PatientID") else Header()


def storage_class(data: pydicom.Dataset) -> pydicom.uid.UID:
    """Anonymisers often leave it in the file meta alone."""
    return pydicom.uid.UID(data.get("SOPClassUID") or data.file_meta.get("MediaStorageSOPClassUID") or "")


def instance_uid(data: pydicom.Dataset) -> str:
    return str(data.get("SOPInstanceUID") or data.file_meta.get("MediaStorageSOPInstanceUID") or "")


def is_ct(data: pydicom.Dataset) -> bool:
    if (modality := _text(data, "Modality").upper()) not in ("", "OT", "SC"):
        return modality == "CT"
    return (
        "CT Image Storage" in storage_class(data).name
        or data.get("RescaleType") == "HU"
        or float(data.get("RescaleIntercept") or 0) <= _AIR
    )


def holder(data: pydicom.Dataset, index: int, macro: str) -> pydicom.Dataset:
    """Enhanced files keep attributes in functional groups: the frame's own, else the shared ones."""
    for name, item in (("PerFrameFunctionalGroupsSequence", index), ("SharedFunctionalGroupsSequence", 0)):
        groups = data.get(name) or []
        if item < len(groups) and groups[item].get(macro):
            return groups[item].get(macro)[0]
    return data


def frame_headers(data: pydicom.Dataset) -> list[Header]:
    common = _whose(data)
    acquisition = "/".join(_text(data, name) for name in _ACQUISITION)
    is_marked = bool(_SCOUT.search(_text(data, "ImageType").upper()))
    is_capture = "Secondary Capture" in storage_class(data).name and data.get("Modality") in ("CT", "MR", "PT")
    headers = []
    for index in frame_indices(_frame_count(data)):
        where = _where(data, index or 0)
        header = Header(
            index=index,
            instance=_instance_number(data) if index is None else index,
            acquisition=intern(f"{acquisition}/{where.pop('tilt', '')}"),
            scout=is_marked or is_capture and "position" not in where,
            **common,
            **where,
        )
        headers.append(header)
    return headers


def frame_views(data: pydicom.Dataset) -> list[Header]:
    """Only how each frame lies, which is quicker."""
    views = []
    for index in frame_indices(_frame_count(data)):
        where = _where(data, index or 0)
        views.append(Header(index, plane=where.get("plane", ""), turn=where["turn"]))
    return views


def _frame_count(data: pydicom.Dataset) -> int:
    kind = storage_class(data)
    if "Rows" not in data:
        if kind.name == kind or "Image Storage" in kind.name:  # the first holds for none, or part of one
            if kind.is_private and "Modality" in data:
                raise NotAnImage("a vendor's own DICOM object")
            raise Unreadable("the DICOM header is cut short or damaged")
        raise NotAnImage(kind.name)
    if data.get("Modality") in ("SEG", "RTDOSE") or kind in (
        pydicom.uid.SegmentationStorage,
        pydicom.uid.RTDoseStorage,
    ):
        raise NotAnImage(f"DICOM {data.get('Modality') or kind.name}")
    count = int(data.get("NumberOfFrames") or 1)
    check_limits(data.Columns, data.Rows, count)
    return count


def _text(data: pydicom.Dataset, name: str) -> str:
    value = data.get(name)
    return "" if value is None else str(value).strip()


def _instance_number(data: pydicom.Dataset) -> int | None:
    with suppress(TypeError, ValueError):
        return int(data.get("InstanceNumber"))
    return None


def _whose(data: pydicom.Dataset) -> dict[str, Any]:
    """Interned, since every slice of a series repeats it."""
    name = "".join(re.findall(r"[^\W_]+", _text(data, "PatientName").casefold())[:2])  # middle names come and go
    sex = _text(data, "PatientSex").upper().strip("O")
    details = name, _text(data, "PatientBirthDate"), sex, _text(data, "IssuerOfPatientID")
    return {
        "patient": intern(_text(data, "PatientID")),
        "identity": intern(DETAILS.join(text and hashlib.sha256(text.encode()).hexdigest()[:8] for text in details)),
        "study": intern(_text(data, "StudyInstanceUID")),
        "series": intern(_text(data, "SeriesInstanceUID")),
    }


def _where(data: pydicom.Dataset, index: int) -> dict[str, Any]:
    aspect = _aspect(data, index)
    origin = holder(data, index, "PlanePositionSequence").get("ImagePositionPatient")
    if not origin:
        return {"turn": intern(str(Turn(aspect=aspect)))}
    axes = holder(data, index, "PlaneOrientationSequence").get("ImageOrientationPatient") or _AXIAL
    plane, normal, turn = _view(tuple(map(float, axes)), aspect)
    position = sum(float(along) * share for along, share in zip(origin, normal, strict=True))
    tilt = [round(100 * share) for share in normal]
    return {"plane": plane, "position": round(position, 4), "turn": turn, "tilt": tilt}


def _aspect(data: pydicom.Dataset, index: int) -> float:
    """Each of these tags gives a pixel's height, then its width."""
    spacing = holder(data, index, "PixelMeasuresSequence").get("PixelSpacing")
    with suppress(TypeError, ValueError, ZeroDivisionError):
        height, width = map(float, spacing or data.get("ImagerPixelSpacing") or data.get("PixelAspectRatio"))
        if 1 / _MOST_OBLONG <= height / width <= _MOST_OBLONG:
            return height / width
    return 1


@lru_cache(256)
def _view(axes: tuple[float, ...], aspect: float) -> tuple[str, list[float], str]:
    """From ImageOrientationPatient: the plane, its normal in the order of slices, and the turn."""
    across, down = np.reshape(axes, (2, 3))
    normal = np.cross(across, down)
    axis = int(np.abs(normal).argmax())
    plane, order, rightwards, downwards = _VIEWS[axis]
    reverse = normal[axis] * order < 0
    transpose = abs(down @ rightwards) > abs(across @ rightwards)
    if transpose:
        across, down = down, across
    turn = Turn(
        transpose=transpose, flip=down @ downwards < 0, mirror=across @ rightwards < 0, reverse=reverse, aspect=aspect
    )
    return plane, (-normal if reverse else normal).tolist(), str(turn)
