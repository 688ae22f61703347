"""The DICOM images as clinical labels know them: by UID, and by their place in the patient."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pydicom

from data_tools.catalogue.series import GAP
from data_tools.errors import UserError, some
from data_tools.labels.label_file import Context
from data_tools.labels.source import Row
from data_tools.parallel import map_on_all_cores
from data_tools.pixels.dicom_header import frame_headers, holder, instance_uid
from data_tools.pixels.frame import NotAnImage, Unreadable
from data_tools.pixels.header import Header
from data_tools.pixels.read import decoding, kind_of

_LONE_THICKNESS = 2.0  # mm, for a lone slice that states none
_HAIR = 1e-3  # mm


@dataclass(frozen=True, eq=False)
class Slice:
    file: str
    header: Header
    uid: str
    frame_of_reference: str
    shape: tuple[int, int]  # rows, columns
    thickness: float  # mm, or 0
    affine: np.ndarray | None  # see `plane_affine`

    @property
    def row(self) -> Row:
        """How a label row names it."""
        return {"name": self.file, "slice": "" if self.header.index is None else str(self.header.index)}


class Placed(NamedTuple):
    slice: Slice
    inverse: np.ndarray  # of its affine


def plane_affine(data: pydicom.Dataset, index: int) -> np.ndarray | None:
    """From a frame's column, row and millimetres off its plane to DICOM's patient coordinates."""
    from highdicom.spatial import create_affine_matrix_from_attributes

    position = holder(data, index, "PlanePositionSequence").get("ImagePositionPatient")
    orientation = holder(data, index, "PlaneOrientationSequence").get("ImageOrientationPatient")
    spacing = holder(data, index, "PixelMeasuresSequence").get("PixelSpacing")
    if not (position and orientation and spacing):
        return None
    return create_affine_matrix_from_attributes(list(position), list(orientation), list(spacing))


def _thickness(measures: pydicom.Dataset) -> float:
    return max(abs(float(measures.get(name) or 0)) for name in ("SliceThickness", "SpacingBetweenSlices"))


def _slices_of(root: Path, file: str) -> list[Slice]:
    with suppress(NotAnImage, Unreadable), decoding():  # the catalogue reports these
        if kind_of(root / file) == "dicom":
            data = pydicom.dcmread(root / file, force=True, stop_before_pixels=True)
            return [
                Slice(
                    file=file,
                    header=header,
                    uid=instance_uid(data),
                    frame_of_reference=str(data.get("FrameOfReferenceUID", "")),
                    shape=(data.Rows, data.Columns),
                    thickness=_thickness(holder(data, header.index or 0, "PixelMeasuresSequence")),
                    affine=plane_affine(data, header.index or 0),
                )
                for header in frame_headers(data)
                if not header.scout
            ]
    return []


@dataclass(frozen=True, eq=False)
class Series:
    slices: list[Slice]

    @cached_property
    def placed(self) -> list[Placed]:
        return [Placed(one, np.linalg.inv(one.affine)) for one in self.slices if one.affine is not None]

    @cached_property
    def reach(self) -> np.ndarray:
        """For each placed slice, how far from its plane a point lies within it. It never spans a missing slice."""
        positions, numbers = np.unique([one.header.position or 0 for one, _ in self.placed], return_inverse=True)
        steps = np.diff(positions, prepend=-np.inf, append=np.inf)
        by_spacing = np.minimum(steps[:-1], steps[1:])[numbers]
        by_thickness = [GAP * one.thickness or np.inf for one, _ in self.placed]
        return np.nan_to_num(np.minimum(by_spacing, by_thickness), posinf=_LONE_THICKNESS) / 2 + _HAIR

    @cached_property
    def _planes(self) -> np.ndarray:
        """`[slices, 4]`: the distance of a point from each, as a linear function."""
        return np.reshape([inverse[2] for _, inverse in self.placed], (-1, 4))

    def around(self, points: np.ndarray, reach: np.ndarray | float) -> np.ndarray:
        """The numbers, in `placed`, of the slices that pass between the points or within `reach` of one."""
        depths = points @ self._planes[:, :3].T + self._planes[:, 3]
        return np.flatnonzero((depths.min(0) <= reach) & (depths.max(0) >= -reach))

    def nearest(self, point: np.ndarray) -> list[Placed]:
        """The slice that a point lies in, and any copies of it. None at a gap, or beyond the ends of the series."""
        least = np.abs(self._planes @ (*point, 1)).min(initial=np.inf) + _HAIR
        return [self.placed[number] for number in self.around(point[None], np.minimum(least, self.reach))]

    def __str__(self) -> str:
        return self.slices[0].file


class Slices:
    """All DICOM images under the root. Their headers are read once, when the first label needs them."""

    def __init__(self, context: Context) -> None:
        found = map_on_all_cores(partial(_slices_of, context.root), context.matcher.files)
        self.by_uid: dict[str, list[Slice]] = defaultdict(list)
        members = defaultdict(list)
        for one in (one for slices in found for one in slices):
            self.by_uid[one.uid].append(one)
            members[one.header.patient, one.header.series or one.file].append(one)
        self.series = [Series(slices) for slices in members.values()]

    @classmethod
    def of(cls, context: Context) -> Slices:
        if cls not in context.memo:
            context.memo[cls] = cls(context)
        return context.memo[cls]

    def referred_to(self, document: pydicom.Dataset, path: Path) -> list[Series]:
        """By the UIDs of images or series. Anonymisers may break those, which leaves the frame of reference."""
        uids = _values(document, ("ReferencedSOPInstanceUID", "SeriesInstanceUID"))
        named = [
            series
            for series in self.series
            if series.slices[0].header.series in uids or any(one.uid in uids for one in series.slices)
        ]
        own = [series for series in named if series.slices[0].header.patient == document.get("PatientID")]
        if named:
            return own or named
        spaces = _values(document, ("FrameOfReferenceUID",))
        found = [series for series in self.series if series.slices[0].frame_of_reference in spaces]
        if len(found) > 1:
            raise UserError(
                f"{path} refers to none of the images by UID, and lies in the space of several series "
                f"({some(found, 3)}). Leave only the one that it was drawn on under IMAGES."
            )
        return found


def _values(document: pydicom.Dataset, keywords: Collection[str]) -> set[str]:
    return {str(element.value) for element in document.iterall() if element.keyword in keywords and element.value}


def frames_named(slices: Sequence[Slice], frame_number: int | None) -> list[Slice]:
    """DICOM counts frames from 1."""
    return [one for one in slices if frame_number is None or (one.header.index or 0) == frame_number - 1]
