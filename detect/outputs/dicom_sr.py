"""Findings as DICOM Structured Reports (TID 1500), one for each study that has any."""

import hashlib
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import highdicom
import numpy as np
import pandas as pd
import pydicom
from highdicom import sr
from pydicom.sr.codedict import codes

from data_tools.console import say
from data_tools.pixels.read import kind_of

# Attributes that a report copies from its source, and that anonymisers often remove.
_MAY_BE_EMPTY = "PatientID PatientName PatientBirthDate PatientSex StudyDate StudyTime StudyID AccessionNumber"
_NEEDED = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")


def write_reports(
    folder: Path, boxes: pd.DataFrame, sources: Mapping[str, tuple[str, int | None]], version: str
) -> None:
    """`sources` gives the file and frame of each image that has a box."""
    headers = {
        path: pydicom.dcmread(path, stop_before_pixels=True, force=True)
        for path, _ in sources.values()
        if kind_of(Path(path)) == "dicom"
    }
    headers = {path: header for path, header in headers.items() if all(header.get(name) for name in _NEEDED)}
    studies = boxes["image_id"].map(
        {name: headers[path].StudyInstanceUID for name, (path, _) in sources.items() if path in headers}
    )
    if skipped := int(studies.isna().sum()):
        say(f"{skipped:,} boxes are in no DICOM report: their images are not DICOM, or lack UIDs.")
    folder.mkdir()
    for number, (_, found) in enumerate(boxes.groupby(studies, sort=False), 1):
        evidence = list({sources[name][0]: headers[sources[name][0]] for name in found["image_id"]}.values())
        for name in _MAY_BE_EMPTY.split():
            evidence[0].setdefault(name, "")
        uids = {finding: highdicom.UID() for finding in found["finding"]}
        groups = [
            _group(
                box, headers[sources[box["image_id"]][0]], sources[box["image_id"]][1], uids[box["finding"]], version
            )
            for _, box in found.iterrows()
        ]
        with warnings.catch_warnings(action="ignore"):  # of how the source spells its patient's name
            _document(groups, evidence).save_as(folder / f"study-{number}.dcm")


def _group(
    box: pd.Series, image: pydicom.Dataset, frame: int | None, uid: str, version: str
) -> sr.PlanarROIMeasurementsAndQualitativeEvaluations:
    # DICOM's coordinates also start at the corner of the first pixel.
    outline = box[["x1", "y1", "x2", "y1", "x2", "y2", "x1", "y2", "x1", "y1"]].to_numpy(float).reshape(5, 2)
    source = sr.SourceImageForRegion(image.SOPClassUID, image.SOPInstanceUID, None if frame is None else [frame + 1])
    name = box["class"].replace("\\", "/")[:64]
    algorithm = sr.AlgorithmIdentification("detect", version)
    percent = sr.CodedConcept("%", "UCUM", "Percent")
    return sr.PlanarROIMeasurementsAndQualitativeEvaluations(
        tracking_identifier=sr.TrackingIdentifier(uid=uid, identifier=f"finding {box['finding']}"),
        referenced_region=sr.ImageRegion(sr.GraphicTypeValues.POLYLINE, np.array(outline), source),
        # Users' classes are in no coding scheme, so they get codes of a private one.
        finding_type=sr.CodedConcept(hashlib.sha256(name.encode()).hexdigest()[:12], "99DETECT", name),
        measurements=[
            sr.Measurement(codes.DCM.CertaintyOfFinding, round(100 * box["score"], 2), percent, algorithm_id=algorithm)
        ],
    )


def _document(
    groups: list[sr.PlanarROIMeasurementsAndQualitativeEvaluations], evidence: Sequence[pydicom.Dataset]
) -> pydicom.Dataset:
    device = sr.DeviceObserverIdentifyingAttributes(uid=highdicom.UID(), name="detect")
    report = sr.MeasurementReport(
        observation_context=sr.ObservationContext(observer_device_context=sr.ObserverContext(codes.DCM.Device, device)),
        procedure_reported=codes.SCT.ImagingProcedure,
        imaging_measurements=groups,
    )
    document = sr.ComprehensiveSR(
        evidence=evidence,
        content=report,
        series_instance_uid=highdicom.UID(),
        series_number=9000,
        sop_instance_uid=highdicom.UID(),
        instance_number=1,
        manufacturer="detect",
        series_description="Findings by research software, not for diagnosis",
        is_complete=True,
    )
    document.SpecificCharacterSet = "ISO_IR 192"  # UTF-8, for any class or patient name
    return document
