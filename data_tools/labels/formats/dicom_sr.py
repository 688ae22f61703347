"""DICOM Structured Reports (TID 1500) with planar regions, such as `predict --dicom-sr` writes.

Each region gives its enclosing box, and its finding type the class. A report says nothing of the images that
it does not refer to. Regions in the patient's space (SCOORD3D) are refused.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from data_tools.errors import UserError
from data_tools.labels.clinical.documents import DICOM, REPORT, guarded, is_of_class
from data_tools.labels.label_file import Format, LabelFile
from data_tools.labels.source import Row, State, corners


def _recognises(file: LabelFile) -> bool:
    """Dose reports and the like are of the same class, and have no regions."""
    return is_of_class(file.path, REPORT) and b"SCOORD" in file.path.read_bytes()


def _read(file: LabelFile) -> Iterator[Row]:
    import highdicom

    from data_tools.labels.clinical.slices import Slices, frames_named

    by_uid = Slices.of(file.context).by_uid
    report: Any = highdicom.sr.srread(file.path).content
    for number, group in enumerate(report.get_planar_roi_measurement_groups(), 1):
        where = f"{file.path}, region {number}"
        if not isinstance(region := group.roi, highdicom.sr.ImageRegion):
            raise UserError(f"{where}: it is not drawn on an image. Only 2D regions (SCOORD) are read.")
        source = region.ContentSequence[0].ReferencedSOPSequence[0]
        images = frames_named(by_uid[source.ReferencedSOPInstanceUID], source.get("ReferencedFrameNumber"))
        finding = {"where": where, "class": group.finding_type.meaning if group.finding_type else ""}
        shape = _shape(region.GraphicType, region.value.astype(float))
        for image in [one.row for one in images] or [{"name": source.ReferencedSOPInstanceUID}]:
            yield finding | shape | image


def _shape(kind: str, points: np.ndarray) -> Row:
    """DICOM's coordinates also start at the corner of the first pixel."""
    if kind == "POINT":
        return {"state": State.POSITIVE}
    if kind == "CIRCLE":  # its centre, and a point on it
        centre = points[0]
        reach = np.linalg.norm(points[1] - centre)
    elif kind == "ELLIPSE":  # the ends of both axes
        centre = points.mean(0)
        reach = np.hypot(points[0] - centre, points[2] - centre)
    else:
        return corners([*points.min(0), *points.max(0)])
    return corners([*(centre - reach), *(centre + reach)])


DICOM_SR = Format(
    name="dicom-sr",
    title="DICOM SR",
    suffixes=(DICOM,),
    recognises=_recognises,
    read=guarded(_read),
    needs="a TID 1500 measurement report with planar regions",
    per_image=True,
)
