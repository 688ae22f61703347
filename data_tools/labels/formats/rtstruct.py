"""DICOM RT Structure Sets. A structure's name is its class, and a pixel is inside if its centre is.

Closed contours are matched to slices by their place, and one inside another is a hole. Structures that are
marked as the body, an organ or an aid to planning are left out, unless `class_names` names them.
"""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from data_tools.errors import UserError
from data_tools.labels.clinical.documents import DICOM, STRUCTURE_SET, guarded, is_of_class
from data_tools.labels.label_file import Format, LabelFile
from data_tools.labels.source import Row, State

if TYPE_CHECKING:
    from data_tools.labels.clinical.painting import Painting

_NO_FINDING = {
    "EXTERNAL",
    "ORGAN",
    "OAR",
    "AVOIDANCE",
    "SUPPORT",
    "FIXATION",
    "BOLUS",
    "CONTROL",
    "DOSE_REGION",
    "MARKER",
}
_OUTLINE = re.compile(r"body|external|skin|outer.?contour|couch.*|table", re.IGNORECASE)


def _read(file: LabelFile) -> Iterator[Row]:
    import pydicom

    from data_tools.labels.clinical.painting import Painting
    from data_tools.labels.clinical.slices import Slices

    document = pydicom.dcmread(file.path, force=True)
    painting = Painting(file.path, Slices.of(file.context).referred_to(document, file.path))
    names = _findings(document, file)
    for structure in document.ROIContourSequence if painting.series else ():
        if name := names.get(structure.ReferencedROINumber):
            for contour in structure.get("ContourSequence", []):
                if contour.ContourGeometricType.startswith("CLOSED"):
                    _fill(painting, name, np.array(contour.ContourData, float).reshape(-1, 3))
    yield from painting.named_rows(file.context)


def _findings(document: Any, file: LabelFile) -> dict[int, str]:
    names = {roi.ROINumber: roi.get("ROIName") or f"ROI {roi.ROINumber}" for roi in document.StructureSetROISequence}
    observations = document.get("RTROIObservationsSequence", [])
    others = {item.ReferencedROINumber for item in observations if item.get("RTROIInterpretedType") in _NO_FINDING}
    outlines = {number for number, name in names.items() if _OUTLINE.fullmatch(name)}
    asked = {number for number, name in names.items() if name in file.context.settings.class_names}
    skipped = (others | outlines) - asked
    items = [f"{file.path.name}, {names[number]}" for number in names if number in skipped]
    file.context.notes.add("structures skipped", items, "they are no findings; name one in class_names to keep it")
    return {number: name for number, name in names.items() if number not in skipped}


def _fill(painting: Painting, name: str, points: np.ndarray) -> None:
    from matplotlib.path import Path as Outline
    from nibabel.affines import apply_affine

    near = [placed for series in painting.series for placed in series.nearest(points.mean(0))]
    painting.count(1, outside=int(not near))
    for one, inverse in near:
        outline = apply_affine(inverse, points)[:, :2]
        last = np.array(one.shape[::-1]) - 1
        left, top = np.floor(outline.min(0)).clip(0, last).astype(int)
        right, bottom = np.ceil(outline.max(0)).clip(0, last).astype(int)
        rows, columns = np.mgrid[top : bottom + 1, left : right + 1].reshape(2, -1)
        inside = Outline(outline).contains_points(np.column_stack([columns, rows]))
        if not inside.any():  # smaller than a pixel, and a finding all the same
            inside[len(inside) // 2] = True
        painting.mask(one, name)[rows, columns] ^= inside


def _require_findings(rows: pd.DataFrame) -> pd.DataFrame:
    if (rows["state"] == State.EMPTY).all():
        raise UserError(
            f"{rows['where'].iloc[0]}: no structure is a finding: all are the body, organs or aids to planning, or "
            "have no closed contour. To detect one all the same, name it: --set class_names.Lung_L=lung."
        )
    return rows


RTSTRUCT = Format(
    name="rtstruct",
    title="DICOM RTSTRUCT",
    suffixes=(DICOM,),
    recognises=lambda file: is_of_class(file.path, STRUCTURE_SET),
    read=guarded(_read),
    needs="a StructureSetROISequence, and contours in its ROIContourSequence",
    per_image=True,
    finish=_require_findings,
)
