"""Findings as DICOM Structured Reports (TID 1500), one for each study that has any."""

import hashlib
import warnings
from collections.abc import Sequence
from pathlib import Path

import highdicom
import numpy as np
import pandas as pd
import pydicom
from highdicom import sr
from pydicom.sr.codedict import codes

from data_tools.catalogue.entry import Entry
from data_tools.console import say
from data_tools.pixels.dicom_header import instance_uid, storage_class

# Attributes that a report copies from its source, and that anonymisers often remove.
_MAY_BE_EMPTY = "PatientID PatientName PatientBirthDate PatientSex StudyDate StudyTime StudyID AccessionNumber"


def write_reports(folder: Path, boxes: pd.DataFrame, root: Path, images: Sequence[Entry], version: str) -> None:
    with_boxes = set(boxes["image_id"])
    entries = {entry.image_id: entry for entry in images if entry.image_id in with_boxes}
    files = {entry.file for entry in entries.values() if entry.header.study and entry.header.series}
    sources = {file: source for file in files if (source := _source(root / file)) is not None}
    reported = boxes[[entries[image_id].file in sources for image_id in boxes["image_id"]]] if len(boxes) else boxes
    if skipped := len(boxes) - len(reported):
        say(f"{skipped:,} boxes are in no DICOM report: their images are not DICOM, or lack UIDs.")
    folder.mkdir()
    # By patient too, as strangers may have been given one study UID.
    studies = [f"{entries[image_id].group}/{entries[image_id].header.study}" for image_id in reported["image_id"]]
    for number, (_, found) in enumerate(reported.groupby(np.array(studies), sort=False), 1):
        uids = {finding: highdicom.UID() for finding in found["finding"]}
        groups = []
        for _, box in found.iterrows():
            entry = entries[box["image_id"]]
            groups.append(_group(box, sources[entry.file], entry.header.index, uids[box["finding"]], version))
        evidence = [sources[file] for file in dict.fromkeys(entries[image_id].file for image_id in found["image_id"])]
        with warnings.catch_warnings(action="ignore"):  # of how the source spells its patient's name
            _document(groups, evidence).save_as(folder / f"study-{number}.dcm")


def _source(path: Path) -> pydicom.Dataset | None:
    """The header with all that a report needs of it, if it can be referred to."""
    header = pydicom.dcmread(path, stop_before_pixels=True, force=True)
    header.SOPClassUID = storage_class(header)
    header.SOPInstanceUID = instance_uid(header)
    for name in _MAY_BE_EMPTY.split():
        header.setdefault(name, "")
    return header if header.SOPClassUID and header.SOPInstanceUID else None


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
