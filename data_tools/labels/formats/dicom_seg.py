"""DICOM Segmentations: binary, fractional (from one half up) or label maps. A segment's label is its class.

Frames are laid on the series by their place, so they may be cropped or on another grid. Without a place, as on
X-rays, a frame must name its image and have its size. Whole-slide segmentations are not read.
"""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from data_tools.errors import UserError
from data_tools.labels.clinical.documents import DICOM, SEGMENTATION, guarded, is_of_class
from data_tools.labels.label_file import Format, LabelFile
from data_tools.labels.source import Row


def _read(file: LabelFile) -> Iterator[Row]:
    import highdicom

    from data_tools.labels.clinical.painting import Painting
    from data_tools.labels.clinical.slices import Slices, frames_named, plane_affine
    from data_tools.pixels.dicom_header import holder

    document = highdicom.seg.segread(file.path)
    slices = Slices.of(file.context)
    painting = Painting(file.path, slices.referred_to(document, file.path))
    names = {segment.SegmentNumber: _class_of(segment) for segment in document.SegmentSequence}
    for index in range(document.NumberOfFrames) if painting.series else ():
        segment = holder(document, index, "SegmentIdentificationSequence").get("ReferencedSegmentNumber")
        affine = plane_affine(document, index)
        for number, inside in _segments(document, document.get_stored_frame(index + 1), segment):
            if affine is not None and painting.series[0].placed:
                thickness = holder(document, index, "PixelMeasuresSequence").get("SpacingBetweenSlices") or 0.1
                painting.paint(names[number], inside.T[..., None], affine @ np.diag([1, 1, float(thickness), 1]))
                continue
            source = holder(document, index, "DerivationImageSequence").SourceImageSequence[0]
            for one in frames_named(
                slices.by_uid[source.ReferencedSOPInstanceUID], source.get("ReferencedFrameNumber")
            ):
                if one.shape != inside.shape:
                    raise UserError(f"{file.path}: its frames have no place, and another size than {one.file}.")
                painting.mask(one, names[number])[inside] = True
    yield from painting.named_rows(file.context)


def _class_of(segment: Any) -> str:
    """A label that only numbers its coded type, such as "Nodule 2 - Annotation 7", names one object and no class."""
    label = segment.SegmentLabel
    kind = segment.SegmentedPropertyTypeCodeSequence[0].CodeMeaning
    return kind if re.match(rf"{re.escape(kind)}\W*\d", label, re.IGNORECASE) else label


def _segments(document: Any, frame: np.ndarray, segment: int | None) -> Iterator[tuple[int, np.ndarray]]:
    if document.SegmentationType == "LABELMAP":
        yield from ((int(value), frame == value) for value in np.unique(frame[frame > 0]))
    else:
        yield segment or 1, frame >= document.get("MaximumFractionalValue", 1) / 2


DICOM_SEG = Format(
    name="dicom-seg",
    title="DICOM SEG",
    suffixes=(DICOM,),
    recognises=lambda file: is_of_class(file.path, SEGMENTATION),
    read=guarded(_read),
    needs="segments, and frames that each have a position or name their image",
    per_image=True,
)
